"""Replaces the index variables of a kernel description."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from passlens.ir.index import Bound, Index, Var
from passlens.kernels.description import Inside, Kernel, Load, Value


def substituted(kernel: Kernel, replacements: Mapping[Var, Index]) -> Kernel:
    """Returns the kernel with these variables replaced in every index and guard. Its core is unchanged.

    It loses the limits of those variables.
    """

    def value(old: Value) -> Value:
        if not isinstance(old, Load | Inside):
            return old
        guard = tuple(Bound(bound.index.substitute(replacements), bound.limit) for bound in old.guard)
        if isinstance(old, Inside):
            return Inside(old.dtype, guard)
        return replace(old, index=old.index.substitute(replacements), guard=guard)

    stores = tuple(replace(store, index=store.index.substitute(replacements)) for store in kernel.stores)
    limits = tuple(limit for limit in kernel.limits if limit.variable not in replacements)
    return replace(kernel, values=tuple(map(value, kernel.values)), stores=stores, limits=limits)
