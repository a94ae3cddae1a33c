"""Helpers that the reduce schedules of Triton and C share. They list a kernel's reduced values and its stores."""

from __future__ import annotations

from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Kernel, Reduced, Reduction, Store


def reduced_values(kernel: Kernel) -> dict[int, Reduced]:
    """Returns the values that reduce over columns, by value number. Each depends only on those before it."""
    needed = values_under(kernel, (store.value for store in kernel.stores))
    return {number: value for number in needed if isinstance(value := kernel.values[number], Reduced)}


def split_stores(kernel: Kernel, core: Reduction) -> tuple[list[Store], list[Store]]:
    """Returns the stores that happen once for each row, and the stores that happen for each element."""
    per_element = [store for store in kernel.stores if core.is_per_element(store)]
    return [store for store in kernel.stores if store not in per_element], per_element
