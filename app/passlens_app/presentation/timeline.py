"""A run's spans on one clock, in a lane for each worker."""

from __future__ import annotations

import re

from passlens.profile import passes
from passlens.profile.record import (
    BENCHMARK_LANE,
    MAIN_LANE,
    Run,
    Span,
)
from passlens_app.presentation.figures import (
    Timeline,
)


def timeline(run: Run) -> Timeline:
    lanes: dict[str, list[Span]] = {}
    for span in sorted(run.spans, key=lambda span: span.start):
        if span.parent is None:
            lanes.setdefault(span.lane, []).append(span)

    def order(lane: str) -> tuple[bool, bool, bool, int]:
        return lane != MAIN_LANE, lane != BENCHMARK_LANE, lane.startswith("builder"), int(re.sub(r"\D", "", lane) or 0)

    return Timeline(
        f"The passes of {run.label}, laid end to end" if run.source else f"Timeline of the {run.label} compile",
        {lane: lanes[lane] for lane in sorted(lanes, key=order)},
        passes.elapsed(run) or 1.0,
        notice="" if lanes else "No pass was recorded.",
        caption="The main lane adds up to the compile time, and other lanes overlap it. A colour is a stage.",
    )
