"""Builds the table of torch.compile's compiles: one for each Python frame, recompile and backward graph."""

from __future__ import annotations

import bisect

from passlens.profile.record import MAIN_LANE, Run
from passlens.profile.record.frames import Frame
from passlens.profile.text import frame_notes, units
from passlens_app.presentation.figures import lines_of
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

TITLE = "Compiles and graph breaks"


def _explained(frame: Frame) -> str:
    advice = (text for each in frame.breaks for text in (each.explanation, each.hint))
    return lines_of(*frame_notes.events(frame), *advice)


FRAMES = (
    Column("Compile", lambda frame: frame.label, 12, meaning="PyTorch's compile id: the frame, and its recompile."),
    Column("Function", lambda frame: frame.function, 22, tip=lambda frame: lines_of(frame.function, frame.place)),
    Column("Time", lambda frame: frame.seconds, 8, units.seconds),
    Column("Ops", lambda frame: frame.ops, 6, "{:,}".format, meaning="The operators in Dynamo's graph."),
    Column("Cache", lambda frame: frame.cache, 7),
    Column("What happened", lambda frame: ". ".join(frame_notes.events(frame)), tip=_explained),
)


def frame_rows(run: Run) -> list[Row]:
    """Returns a row for each compile, which selects the first pass of that compile."""
    passes = [span for span in run.spans if span.parent is None and span.lane == MAIN_LANE]
    ends = [span.end or 0.0 for span in passes]

    def first_pass(frame: Frame) -> int | None:
        at = bisect.bisect(ends, frame.start + 1e-4)
        return passes[at].id if at < len(passes) else None

    return [Row((Selection(first_pass(frame)), frame.label), frame) for frame in run.frames]
