"""Explains why a model was split into segments, and what that means for its latency."""

from __future__ import annotations

from passlens.profile.analysis.segments import compiled_for_data, host_us, on_host, transfer_us
from passlens.profile.record import Engine, Run, Segment
from passlens.profile.text import units

ENGINES = {Engine.PASSLENS: "Passlens", Engine.ONNX_RUNTIME: "ONNX Runtime"}
_REASONS_SHOWN = 3


def host_note(run: Run) -> str | None:
    """Returns the warning for a model that runs partly on the host, with how much of the latency that takes."""
    if not (hosted := on_host(run)):
        return None
    nodes = units.counted(sum(len(segment.nodes) for segment in hosted), "node")
    text = f"ONNX Runtime runs {nodes} of this model on the host"
    if run.latency_us is None or hosted[0].time_us is None:
        return f"{text}."
    latency = units.microseconds(run.latency_us)
    # The parts are timed in other inferences than the whole, so their sum can exceed it.
    fits = host_us(run) + transfer_us(run) <= run.latency_us
    whole = f"of its {latency}" if fits else f"timed apart from its {latency}"
    return (
        f"{text}, so not all of the latency is in Passlens's kernels: {whole}, the host takes "
        f"{units.microseconds(host_us(run))} and the transfers {units.microseconds(transfer_us(run))}."
    )


def recompile_note(run: Run) -> str | None:
    """Returns the warning for a model that other inputs can cause to be recompiled."""
    if not (found := compiled_for_data(run)):
        return None
    causes = [f"another value of '{name}'" for name in dict.fromkeys(x for each in found.values() for x in each.guards)]
    if len(causes) > _REASONS_SHOWN:
        causes[_REASONS_SHOWN:] = [f"other values of {units.counted(len(causes) - _REASONS_SHOWN, 'more tensor')}"]
    if unpadded := [segment for segment in found.values() if segment.shapes_from_data and not segment.padded]:
        causes.append("data that gives other shapes")
    which = f"segment {next(iter(found))}" if len(found) == 1 else f"{len(found):,} segments"
    return (
        f"Other inputs can cause a recompile: {which} will be compiled during the call for {' or '.join(causes)}. "
        "The latency leaves that time out, and a saved program refuses such inputs."
    ) + "".join(f" {remedy}" for remedy in list(filter(None, map(why_unpadded, unpadded)))[:1])


def why_unpadded(segment: Segment) -> str | None:
    """Says what keeps a segment from being compiled once for all its shapes."""
    if segment.needs_bound:
        return f"To compile only once, give --data-bound N, the largest size at {segment.needs_bound}."
    return segment.unpadded


def why(segment: Segment) -> str:
    """Says why a segment runs on the host, or which values and shapes a compiled segment is specialised for."""
    if segment.padded and not segment.guards:
        bound = f"up to {segment.data_bound:,}" if segment.data_bound else "that the model allows"
        return f"padded for every size from the data {bound}" if segment.shapes_from_data else "padded for the ranges"
    if segment.engine is Engine.PASSLENS:
        guards = [f"the value of '{name}'" for name in segment.guards]
        fits = [*guards, "the shapes that the data gave"] if segment.shapes_from_data else guards
        return f"compiled for {' and '.join(fits)}" if fits else ""
    by_reason: dict[str, list[str]] = {}
    for node, reason in segment.reasons.items():
        by_reason.setdefault(reason, []).append(node)
    parts = [f"{units.first_few(nodes, 1)}: {reason}" for reason, nodes in by_reason.items()]
    if len(parts) > _REASONS_SHOWN:
        parts[_REASONS_SHOWN:] = [units.counted(len(parts) - _REASONS_SHOWN, "other reason")]
    return "; ".join(parts) or "cheap nodes whose shapes depend on the data"
