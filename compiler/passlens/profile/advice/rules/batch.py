"""Advises a larger batch, where an inference mostly waits for launches and weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from passlens.profile.advice import ranges
from passlens.profile.advice.action import Action
from passlens.profile.analysis import bounds, deployment, roofline
from passlens.profile.analysis.kernels import kernel_summaries
from passlens.profile.record import InputSource, Run, Verdict
from passlens.profile.text.bounds import summary
from passlens.profile.text.findings import Evidence, Finding

_FACTOR = 8
_EFFICIENCY = 0.85  # the share of the ceilings that the added work reaches; this is fitted
_MOST_PER_ITEM = 0.55  # the larger batch must bring the time of an item below this share
_THROUGHPUT_ONLY = 0.04  # its weight: each inference takes longer, and not every user has requests to batch


def enlarge_the_batch(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    roof, changes = roofline.ceilings(run, runs), _larger_shapes(run)
    if not (run.capabilities.search_space and run.latency_us and roof and changes and _fits(run)):
        return
    if run.verification.status is Verdict.FAILED or run.segments or run.ranges or run.options.get("pins"):
        return
    growing_us = _growing_us(run, roof)
    latency_us = run.latency_us + (_FACTOR - 1) * growing_us
    if latency_us / _FACTOR <= _MOST_PER_ITEM * run.latency_us:
        size = deployment.batch_size(run)
        growing = min(growing_us / run.latency_us, 1)
        amount = f"only about {growing:.0%}" if growing >= 0.01 else "under 1%"
        text = f"At a batch of {size:,}, {amount} of the latency is work "
        text += "that grows with the batch. The rest goes to launches and to reading weights."
        title = f"For throughput, use a batch of {_FACTOR * size:,}"
        effects = [ranges.latency_near(run, latency_us, _FACTOR)]
        why = Finding(text, Evidence.KERNELS, chart="roofline")
        how = summary(bounds.time_shares(bounds.kernel_bounds(run, runs)), run)
        yield Action("batch", title, why, effects, changes, weight=_THROUGHPUT_ONLY, how=how)


def _growing_us(run: Run, roof: roofline.Ceilings) -> float:
    """Returns the time that the arithmetic and the activations of one batch take near the device's ceilings."""
    rows = kernel_summaries(run)
    flops = sum((row.problem.flops or 0) * row.problem.uses for row in rows)
    moved = sum((row.problem.bytes or 0) * row.problem.uses for row in rows)
    activations = max(moved - (run.weight_bytes or 0), 0)
    return (flops / roof.flops + activations / roof.bytes_per_s) * 1e6 / _EFFICIENCY


def _larger_shapes(run: Run) -> dict[str, Any]:
    """Returns the changes that enlarge the batch, or none if the model or the user's own inputs fix its size."""
    if not (run.model and run.shapes) or any(each.source is not InputSource.GENERATED for each in run.inputs):
        return {}
    declared = {each.name: each.dims or [] for each in run.model.inputs}
    sizes, shapes = dict(run.options.get("dim_params", {})), dict(run.options.get("input_dims", {}))
    axes = deployment.batch_axes(run)
    for name, axis in axes:
        symbol, larger = declared[name][axis] if declared.get(name) else None, _FACTOR * run.shapes[name][axis]
        if not isinstance(symbol, str) or not isinstance(sizes.get(symbol, 1), int):
            return {}
        sizes[symbol] = larger
        if name in shapes:
            shapes[name] = [larger if place == axis else size for place, size in enumerate(shapes[name])]
    return {"dim_params": sizes, "input_dims": shapes} if axes else {}


def _fits(run: Run) -> bool:
    memory, weights = run.hardware and run.hardware.memory_bytes, run.weight_bytes or 0
    return not memory or _FACTOR * ((run.device_bytes or weights) - weights) + weights < memory / 2
