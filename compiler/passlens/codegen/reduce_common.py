"""What the reduce schedules of both languages need to know about a kernel."""

from __future__ import annotations

from passlens.kernels.description import Kernel, Reduced, Reduction, Store


def reduced_values(kernel: Kernel) -> dict[int, Reduced]:
    """By value number. Each depends only on those before it."""
    return {number: value for number, value in enumerate(kernel.values) if isinstance(value, Reduced)}


def split_stores(kernel: Kernel, core: Reduction) -> tuple[list[Store], list[Store]]:
    """The stores that happen once for each row, and those that happen for each element."""
    per_element = [store for store in kernel.stores if core.is_per_element(store)]
    return [store for store in kernel.stores if store not in per_element], per_element
