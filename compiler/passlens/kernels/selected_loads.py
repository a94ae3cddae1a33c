"""Finds a matmul's operand that is a concatenation of tensors in memory.

One load can read it, from the address in whichever part holds each element. Triton pipelines such a load, but not a
selection among several loads. Its back end for AMD cannot compile a selection among addresses.
"""

from __future__ import annotations

from passlens.ir.ops import Fn
from passlens.kernels.description import Apply, Inside, Kernel, Load


def selected_loads(kernel: Kernel, number: int) -> list[Load]:
    """Returns the loads that a value selects among, or none unless it is a plain concatenation of one stored type."""
    loads = _leaves(kernel, number, 0) or []
    return loads if len(loads) > 1 and len({kernel.buffers[load.buffer].dtype for load in loads}) == 1 else []


def _leaves(kernel: Kernel, number: int, depth: int) -> list[Load] | None:
    value = kernel.values[number]
    if isinstance(value, Load):  # each selection adds one bound to its guard, and any other would be padding
        return [value] if len(value.guard) == depth and value.fill == 0 else None
    if not (isinstance(value, Apply) and value.fn is Fn.WHERE):
        return None
    inside, (early, late) = (
        kernel.values[value.arguments[0]],
        (_leaves(kernel, x, depth + 1) for x in value.arguments[1:]),
    )
    if not (isinstance(inside, Inside) and early and late and len(inside.guard) == 1):
        return None
    return [*early, *late] if all(load.guard[depth] == inside.guard[0] for load in early) else None
