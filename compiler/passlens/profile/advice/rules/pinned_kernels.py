"""Advises dropping a pin whose config spills, or leaves most of the device idle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import bounds
from passlens.profile.analysis.kernels import kernel_sum_us
from passlens.profile.record import Metric, Run
from passlens.profile.text import units
from passlens.profile.text.bounds import cause_name, sentence
from passlens.profile.text.findings import Evidence, Finding

_NOTABLE_SHARE = 0.1  # of the kernels' time, that the kernel could save
_MOSTLY_IDLE = 0.25  # a tuned config may well leave half of the device idle, but not this much
_WON_BACK = 0.5  # no other config was timed, so this only ranks the action


def drop_a_bad_pin(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    pins, total = run.options.get("pins") or {}, kernel_sum_us(run)
    if not (pins and total):
        return
    for bound in bounds.by_saving(bounds.kernel_bounds(run, runs)):
        problem, share = bound.kernel.problem, (bound.saving_us or 0.0) / total
        pinned = next((name for name in (problem.id, problem.family) if name in pins), None)
        if bound.cause and pinned and share >= _NOTABLE_SHARE and _is_the_configs_fault(bound):
            text = f"The pinned config of {bound.kernel.label} is bound by {cause_name(bound.cause, run)}, and the "
            text += f"kernel takes {units.percent(bound.kernel.share)} of kernel time."
            yield Action(
                "unpin",
                f"Drop the pin of {bound.kernel.label if pinned == problem.id else f'the {pinned} family'}",
                Finding(text, Evidence.KERNELS, problem=problem.id, chart="savings"),
                [effect_on(run, Metric.LATENCY)],
                {"pins": {name: config for name, config in pins.items() if name != pinned}},
                weight=_WON_BACK * share,
                how=sentence(bound),
            )
            return


def _is_the_configs_fault(bound: bounds.KernelBound) -> bool:
    if bound.winner.heuristic:  # without the pin, it would get the same config
        return False
    is_idle = bound.cause is bounds.Cause.TOO_FEW_BLOCKS and bound.spread and bound.spread.busy <= _MOSTLY_IDLE
    return bound.cause is bounds.Cause.SPILLS or bool(is_idle)
