"""Builds the chart and the tables of a model's compiled and host segments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from passlens.profile.record import Engine, Run, Segment
from passlens.profile.text import facts, segment_notes, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Swatch, lines_of, time_bars
from passlens_app.presentation.tables import Column, Row

_TITLE = "Inference time by segment"
_SWATCHES = {
    Engine.PASSLENS: Swatch("compiled by Passlens", colours.BLUE),
    Engine.ONNX_RUNTIME: Swatch("ONNX Runtime on the host", colours.VIOLET),
}
_TRANSFERS = Swatch("transfers", colours.GREY)


class Numbered(NamedTuple):
    number: int
    segment: Segment


class HostNode(NamedTuple):
    name: str
    segment: int
    why: str


SEGMENTS = (
    Column("Segment", lambda item: item.number, 7, str),
    Column("Engine", lambda item: segment_notes.ENGINES[item.segment.engine], 13),
    Column("Nodes", lambda item: len(item.segment.nodes), 6, "{:,}".format),
    Column("Time", lambda item: item.segment.time_us, 8, units.microseconds),
    Column("Transfers", lambda item: item.segment.transfer_us, 8, units.microseconds),
    Column("Copied", lambda item: item.segment.transfer_bytes, 8, units.size),
    Column("Why", lambda item: segment_notes.why(item.segment)),
    Column("ONNX nodes", lambda item: ", ".join(item.segment.nodes), on_screen=False),
)


HOST_NODES = (
    Column("Node", lambda item: item.name),
    Column("Segment", lambda item: item.segment, 7, str),
    Column("Why", lambda item: item.why),
)


def host_nodes(found: Sequence[Segment]) -> list[HostNode]:
    """Returns the nodes that run on the host. Those with their own reason come first."""
    nodes = [
        HostNode(name, number, segment.reasons.get(name, ""))
        for number, segment in enumerate(found, 1)
        if segment.engine is Engine.ONNX_RUNTIME
        for name in segment.nodes
    ]
    return sorted(nodes, key=lambda node: not node.why)


def segment_rows(found: Sequence[Segment]) -> list[Row]:
    return [Row(number, Numbered(number, segment)) for number, segment in enumerate(found, 1)]


def segment_times(run: Run) -> Bars:
    """Returns bars of each segment's time and transfers, in execution order."""
    if not run.segments:
        return Bars(_TITLE, notice="This model is one segment.")
    bars = []
    for number, segment in enumerate(run.segments, 1):
        name = f"{number}: {units.counted(len(segment.nodes), 'node')}"
        if segment.time_us is not None:
            bars.append(_bar(number, name, segment.time_us, _SWATCHES[segment.engine], segment_notes.why(segment)))
        if segment.transfer_us is not None:
            copied = f"{units.size(segment.transfer_bytes)} in and out"
            bars.append(_bar(number, f"{number}: transfers", segment.transfer_us, _TRANSFERS, copied))
    caption = "Each segment and its transfers, in the order in which they run."
    return time_bars(_TITLE, "time per inference", bars, facts.why_untimed(run), caption)


def _bar(number: int, name: str, time_us: float, swatch: Swatch, detail: str) -> Bar:
    caption = units.microseconds(time_us)
    return Bar(number, name, time_us / 1e6, swatch, caption, tip=lines_of(name, swatch.meaning, caption, detail))
