"""Makes all sizes of a model use the same layout for each weight, so that they can share one copy of it."""

from __future__ import annotations

from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.ir.graph import joined_origin
from passlens.kernels.description import Load, Matmul
from passlens.kernels.problems import KernelProblem
from passlens.platforms import back_end_of
from passlens.profile.record import SkipKind, SkipReason
from passlens.tuning.plan import Plan

_OTHER_LAYOUT = SkipReason(SkipKind.DOES_NOT_APPLY, "it would need a second copy of weights that another size has")


class WeightLayouts:
    """The layout of each weight, as chosen by the first size that was compiled.

    A weight is identified by its matmul's ONNX nodes and by its shape.
    """

    def __init__(self) -> None:
        self._chosen: dict[tuple[str, int, int], int] = {}

    def note(self, problem: KernelProblem, arch: Architecture, winner: str) -> None:
        """Records the layout of a problem's winner, unless an earlier size has chosen one."""
        space = back_end_of(arch).space(problem.kernel)
        if (layout := space.config_type.parse(winner).weight_layout) is not None:
            for key in _keys(problem):
                self._chosen.setdefault(key, layout)

    def restrict(self, problem: KernelProblem, arch: Architecture, plan: Plan) -> Plan:
        """Returns the plan without the configs that need another layout, unless no config has the chosen one."""
        layout = next((self._chosen[key] for key in _keys(problem) if key in self._chosen), None)
        if layout is None:
            return plan
        space = back_end_of(arch).space(problem.kernel)
        fitting = [str(x) for x in space.ranked() if x.weight_layout == layout and not space.why_invalid(x)]
        if not fitting:
            return plan
        kept = [config for config in plan.configs if space.config_type.parse(config).weight_layout == layout]
        configs = kept or fitting[:1]
        others = [config for config in plan.configs if config not in configs]
        pruned = {config: why_pruned for config, why_pruned in plan.pruned.items() if config not in configs}
        fallbacks = [config for config in plan.fallbacks if config not in configs]
        return replace(plan, configs=configs, pruned=pruned | dict.fromkeys(others, _OTHER_LAYOUT), fallbacks=fallbacks)


def _keys(problem: KernelProblem) -> list[tuple[str, int, int]]:
    kernel, core = problem.kernel, problem.kernel.core
    if not isinstance(core, Matmul):
        return []
    operand = kernel.values[core.b]
    if not (isinstance(operand, Load) and kernel.buffers[operand.buffer].constant):
        return []
    return [(name, core.n.extent, core.k.extent) for name in joined_origin(problem.nodes)]
