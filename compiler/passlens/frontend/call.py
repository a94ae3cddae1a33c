"""What an operator's importer sees of one ONNX node, and the table of importers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from passlens.frontend.model_file import ModelFile
from passlens.ir import ops
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.types import Array, ShapeError

_REQUIRED: Any = object()


class Refusal(Exception):
    """A valid use of an operator that Passlens does not compile. The importer adds the node's name."""


class StaticValues:
    """Computes values that shapes depend on, as soon as a shape asks for them."""

    def __init__(self) -> None:
        self._values: dict[Node, Array | None] = {}

    def get(self, root: Node) -> Array | None:
        """The node's value, or None if it depends on the model's inputs."""
        values, stack = self._values, [root]
        while stack:
            node = stack[-1]
            if missing := [operand for operand in node.inputs if operand not in values]:
                stack += missing
            elif stack.pop() not in values:
                known = [value for operand in node.inputs if (value := values[operand]) is not None]
                dynamic = isinstance(node.op, ops.Input) or len(known) < len(node.inputs)
                values[node] = None if dynamic else evaluate(node, known)
        return values[root]


@dataclass
class Call:
    node: onnx.NodeProto
    inputs: Sequence[Node | None]
    opset: int
    model: ModelFile
    static_values: StaticValues

    def __getitem__(self, position: int) -> Node:
        if (operand := self.optional(position)) is None:
            raise ShapeError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Node | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def operands(self) -> list[Node]:
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def wants(self, output: int) -> bool:
        return output < len(self.node.output) and bool(self.node.output[output])

    @cached_property
    def _attributes(self) -> dict[str, onnx.AttributeProto]:
        return {attribute.name: attribute for attribute in self.node.attribute}

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute as a Python value: strings decoded, lists as tuples, tensors as arrays."""
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ShapeError(f"the attribute '{name}' is missing")
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return self.model.array(value)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return tuple(value) if isinstance(value, list) else value

    def static(self, position: int) -> Array:
        """An input that has to be known when compiling."""
        if (value := self.static_values.get(self[position])) is None:
            raise Refusal(
                f"its input '{self.node.input[position]}' depends on the model's inputs, and shapes must be known "
                "when compiling. Export the model with that value as a constant"
            )
        return value

    def integers(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """A tuple of integers that newer opsets pass as an input and older ones as an attribute."""
        if self.optional(position) is not None or (not attribute and default is _REQUIRED):
            return tuple(int(item) for item in self.static(position).flat)
        return self.attribute(attribute, default)


Importer = Callable[[Call], Node | Sequence[Node]]
OPERATORS: dict[str, Importer] = {}


def operator(*names: str) -> Callable[[Importer], Importer]:
    """Registers a function as the importer of these operators."""

    def register(importer: Importer) -> Importer:
        OPERATORS.update(dict.fromkeys(names, importer))
        return importer

    return register
