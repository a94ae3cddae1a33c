"""Advises fp16 for a float32 model, and a few float32 layers or a wider type when a half type fails verification."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.options import AUTO
from passlens.profile.advice import commands, ranges
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.advice.rules.other_compilers import stage_share
from passlens.profile.analysis import roofline
from passlens.profile.analysis.kernels import KernelSummary, kernel_sum_us, kernel_summaries
from passlens.profile.analysis.layer_errors import layers_of_nodes
from passlens.profile.analysis.layer_names import name_of
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.record import InputSource, Metric, Run, Stage, Verdict
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding
from passlens.profile.text.precision import worst_layer

_NOTABLE_SHARE = 0.3  # of the latency, in float32 matmuls
_NOTABLE_SEARCH = 0.25  # of the compile time
_LEAST_GAIN = 0.2
# The fp16 ceiling, as a multiple of the measured float32 one. Where it has not been measured, there is no estimate.
_FP16_CEILING = {"cuda:sm_90": 8.0}
_SHORTEST_MATMUL_US = 2.3  # a launch, and the latency of its first loads
_CORE_CACHES = 8 << 20  # bytes
_MORE_BITS = 8  # fp16 has three more bits of significand than bf16


def lower_the_precision(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not (run.capabilities.search_space and run.precision == "native" and run.latency_us):
        return
    if run.verification.status is not Verdict.PASSED or run.options.get("pins") or _fp16_failed(run):
        return
    rows = [row for row in kernel_summaries(run) if row.problem.operands == "f32" and row.time_us]
    if run.on_cpu:  # it multiplies in float32 either way, so only reading the weights gets faster
        rows = _bound_by_weights(rows)
    # Kernels that are timed one by one add up to a little more than the whole model takes.
    scale = 1 / max(kernel_sum_us(run) or 0.0, run.latency_us)
    share = scale * sum(row.time_us or 0.0 for row in rows)
    if share < _NOTABLE_SHARE:
        return
    if run.on_cpu:
        gain: float | None = share / 2
        text = f"Matrix-vector products take {units.percent(share)} of the latency, mostly to read float32 weights."
    else:
        saved_us = _saved_on_a_gpu_us(run, runs, rows)
        gain = None if saved_us is None else scale * saved_us
        text = f"Matmuls and convolutions in float32 take {units.percent(share)} of the latency."
    if gain is None:
        latency, weight = effect_on(run, Metric.LATENCY), share / 2
    elif gain >= _LEAST_GAIN:
        latency, weight = ranges.latency_near(run, (1 - gain) * run.latency_us), 1.0
    else:
        return
    why, effects = Finding(text, Evidence.KERNELS, problem=rows[0].problem.id), [latency, effect_on(run, Metric.ERROR)]
    how = "The error will grow, so check it on real inputs."
    yield Action("precision", "Use fp16", why, effects, {"precision": "fp16"}, weight=weight, how=how)


def _bound_by_weights(rows: Sequence[KernelSummary]) -> list[KernelSummary]:
    """Returns the matmuls of one or two rows, unless all their weights fit the cores' own caches."""
    few_rows = [row for row in rows if (row.problem.flops or 0) <= (row.problem.bytes or 0)]
    return few_rows if sum((row.problem.bytes or 0) * row.problem.uses for row in few_rows) > _CORE_CACHES else []


def _saved_on_a_gpu_us(run: Run, runs: Sequence[Run], rows: Sequence[KernelSummary]) -> float | None:
    """Returns the kernel time that fp16 should save, or None if the device's fp16 ceiling is unknown."""
    roof = roofline.ceilings(run, runs)
    if roof is None or run.target not in _FP16_CEILING:
        return None
    fast = roofline.Ceilings(roof.flops * _FP16_CEILING[run.target], 2 * roof.bytes_per_s)
    after = (_SHORTEST_MATMUL_US * row.problem.uses + 1.5 * fast.least_us(row.problem) for row in rows)
    return sum(max((row.time_us or 0.0) - time_us, 0.0) for row, time_us in zip(rows, after, strict=True))


