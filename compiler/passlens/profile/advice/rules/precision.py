"""Advises fp16 for a float32 model on a GPU, and a wider type when a half type fails verification."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice import ranges
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import roofline
from passlens.profile.analysis.kernels import KernelSummary, kernel_sum_us, kernel_summaries
from passlens.profile.record import Effect, Metric, Run, Verdict
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

_NOTABLE_SHARE = 0.3  # of the latency, in float32 matmuls
_LEAST_GAIN = 0.15
# The fp16 ceiling, as a multiple of the measured float32 one. Where it has not been measured, there is no estimate.
_TENSOR_CORE_GAIN = {"cuda:sm_90": 18.0}
_SHORTEST_MATMUL_US = 3.0  # a launch, and the latency of its first loads
_MORE_BITS = 8  # fp16 has three more bits of significand than bf16


def lower_the_precision(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not (run.capabilities.search_space and run.precision == "native" and run.latency_us) or run.on_cpu:
        return
    if run.verification.status is not Verdict.PASSED or run.options.get("pins") or _fp16_failed(run):
        return
    rows = [row for row in kernel_summaries(run) if row.problem.operands == "f32" and row.time_us]
    if not rows:
        return
    scale = min(run.latency_us / (kernel_sum_us(run) or 1.0), 1.0)  # launches overlap in the whole model
    share = scale * sum(row.time_us or 0.0 for row in rows) / run.latency_us
    if share < _NOTABLE_SHARE:
        return
    latency, roof = effect_on(run, Metric.LATENCY), roofline.ceilings(run, runs)
    if roof and run.target in _TENSOR_CORE_GAIN:
        fast = roofline.Ceilings(roof.flops * _TENSOR_CORE_GAIN[run.target], 2 * roof.bytes_per_s)
        saved = scale * sum(max((row.time_us or 0.0) - _fp16_us(row, fast), 0.0) for row in rows)
        if saved < _LEAST_GAIN * run.latency_us:
            return
        latency = ranges.latency_near(run, run.latency_us - saved)
    text = f"Matmuls and convolutions in float32 take {units.percent(share)} of the latency, and use no tensor cores."
    why, effects = Finding(text, Evidence.KERNELS, problem=rows[0].problem.id), [latency, effect_on(run, Metric.ERROR)]
    weight, how = 1.0 if latency.expected else share / 2, "The error will grow, so check it on real inputs."
    yield Action("precision", "Use fp16", why, effects, {"precision": "fp16"}, weight=weight, how=how)


def _fp16_us(row: KernelSummary, fast: roofline.Ceilings) -> float:
    return _SHORTEST_MATMUL_US * row.problem.uses + 1.5 * fast.least_us(row.problem)


def _fp16_failed(run: Run) -> bool:
    """Returns whether this run tried a wider type because a half type had failed."""
    return bool(run.attempt and run.attempt.kind == "wider_precision")


def widen_the_precision(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    checks = run.verification.outputs
    if not (run.capabilities.search_space and run.verification.status is Verdict.FAILED and checks):
        return
    if run.precision not in ("fp16", "bf16", "tf32") or run.options.get("pins"):  # pins belong to one precision
        return
    error, limit = run.verification.error, min(check.limit for check in checks)
    effect: Effect = effect_on(run, Metric.ERROR)
    text = f"In {run.precision}, the results are outside the error limit of {limit:.0e}."
    wider = "native"
    if error is None and run.precision == "fp16":
        wider, text = "bf16", "In fp16, the results are not finite. Its largest value is 65,504, and bf16's is 3e38."
    elif error and run.precision == "bf16" and 1.4 * error / _MORE_BITS < min(limit, 1e-2):
        wider, effect = "fp16", effect_on(run, Metric.ERROR, (0.7 * error / _MORE_BITS, 1.4 * error / _MORE_BITS))
    title = "Use the model's own precision" if wider == "native" else f"Use {wider}"
    found = run.verification.divergence
    why = Finding(text, Evidence.KERNELS, problem=found and found.problem)
    effects = [effect, effect_on(run, Metric.LATENCY)]
    yield Action("wider_precision", title, why, effects, {"precision": wider})
