"""Computes which segments of a model ran on the host, and what they and the transfers cost."""

from __future__ import annotations

from passlens.profile.record import Engine, Run, Segment


def on_host(run: Run) -> list[Segment]:
    """Returns the segments that ONNX Runtime runs on the host."""
    return [segment for segment in run.segments if segment.engine is Engine.ONNX_RUNTIME]


def host_us(run: Run) -> float:
    return sum(segment.time_us or 0 for segment in on_host(run))


def transfer_us(run: Run) -> float:
    return sum(segment.transfer_us or 0 for segment in run.segments)


def follows_data(run: Run) -> bool:
    """Returns whether the values of the inputs decide a compiled segment's shapes or guards."""
    return any(x.engine is Engine.PASSLENS and (x.shapes_from_data or x.guards) for x in run.segments)


def compiled_for_data(run: Run) -> dict[int, Segment]:
    """Returns the segments that other data of the same shapes can cause to be recompiled, numbered from 1."""
    numbered = enumerate(run.segments, 1)
    return {number: segment for number, segment in numbered if segment.depends_on_data}