def _fp16_failed(run: Run) -> bool:
    """Returns whether this run tried a wider type because a half type had failed."""
    return bool(run.attempt and run.attempt.kind == "wider_precision")


def _lower_precision_failed(run: Run) -> bool:
    has_failed = run.verification.status is Verdict.FAILED and bool(run.verification.outputs)
    return run.capabilities.search_space and has_failed and run.precision in ("fp16", "bf16", "tf32")


def _limit(run: Run) -> float:
    return min(check.limit for check in run.verification.outputs)


def _failure(run: Run) -> str:
    if run.verification.error is None and run.precision == "fp16":
        return "In fp16, the results are not finite. Its largest value is 65,504, and bf16's is 3e38."
    return f"In {run.precision}, the results are outside the error limit of {_limit(run):.0e}."


def widen_the_precision(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not _lower_precision_failed(run) or run.options.get("pins"):  # pins belong to one precision
        return
    error, effect, wider = run.verification.error, effect_on(run, Metric.ERROR), "native"
    if error is None and run.precision == "fp16":
        wider = "bf16"
    elif error and run.precision == "bf16" and 1.4 * error / _MORE_BITS < min(_limit(run), 1e-2):
        wider, effect = "fp16", effect_on(run, Metric.ERROR, (0.7 * error / _MORE_BITS, 1.4 * error / _MORE_BITS))
    title = "Use the model's own precision" if wider == "native" else f"Use {wider}"
    found = run.verification.divergence
    why = Finding(_failure(run), Evidence.KERNELS, problem=found.problem if found else None)
    dropped = {"keep_float32": ()} if wider == "native" and run.kept_float32 else {}
    effects = [effect, effect_on(run, Metric.LATENCY)]
    yield Action("wider_precision", title, why, effects, {"precision": wider} | dropped)


def keep_layers_in_float32(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    kept = list(run.options.get("keep_float32") or ())
    if not _lower_precision_failed(run) or AUTO in kept:
        return
    found, text = run.verification.divergence, _failure(run)
    why = Finding(text, Evidence.KERNELS, problem=found.problem if found else None)
    if worst := worst_layer(run):
        why = Finding(
            f"{text.partition('. ')[0].rstrip('.')}. {worst[1]}", Evidence.LAYERS, layer=worst[0].path, chart="errors"
        )
    effects = [effect_on(run, Metric.ERROR), effect_on(run, Metric.LATENCY)]
    changes = {"keep_float32": [*kept, AUTO], **commands.family_pins(run)}
    # An overflow has a place, so few layers cure it. Rounding errors are often spread over all layers.
    weight = 1.1 if run.verification.error is None or run.precision != "bf16" else 0.5
    how = f"The other layers stay in {run.precision}."
    if any(each.source is InputSource.GENERATED for each in run.inputs):
        how += " The choice holds for inputs like the run's, so give real ones with --inputs."
    yield Action("keep_float32", "Keep a few layers in float32", why, effects, changes, weight=weight, how=how)


def name_the_kept_layers(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    """Advises naming the layers that `auto` found, which spares the next compile the search."""
    kept, share = run.kept_float32, stage_share(run, Stage.PRECISION)
    if not (kept and kept.search and kept.search.passed and run.graph and share >= _NOTABLE_SEARCH):
        return
    names = [name_of(layer) for layer in layers_of_nodes(layer_tree(run), kept.nodes)]
    why = Finding(
        f"The search for layers to keep in float32 took {units.percent(share)} of this compile.", Evidence.PASSES
    )
    text = "Name the layers that the search found" if names else "Leave out --keep-float32"
    yield Action("float32_names", text, why, [effect_on(run, Metric.COMPILE)], {"keep_float32": names}, weight=share)
