"""Bounds the builds of a balanced compile whose model has very many distinct products.

Each takes a small share of an inference, and the heuristic's next picks hold nearly all that its list can gain.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.ir.ops import Anchor
from passlens.kernels.problems import KernelProblem
from passlens.options import Mode, Options
from passlens.platforms import back_end_of
from passlens.profile.record import SkipKind, SkipReason
from passlens.tuning.plan import Plan

MANY_MATMULS = 40
SHARED_RUNNERS_UP = 128  # the configs that more products than those try together, besides the heuristic's picks


class BuildLimit:
    def __init__(self, problems: Sequence[KernelProblem], arch: Architecture, options: Options) -> None:
        self._back_end, self._mode = back_end_of(arch), options.mode
        self._products = sum(problem.kernel.family is Anchor.MATMUL for problem in problems)
        is_steered = options.tune_list is not None or options.tuning_budget is not None
        # A CPU's builds are short, and its compile waits for the timing.
        self._applies = self._products > MANY_MATMULS and not is_steered and not self._back_end.shares_host_cores

    def restrict(self, problem: KernelProblem, plan: Plan) -> Plan:
        """Max still builds every config, and only notes which ones balanced would try."""
        if not self._applies or problem.kernel.family is not Anchor.MATMUL:
            return plan
        space, count = self._back_end.space(problem.kernel), max(SHARED_RUNNERS_UP // self._products, 1)
        rivals = [config for config in plan.configs[1:] if config in plan.quick]
        rivals.sort(key=lambda config: space.estimate(space.config_type.parse(config)))
        left_out = rivals[count:]
        plan = replace(plan, quick=[config for config in plan.quick if config not in left_out])
        if self._mode is Mode.MAX:
            return plan
        reason = f"the model has {self._products} distinct products, so each tries only {count + 1} configs"
        return replace(
            plan,
            configs=[config for config in plan.configs if config not in left_out],
            pruned=plan.pruned | dict.fromkeys(left_out, SkipReason(SkipKind.MANY_MATMULS, reason)),
        )
