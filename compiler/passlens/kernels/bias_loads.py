"""Classifies the loads of an attention's scores, such as biases and masks, by how they are best issued."""

from __future__ import annotations

from passlens.ir.index import Atom, Digit, Index, Lookup
from passlens.kernels.dataflow import arguments_of, loads_under, values_under, variables_of
from passlens.kernels.description import Attention, Kernel, Load
from passlens.kernels.tma_views import StridedArray, view_of

_USUAL_KEYS = 64


def gathers(kernel: Kernel, core: Attention, score: int) -> dict[int, Load]:
    """Returns the loads that gather an element for each score, by value number."""
    loads = {number: x for number in values_under(kernel, [score]) if isinstance(x := kernel.values[number], Load)}
    return {
        number: load
        for number, load in loads.items()
        if any(
            isinstance(atom, Lookup) and core.key in variables_of(kernel, Index.of(atom)) for atom in load.index.atoms()
        )
        and core.query in variables_of(kernel, load.index)
    }


def tile_load_sizes(kernel: Kernel, core: Attention) -> list[int]:
    """Returns the element size of each load that is addressed by both the query and the key, from the smallest up.

    Loads by a grid's rows or columns are left out, since no pipeline holds tiles of them.
    """
    by_grid = [kernel.values[number] for number in grid_loads(kernel, core, core.score, _USUAL_KEYS)]
    loads = (load for load in loads_under(kernel, [core.score]) if load not in by_grid)
    tiles = (load for load in loads if {core.query, core.key} <= set(load.index.atoms()))
    return sorted(kernel.buffers[load.buffer].dtype.size for load in tiles)


def transposed_gathers(kernel: Kernel, core: Attention, score: int) -> list[int]:
    """Returns the gathers in which each query has a row of its own, and the key picks an element of it."""
    found = gathers(kernel, core, score)
    indices = values_under(kernel, (each for number in found for each in arguments_of(kernel, number)))
    if core.logit in indices or not found.keys().isdisjoint(indices):
        return []  # such indices exist only as tiles of queries by keys

    def is_transposed(load: Load) -> bool:
        direct = {
            each for atom, _ in load.index.terms if not isinstance(atom, Lookup) for each in Index.of(atom).atoms()
        }
        return core.query in direct and core.key not in direct

    return [number for number, load in found.items() if is_transposed(load)]


def grid_loads(kernel: Kernel, core: Attention, score: int, keys: int) -> list[int]:
    """Returns the loads of a query's bias by only the row or only the column of a grid of keys, as in SAM.

    They count if a tile of this many keys lies in one row, or has the same columns as every other tile.
    """

    def is_steady(atom: Atom) -> bool:
        if not (isinstance(atom, Digit) and atom.base == Index.of(core.key)):
            return False
        return atom.divisor % keys == 0 or keys % (atom.divisor * atom.extent) == 0

    def counts(load: Load) -> bool:
        by_key = [atom for atom, _ in load.index.terms if core.key in variables_of(kernel, Index.of(atom))]
        is_bias = load.dtype.is_float and not load.guard and core.query in load.index.atoms()
        return is_bias and len(by_key) == 1 and is_steady(by_key[0])

    may_overhang = core.key.extent % keys or core.split_kv  # these loads have no mask along the keys
    numbers = [] if may_overhang else values_under(kernel, [score])
    return [number for number in numbers if isinstance(load := kernel.values[number], Load) and counts(load)]


def bias_views(kernel: Kernel, core: Attention, score: int) -> dict[int, StridedArray]:
    """Returns the views of the loads that TMA can move as tiles of queries by keys, by value number."""
    transposed = values_under(kernel, transposed_gathers(kernel, core, score))
    loads = {number: kernel.values[number] for number in values_under(kernel, [score]) if number not in transposed}
    tile = core.query, core.key
    views = {number: view_of(kernel, load, core.batch, tile, has_padded_rows=True) for number, load in loads.items()}
    return {number: view for number, view in views.items() if view}
