"""Queries on a kernel description's dataflow: which values, indices and buffers a value depends on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from passlens.ir.index import Index, Lookup, Var
from passlens.kernels.description import Apply, Attention, Buffer, Inside, Kernel, Load, Matmul, Store


def arguments_of(kernel: Kernel, number: int) -> list[int]:
    """Returns the values that a value is directly computed from, including those behind a gather's index."""
    value = kernel.values[number]
    if isinstance(value, Apply):
        return list(value.arguments)
    direct = [value.argument] if hasattr(value, "argument") else []
    return direct + [
        atom.value for index in _own_indices(kernel, number) for atom in index.atoms() if isinstance(atom, Lookup)
    ]


def values_under(kernel: Kernel, roots: Iterable[int], given: Iterable[int] = ()) -> list[int]:
    """Returns the roots and all values that they depend on, by number. The search stops at the `given` values."""
    known, pending = set(given), list(roots)
    found: set[int] = set()
    while pending:
        if (number := pending.pop()) not in found and number not in known:
            found.add(number)
            pending += arguments_of(kernel, number)
    return sorted(found)


def indices_under(kernel: Kernel, roots: Iterable[int], given: Iterable[int] = ()) -> list[Index]:
    """Returns every index expression needed to compute the roots. The search stops at the `given` values."""
    return [index for number in values_under(kernel, roots, given) for index in _own_indices(kernel, number)]


def _own_indices(kernel: Kernel, number: int) -> list[Index]:
    value = kernel.values[number]
    bounds = [bound.index for bound in value.guard] if isinstance(value, Load | Inside) else []
    return [*bounds, value.index] if isinstance(value, Load) else bounds


def indices_to_store(kernel: Kernel, stores: Sequence[Store], given: Iterable[int] = ()) -> list[Index]:
    """Returns every index expression that these stores need, for their addresses and for their values."""
    return [*(store.index for store in stores), *indices_under(kernel, (store.value for store in stores), given)]


def loads_under(kernel: Kernel, roots: Iterable[int]) -> list[Load]:
    """Returns the loads that are needed to compute the roots."""
    return [value for number in values_under(kernel, roots) if isinstance(value := kernel.values[number], Load)]


def buffers_under(kernel: Kernel, roots: Iterable[int]) -> list[int]:
    """Returns the numbers of the buffers that are loaded to compute the roots."""
    return [load.buffer for load in loads_under(kernel, roots)]


def is_constant(kernel: Kernel, number: int) -> bool:
    """Returns whether a value loads only constants, and so nothing that another kernel writes."""
    return all(kernel.buffers[at].constant for at in buffers_under(kernel, [number]))


def weights_of(kernel: Kernel, core: Matmul) -> Buffer | None:
    """Returns the largest constant buffer behind a matmul's second operand, or None if there is none."""
    return largest_constant(kernel, [core.b])


def largest_constant(kernel: Kernel, roots: Iterable[int]) -> Buffer | None:
    """Returns the largest constant buffer that is loaded to compute the roots, or None if there is none."""
    buffers = (kernel.buffers[at] for at in buffers_under(kernel, roots))
    return max((buffer for buffer in buffers if buffer.constant), key=lambda buffer: buffer.bytes, default=None)


def variables_of(kernel: Kernel, index: Index) -> set[Var]:
    """Returns the variables that an index depends on, including those that choose a gather's index."""
    lookups = (atom.value for atom in index.atoms() if isinstance(atom, Lookup))
    return {atom for each in (index, *indices_under(kernel, lookups)) for atom in each.atoms() if isinstance(atom, Var)}


def is_gathered(kernel: Kernel, number: int) -> bool:
    """Returns whether a value loads from an address that another load chooses, as an expert's weights do."""
    return any(isinstance(atom, Lookup) for load in loads_under(kernel, [number]) for atom in load.index.atoms())


def operand_indices(kernel: Kernel) -> dict[int, int]:
    """Returns the buffers of indices that gather a matmul's operands or a bias, each with the size of its axis.

    Those of a scatter count too, since atomic additions to one address take turns.
    """
    core = kernel.core
    roots = [core.a, core.b] if isinstance(core, Matmul) else [core.score] if isinstance(core, Attention) else []
    indices = [*indices_under(kernel, roots), *(x.index for x in kernel.stores if x.initial_value is not None)]
    lookups = (atom for index in indices for atom in index.atoms() if isinstance(atom, Lookup))
    found = {at: lookup.extent for lookup in lookups for at in buffers_under(kernel, [lookup.value])}
    types = {at: kernel.buffers[at].dtype for at in found}
    return {at: size for at, size in found.items() if not types[at].is_float and types[at].size > 1}
