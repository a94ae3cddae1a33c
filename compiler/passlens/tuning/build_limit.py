"""Limits how many configs a balanced compile builds when the model has very many distinct matmuls.

Each such matmul is a small share of an inference, and the heuristic's next few picks give nearly all that its whole
quick-tune list could gain.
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
SHARED_RUNNERS_UP = 128  # configs that all those matmuls may try in total, besides the heuristic's picks


class BuildLimit:
    """Shortens each matmul's plan, if the model has more than `MANY_MATMULS` of them."""

    def __init__(self, problems: Sequence[KernelProblem], arch: Architecture, options: Options) -> None:
        self._back_end, self._mode = back_end_of(arch), options.mode
        self._matmuls = sum(problem.kernel.family is Anchor.MATMUL for problem in problems)
        is_steered = options.tune_list is not None or options.tuning_budget is not None
        # The CPU needs no limit: its builds are short, and its compile time goes to timing.
        self._applies = self._matmuls > MANY_MATMULS and not is_steered and not self._back_end.shares_host_cores

    def restrict(self, problem: KernelProblem, plan: Plan) -> Plan:
        """Returns the plan without the configs that are over the limit.

        Max mode still searches every config. There, only the plan's list of what balanced mode would try is shortened.
        """
        if not self._applies or problem.kernel.family is not Anchor.MATMUL:
            return plan
        space, count = self._back_end.space(problem.kernel), max(SHARED_RUNNERS_UP // self._matmuls, 1)
        runners_up = [config for config in plan.configs[1:] if config in plan.quick]
        runners_up.sort(key=lambda config: space.estimate(space.config_type.parse(config)))
        left_out = runners_up[count:]
        plan = replace(plan, quick=[config for config in plan.quick if config not in left_out])
        if self._mode is Mode.MAX:
            return plan
        reason = f"the model has {self._matmuls} distinct matmuls, so each tries only {count + 1} configs"
        return replace(
            plan,
            configs=[config for config in plan.configs if config not in left_out],
            pruned=plan.pruned | dict.fromkeys(left_out, SkipReason(SkipKind.MANY_MATMULS, reason)),
        )
