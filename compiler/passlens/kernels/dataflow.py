"""What a kernel's values are computed from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from passlens.ir.index import Index, Lookup
from passlens.kernels.description import Apply, Buffer, Inside, Kernel, Load, Matmul, Store


def arguments_of(kernel: Kernel, number: int) -> list[int]:
    """The values that a value is computed from, those behind its data-dependent indices included."""
    value = kernel.values[number]
    if isinstance(value, Apply):
        return list(value.arguments)
    direct = [value.argument] if hasattr(value, "argument") else []
    return direct + [
        atom.value for index in _own_indices(kernel, number) for atom in index.atoms() if isinstance(atom, Lookup)
    ]


def values_under(kernel: Kernel, roots: Iterable[int], given: Iterable[int] = ()) -> list[int]:
    """The roots and all that they are computed from, in order, short of the given values."""
    known, pending = set(given), list(roots)
    found: set[int] = set()
    while pending:
        if (number := pending.pop()) not in found and number not in known:
            found.add(number)
            pending += arguments_of(kernel, number)
    return sorted(found)


def indices_under(kernel: Kernel, roots: Iterable[int], given: Iterable[int] = ()) -> list[Index]:
    """Every index expression that computing these values takes, short of the given ones."""
    return [index for number in values_under(kernel, roots, given) for index in _own_indices(kernel, number)]


def _own_indices(kernel: Kernel, number: int) -> list[Index]:
    value = kernel.values[number]
    bounds = [bound.index for bound in value.guard] if isinstance(value, Load | Inside) else []
    return [*bounds, value.index] if isinstance(value, Load) else bounds


def indices_to_store(kernel: Kernel, stores: Sequence[Store], given: Iterable[int] = ()) -> list[Index]:
    return [*(store.index for store in stores), *indices_under(kernel, (store.value for store in stores), given)]


def buffers_under(kernel: Kernel, roots: Iterable[int]) -> list[int]:
    """The numbers of the buffers that computing these values loads from."""
    values = (kernel.values[number] for number in values_under(kernel, roots))
    return [value.buffer for value in values if isinstance(value, Load)]


def is_constant(kernel: Kernel, number: int) -> bool:
    """Whether the value needs nothing that another kernel writes."""
    return all(kernel.buffers[at].constant for at in buffers_under(kernel, [number]))


def weights_of(kernel: Kernel, core: Matmul) -> Buffer | None:
    """The largest constant that a product's second factor is made of."""
    buffers = (kernel.buffers[at] for at in buffers_under(kernel, [core.b]))
    return max((buffer for buffer in buffers if buffer.constant), key=lambda buffer: buffer.bytes, default=None)
