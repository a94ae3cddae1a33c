"""Leaves out the configs that balanced mode expects to save too little of an inference to repay their builds.

The expectation needs no timing, so every compile of a model tries the same configs. A kernel's share of an inference
comes from its arithmetic and bytes. The shares add up to one, so a larger model builds few more runners-up.
Each segment of a model, and each capacity of a range, counts as a model of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.kernels.counts import count
from passlens.kernels.description import Kernel
from passlens.kernels.problems import KernelProblem
from passlens.options import Mode, Options
from passlens.platforms import back_end_of
from passlens.profile.record import SkipKind, SkipReason
from passlens.tuning.plan import Plan

LEAST_GAIN = 0.0004  # of an inference
_LATER_SHARE = 0.6  # each runner-up leaves this much for the next one to gain
_UNFITTED_GAIN = 0.15  # what any runner-up may gain where the heuristic has not been fitted to the GPU
# A kernel's time is counted in bytes of memory traffic. Only the ratios matter, which are similar on most GPUs.
_LAUNCH_BYTES = 6_000_000
_FLOPS_PER_BYTE, _TENSOR_CORE_FLOPS_PER_BYTE = 10, 460  # the second is for 8-bit operands, and falls with their size


class BuildLimit:
    """Shortens the plans of a model's problems."""

    def __init__(self, problems: Sequence[KernelProblem], arch: Architecture, options: Options) -> None:
        self._back_end = back_end_of(arch)
        self._searches = options.mode is Mode.MAX or options.tuning_budget is not None
        # The CPU needs no limit: its builds are short, and its compile time goes to timing.
        applies = options.mode is not Mode.EAGER and not options.tune_list and not self._back_end.shares_host_cores
        times = {each.id: _rough_time(each.kernel) * len(each.nodes) for each in problems if applies}
        total = sum(times.values())
        self._shares = {name: time / total for name, time in times.items()}

    def restrict(self, problem: KernelProblem, plan: Plan) -> Plan:
        """Returns the plan without the configs that have too little to gain.

        Max mode and a budget still search them all. Only their list of what balanced mode would try is shortened.
        """
        runners_up = [config for config in plan.configs[1:] if config in plan.quick]
        if not runners_up or (share := self._shares.get(problem.id)) is None:
            return plan
        gains = self._expected_gains(problem, plan.configs[0], runners_up)
        left_out = {config: gain for config, gain in gains.items() if share * gain < LEAST_GAIN}
        plan = replace(plan, quick=[config for config in plan.quick if config not in left_out])
        if self._searches:
            return plan
        return replace(
            plan,
            configs=[config for config in plan.configs if config not in left_out],
            pruned=plan.pruned | {config: _skip_reason(share, gain) for config, gain in left_out.items()},
        )

    def _expected_gains(self, problem: KernelProblem, pick: str, runners_up: Sequence[str]) -> dict[str, float]:
        """Returns the share of the kernel's time that each config may save, once the likelier ones have been tried."""
        space = self._back_end.space(problem.kernel)
        first, *others = map(space.config_type.parse, [pick, *runners_up])
        is_fitted = self._back_end.has_fitted_costs
        gains = [space.expected_gain(config, first) if is_fitted else _UNFITTED_GAIN for config in others]
        order = sorted(range(len(others)), key=lambda at: (-gains[at], space.estimate(others[at])))
        return {runners_up[at]: gains[at] * _LATER_SHARE**place for place, at in enumerate(order)}


def _rough_time(kernel: Kernel) -> float:
    flops, size = count(kernel, skips_masked_keys=True)
    rate = _TENSOR_CORE_FLOPS_PER_BYTE / kernel.operands.dtype.size if kernel.operands else _FLOPS_PER_BYTE
    return max(flops / rate, size) + _LAUNCH_BYTES


def _skip_reason(share: float, gain: float) -> SkipReason:
    saving = math.floor(share * gain * 1e5) / 1e5  # rounded down, so that it never reads as the limit itself
    reason = (
        f"expected to save {saving:.3%} of the time of all kernels, and balanced mode needs {LEAST_GAIN:.2%}; "
        f"this kernel has an estimated {share:.1%} of the time of those compiled with it"
    )
    return SkipReason(SkipKind.UNPROMISING, reason)
