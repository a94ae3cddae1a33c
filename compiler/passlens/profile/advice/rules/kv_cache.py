"""Advises --kv-cache for a decoder that was profiled at one size, with its KV cache among its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.record import InputSource, Metric, Run, Verdict
from passlens.profile.text.findings import Finding

_LEAST_CAPACITY = 256  # nearly every decoder has this many positions
_WHY = "This decoder passes its whole KV cache in and out, so this run does not show how fast it generates."
_HOW = (
    "Set --kv-cache to the length of your longest text. The run then gives the time to first token and tokens a second."
)


def keep_the_kv_cache(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not (run.model and (cache := run.model.kv_cache) and run.capabilities.rebuildable and run.compile_s):
        return
    if run.options.get("kv_cache") or run.segments or run.verification.status is Verdict.FAILED:
        return
    bound = {
        dim: size
        for value in run.model.inputs
        for dim, size in zip(value.dims or (), (run.shapes or {}).get(value.name, ()), strict=False)
        if isinstance(dim, str)
    }
    lengths = (size for name, size in bound.items() if name in cache.dimensions)
    changes: dict[str, Any] = {"kv_cache": cache.buffer or max([_LEAST_CAPACITY, *lengths]), "pins": {}}
    sizes = run.options.get("dim_params", {})
    if any(each.source is not InputSource.GENERATED for each in run.inputs):
        # Those values are of one inference, with its past. Only their sizes carry over.
        changes, sizes = changes | {"--inputs": None, "--input-value": None}, bound | sizes
    changes["dim_params"] = {name: size for name, size in sizes.items() if name not in cache.dimensions}
    effects = [effect_on(run, Metric.LATENCY)]
    yield Action("kv_cache", "Keep the KV cache on the device", Finding(_WHY), effects, changes, how=_HOW)
