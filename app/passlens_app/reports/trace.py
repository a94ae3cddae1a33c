"""Compiles in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from passlens.profile import facts
from passlens.profile.findings import alarms
from passlens.profile.record import MAIN_LANE, Run

_DETAILS = ("problem", "config", "nodes_before", "nodes_after", "rewrites")


def to_trace(runs: Sequence[Run]) -> str:
    """A process for each run, and a thread for each lane."""
    events: list[dict[str, Any]] = []
    names = facts.run_names(runs)
    for pid, (run, name) in enumerate(zip(runs, names, strict=True), 1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        lanes = {MAIN_LANE: 1}
        for span in sorted(run.spans, key=lambda span: (span.start, -span.seconds)):
            start = round(span.start * 1e6)
            events.append(
                {
                    "ph": "X",
                    "name": span.name,
                    "cat": span.stage.value,
                    "pid": pid,
                    "tid": lanes.setdefault(span.lane, len(lanes) + 1),
                    "ts": start,
                    "dur": round((span.start + span.seconds) * 1e6) - start,
                    "args": {field: value for field in _DETAILS if (value := getattr(span, field))},
                }
            )
        events += (
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": lane}}
            for lane, tid in lanes.items()
        )
    about = {
        name: dict(facts.provenance(run), Warnings=[alarm.text for alarm in alarms(run, runs)])
        for run, name in zip(runs, names, strict=True)
    }
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about})
