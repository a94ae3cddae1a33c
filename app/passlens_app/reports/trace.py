"""Exports runs in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from passlens.profile.analysis.passes import on_one_clock
from passlens.profile.analysis.prompt import inference_noun, step_and_prompt
from passlens.profile.analysis.run_names import run_names
from passlens.profile.private_names import public_text
from passlens.profile.record import MAIN_LANE, Run
from passlens.profile.record.model_graph import MAX_DEPTH
from passlens.profile.text import facts
from passlens.profile.text.findings import alarms
from passlens_app.presentation.inference import inference_timeline
from passlens_app.presentation.layers import Layers

_DETAILS = ("problem", "config", "nodes_before", "nodes_after", "rewrites")


def to_trace(runs: Sequence[Run]) -> str:
    """Returns a trace with a process per run and a thread per track. A timed run's inference is an extra process."""
    events: list[dict[str, Any]] = []
    names = run_names(runs)
    for pid, (run, name) in enumerate(zip(runs, names, strict=True), 1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        tracks, layers = {MAIN_LANE: 1}, Layers.of(run)
        named = {
            problem.id: {"layers": text} for problem in run.problems if (text := layers.layers_in_brief(problem.id))
        }
        for span in sorted(on_one_clock(run), key=lambda span: (span.start, -span.seconds)):
            start = round(span.start * 1e6)
            events.append(
                {
                    "ph": "X",
                    "name": span.name,
                    "cat": span.stage.value,
                    "pid": pid,
                    "tid": tracks.setdefault(span.lane, len(tracks) + 1),
                    "ts": start,
                    "dur": round((span.start + span.seconds) * 1e6) - start,
                    "args": {field: value for field in _DETAILS if (value := getattr(span, field))}
                    | named.get(span.problem or "", {}),
                }
            )
        events += (
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}}
            for track, tid in tracks.items()
        )
    inferences = [(each, name) for run, name in zip(runs, names, strict=True) for each in step_and_prompt(run)]
    for pid, (run, name) in enumerate(inferences, len(runs) + 1):
        events += _inference(run, name, pid)
    about = {
        name: dict(facts.provenance(run), Warnings=[public_text(alarm.text, run) for alarm in alarms(run, runs)])
        for run, name in zip(runs, names, strict=True)
    }
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about})


def _inference(run: Run, name: str, pid: int) -> Iterator[dict[str, Any]]:
    figure = inference_timeline(run, levels=MAX_DEPTH)
    if figure.tracks:
        title = f"{name}: one {inference_noun(run)}, {figure.axis}"
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
    for tid, track in enumerate(figure.tracks, 1):
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track.name}}
        for block in track.blocks:
            start, end = round(block.start * 1e6, 3), round(block.end * 1e6, 3)
            timing = {"ph": "X", "pid": pid, "tid": tid, "ts": start, "dur": round(end - start, 3)}
            yield {**timing, "name": block.name, "cat": "inference", "args": {"where": block.details}}
