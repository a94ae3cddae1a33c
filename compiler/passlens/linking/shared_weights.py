"""Lets the programs of one model's capacities share their weights, although each folded its constants for itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import Array
from passlens.linking.weights import Weights
from passlens.runtime.linked_program import Weight
from passlens.runtime.panels import Panels

_SAMPLES = 16


class SharedWeights(Weights):
    """Keeps one `Weight` for each layout of each distinct constant, in any number of graphs."""

    def __init__(self) -> None:
        super().__init__()
        self._first: dict[Node, Node] = {}  # for each constant, the first one that equals it
        self._alike: dict[Hashable, list[Node]] = {}

    def add(self, constants: Iterable[Node]) -> list[Node]:
        """Takes note of a graph's constants, and returns those that equal no earlier one."""
        new = []
        for node in constants:
            run, parts = _parts(node)
            samples = ((x.dtype, x.shape, x.flat[:: x.size // _SAMPLES + 1].tobytes()) for x in parts)
            alike = self._alike.setdefault((node.type, run, *samples), [])
            self._first[node] = next((x for x in alike if all(map(_same_bits, _parts(x)[1], parts))), node)
            if self._first[node] is node:
                alike.append(node)
                new.append(node)
        return new

    def of(self, node: Node, packing: Panels | None = None) -> Weight:
        return super().of(self._first.get(node, node), packing)


def _parts(node: Node) -> tuple[int | None, tuple[Array, ...]]:
    assert isinstance(node.op, ops.Constant)
    value = node.op.value
    return (value.run, value.parts) if isinstance(value, JoinedWeights) else (None, (value,))


def _same_bits(a: Array, b: Array) -> bool:
    if (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides):  # as for weights that are mapped from the file
        return True
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
