"""Chooses the capacities of ranges, and pads a model to one of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from passlens.frontend.importer import import_values
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.padder import pad_graph
from passlens.frontend.ranges.size_values import SizeValues
from passlens.ir.graph import Graph, Node
from passlens.ir.symbolic import Length, Symbol, Table, largest
from passlens.ir.types import Array, Shape
from passlens.runtime.ranges import Capacity, Factor, Formula

# The capacities of each dimension, as shares of its largest size. The widest range gets the first list. Each capacity
# costs a compile, and a request runs kernels that were chosen for up to three times its size.
_SHARES = ((1, 3 / 8, 1 / 8), (1, 1 / 4))
# A GPU's best tiles change more with the size, and it builds the kernels of all capacities at once.
_GPU_SHARES = ((1, 1 / 2, 1 / 4, 1 / 8), (1, 1 / 4))
_MOST_ROUNDING = 64

Region = Mapping[str, Array]  # the sizes of each dimension, in ascending order
ShapesFor = Callable[[Mapping[str, Any]], Mapping[str, Shape]]  # gives the inputs' shapes for the dimensions' sizes


class PaddedModel(Struct, frozen=True):
    """A model's graph at one capacity, and the sizes that it takes."""

    graph: Graph
    capacity: Capacity

    @property
    def volume(self) -> int:
        return math.prod(self.capacity.largest.values())


def pad_model(model: ModelFile, symbols: list[Symbol], shapes_for: ShapesFor) -> PaddedModel:
    """Imports a model for all sizes of these symbols, and pads it to the largest. Raises SizeError if it cannot."""
    values = SizeValues()
    graph, named = import_values(model, shapes_for({symbol.name: symbol.size() for symbol in symbols}), values)
    return padded_model(graph, named, values, symbols)


def padded_model(graph: Graph, named: Mapping[str, Node], values: SizeValues, symbols: list[Symbol]) -> PaddedModel:
    """Pads a graph that was imported for all sizes of these symbols. `named` has its nodes by their ONNX names."""
    padded = pad_graph(graph, values)
    factors: dict[Table, Factor] = {}

    def formula(size: int | Length) -> Formula:
        if not isinstance(size, Length):
            return Formula(size)
        own = (factors.setdefault(x, Factor(tuple(map(symbols.index, x.symbols)), x.values)) for x in size.factors)
        return Formula(size.coefficient, tuple(own))

    inputs, outputs = (
        {name: tuple(map(formula, node.shape)) for name, node in end.items()} for end in (graph.inputs, graph.outputs)
    )
    dimensions = {symbol.name: symbol.values for symbol in symbols}
    lengths = tuple(map(formula, padded.lengths))
    layouts = {
        name: tuple((largest(digit), formula(digit)) for digit in padded.digits[node])
        for name, node in named.items()
        if node in padded.digits
    }
    return PaddedModel(padded.graph, Capacity(dimensions, inputs, outputs, padded.lengths_input, lengths, layouts))


def capacities_of(whole: Region, on_gpu: bool = False) -> dict[str, list[int]]:
    """Returns the capacities of each dimension, in ascending order."""
    widest_first = sorted(whole, key=lambda name: -int(whole[name][-1]) / max(int(whole[name][0]), 1))
    listed = itertools.chain(_GPU_SHARES if on_gpu else _SHARES, itertools.repeat((1,)))
    shares = dict(zip(widest_first, listed, strict=False))
    return {
        name: sorted({min(_rounded(share * int(sizes[-1])), int(sizes[-1])) for share in shares[name]})
        for name, sizes in whole.items()
    }


def _rounded(size: float) -> int:
    """Rounds a size up to three significant bits, so that tiles divide it."""
    whole = math.ceil(size)
    step = min(1 << max(whole.bit_length() - 3, 0), _MOST_ROUNDING)
    return -(-whole // step) * step


def divided(region: Region, capacities: Mapping[str, list[int]]) -> Iterator[Region]:
    """Yields the parts of a region in which each size has the same smallest capacity that holds it."""
    pieces = (np.split(sizes, np.searchsorted(sizes, capacities[name], "right")) for name, sizes in region.items())
    for part in itertools.product(*([piece for piece in own if piece.size] for own in pieces)):
        yield dict(zip(region, part, strict=True))
