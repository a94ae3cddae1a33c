"""Runs a program one kernel at a time, so that the tensors between kernels can be read and replaced."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import Node
from passlens.ir.slices import SliceType, elements_in, span
from passlens.ir.types import Array, DType, TensorType
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.linking.weights import as_stored
from passlens.runtime.device import POISON
from passlens.runtime.loader import LoadedProgram


class Stepper:
    """One run of a program, kernel by kernel.

    Kernels share memory. They must run in order, and a result must be read before its last consumer has run.
    """

    def __init__(self, loaded: LoadedProgram, inputs: Mapping[str, Array]) -> None:
        linked = loaded.linked
        assert isinstance(linked, LinkedProgramWithGraph)
        self.graph = linked.graph
        self.calls = {node: [loaded.calls[at] for at in numbers] for node, numbers in linked.step_numbers.items()}
        self._arena, self._offsets, self._device = loaded.arena, linked.offsets, loaded.device
        self._device.fill(loaded.arena, POISON, linked.arena_bytes)
        for name, node in self.graph.inputs.items():
            value = inputs[name]  # in a padded program, it may fill only the start of its buffer
            self.write(node, value if value.size == node.type.size else np.resize(value, node.shape))

    def run(self, kernel: Node) -> None:
        with contextlib.closing(self._device.record(self.calls[kernel])) as replay:
            replay.run()

    def read(self, node: Node) -> Array:
        """Returns the tensor with its axes in logical order. A constant has its value from before it was stored."""
        if (value := ops.value_of(node)) is not None:
            return value
        if isinstance(node.op, ops.Constant):  # the weights of merged matmuls
            return as_stored(node.op.value, TensorType(DType.of(node.op.value.dtype), node.shape))
        return elements_in(self._memory(node), node.type)

    def by_numpy(self, kernel: Node, operands: Sequence[Array]) -> dict[Node, Array]:
        """Returns NumPy's evaluation of a kernel's IR on these operands, for each of its results."""
        assert isinstance(kernel.op, ops.Fused)
        inputs = kernel.op.body.inputs
        arguments = {name: x.astype(node.dtype.numpy) for (name, node), x in zip(inputs.items(), operands, strict=True)}
        return dict(zip(self.graph.users[kernel], evaluate_graph(kernel.op.body, arguments).values(), strict=True))

    def write(self, node: Node, value: Array) -> None:
        if isinstance(node.type, SliceType):
            memory, row_major = self._memory(node), TensorType(node.dtype, node.shape)
            elements_in(memory, node.type)[...] = as_stored(value.reshape(node.shape), row_major)
            self._device.upload(self._address(node), memory)
        elif value.size:
            self._device.upload(self._address(node), as_stored(value.reshape(node.shape), node.type))

    def _memory(self, node: Node) -> Array:
        memory = np.empty(span(node.type), node.dtype.numpy)
        if memory.size:
            self._device.download(self._address(node), memory)
        return memory

    def _address(self, node: Node) -> int:
        return self._arena + self._offsets[node]
