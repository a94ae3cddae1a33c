"""Finds the tensors of the model that a kernel's result may be.

The counterparts of a kernel's result are the results of its ONNX nodes that have as many elements. Fusion leaves some
results without a counterpart.
"""

from __future__ import annotations

import numpy as np

from passlens.frontend.describe import node_label
from passlens.ir.graph import Node
from passlens.ir.types import Array, DType
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.verify.example import Example
from passlens.verify.replay.padding import Padding, Placement

_MOST_COUNTERPARTS = 6  # they are taken from a kernel's last ONNX nodes


class Counterparts:
    """The counterparts of a program's results."""

    def __init__(self, linked: LinkedProgramWithGraph, example: Example, padding: Padding) -> None:
        self._graph, self._padding = linked.graph, padding
        values = example.values
        made: dict[str, list[str]] = {}
        for node in example.model.proto.graph.node:
            made.setdefault(node_label(node), []).extend(name for name in node.output if name in values)
        self.computed: dict[Node, list[str]] = {}  # the results of each kernel's ONNX nodes
        self.names: dict[Node, list[str]] = {}  # the counterparts of each result, the likeliest first
        # The kernel that completes each ONNX result. An earlier one has only a part, such as the sum of a mean.
        self.completed_by: dict[str, Node] = {}
        for kernel in linked.step_numbers:
            names = self.computed[kernel] = [name for label in kernel.origin or () for name in made.get(label, ())]
            self.completed_by |= dict.fromkeys(names, kernel)
            for result in self._graph.users[kernel]:
                fitting = [name for name in names if _may_correspond(result, values[name], padding.inner.get(name))]
                own = [name for name, node in self._graph.outputs.items() if node is result]
                self.names[result] = own or fitting[::-1][:_MOST_COUNTERPARTS]

    def placement(self, result: Node, name: str) -> Placement | None:
        """Returns where an ONNX tensor lies within a padded result, or None if it fills the result."""
        if name in self._padding.outputs and self._graph.outputs[name] is result:
            return self._padding.outputs[name][0]
        return self._padding.inner.get(name)

    def is_likely(self, result: Node, name: str, dtype: DType, shape: tuple[int, ...]) -> bool:
        """Returns whether the result should equal this ONNX tensor.

        Merged matmuls, and scales and zero points that have been moved, leave results that only resemble one.
        """
        same_kind = dtype.is_float == result.dtype.is_float
        is_whole = self.completed_by.get(name) is result.inputs[0]
        placement = self.placement(result, name)
        ends_alike = result.shape[-1:] in (shape[-1:], placement and placement.capacities[-1:])
        return name == self.names[result][0] and (
            result in self._graph.results or (same_kind and is_whole and ends_alike)
        )


def as_stored(value: Array, own: DType, stored: DType) -> Array:
    """Returns a tensor of the model's `own` type in the form in which kernels store it."""
    if own.is_storage_only and value.dtype == np.uint8:
        value = value.view(own.numpy)  # ONNX Runtime gives a float8 as its code
    if (own, stored) == (DType.U8, DType.I8):
        return (value ^ 128).view(np.int8)
    if (own, stored) == (DType.F8E4M3FN, DType.F8E4M3FNUZ):
        return (value.astype(np.float32) / 2).astype(stored.numpy)
    return value


def _may_correspond(result: Node, value: Node, placement: Placement | None) -> bool:
    """Returns whether a kernel's result could be this ONNX tensor.

    Quantised results are compared only with quantised tensors, so that the reference need not return several float
    tensors for each.
    """
    return (placement or value.type).size == result.type.size and (result.dtype.size > 1 or value.dtype.size == 1)
