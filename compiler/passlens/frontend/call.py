"""The view of one ONNX node that an operator's importer gets, and the registry of importers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import onnx
from msgspec import Struct

from passlens.frontend.model_file import ModelFile
from passlens.frontend.statics import NotStatic, Refusal, StaticValues
from passlens.ir import ops, symbolic
from passlens.ir.graph import Node, Op
from passlens.ir.types import Array, DType, ShapeError, TensorType

__all__ = ["OPERATORS", "Call", "Refusal", "TensorList", "operator"]

_REQUIRED: Any = object()
_DECOMPOSITION_OPSET = 23  # operators of other domains are decomposed into standard operators of this opset


class TensorList(Op, frozen=True):
    """An ONNX sequence, whose items are the op's operands. It exists only during the import."""

    mnemonic = "tensorlist"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.BOOL, (0,))


class Scope(Protocol):
    """The graph that contains a node, as control-flow operators need it."""

    def inline(self, graph: onnx.GraphProto, arguments: Sequence[Node]) -> list[Node]:
        """Imports a subgraph and returns its outputs. The subgraph may read the values of the enclosing graphs."""

    def reserve(self, nodes: int) -> None:
        """Raises LimitError now if this many more nodes would exceed the limit on a model's size."""


class Call(Struct, dict=True):
    """One ONNX node with its imported inputs. `call[i]` is input i, which must be present."""

    node: onnx.NodeProto
    inputs: Sequence[Node | None]
    opset: int
    model: ModelFile
    static_values: StaticValues
    scope: Scope

    def __getitem__(self, position: int) -> Node:
        if (operand := self.optional(position)) is None:
            raise ShapeError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Node | None:
        """Returns the input at this position, or None if the node omits it."""
        operand = self.inputs[position] if position < len(self.inputs) else None
        if operand and isinstance(operand.op, TensorList):
            raise ShapeError(f"input {position} is a sequence, not a tensor")
        return operand

    @property
    def operands(self) -> list[Node]:
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def wants(self, output: int) -> bool:
        """Returns whether the node names this optional output."""
        return output < len(self.node.output) and bool(self.node.output[output])

    @cached_property
    def _attributes(self) -> dict[str, onnx.AttributeProto]:
        return {attribute.name: attribute for attribute in self.node.attribute}

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """Returns an attribute as a Python value, with strings decoded, lists as tuples and tensors as arrays."""
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ShapeError(f"the attribute '{name}' is missing")
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return self.model.array(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self.model.dense(value)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, list):
            return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
        return value

    def static(self, position: int) -> Array:
        """Returns the value of an input that must be known at compile time."""
        return self.known(self[position], f"its input '{self.node.input[position]}'")

    def known(self, node: Node, what: str) -> Array:
        """Returns a node's compile-time value. If it depends on input data, raises NotStatic, which names `what`."""
        if (value := self.static_values.get(node)) is None:
            if (sizes := self.static_values.sizes(node)) is not None:
                symbolic.refuse_varying(sizes, node.dtype is DType.BOOL)
            sources = self.static_values.sources(node)
            is_input = isinstance(node.op, ops.Input)
            cause = "is data" if is_input else f"depends on the data in {', '.join(map(repr, sorted(sources)))}"
            raise NotStatic(
                f"{what} {cause}, and shapes, branches and trip counts must be known at compile time. "
                "Export the model with that value as a constant",
                sources,
                node,
            )
        return value

    def integers(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """Returns a tuple of integers that newer opsets pass as an input and older ones as an attribute."""
        if self.optional(position) is not None or (not attribute and default is _REQUIRED):
            if self[position].dtype.is_signed_integer and (sizes := self.static_values.sizes(self[position])):
                return tuple(sizes)
            return tuple(int(item) for item in self.static(position).flat)
        return self.attribute(attribute, default)

    def standard(self, op_type: str, *inputs: Node | None, **attributes: Any) -> list[Node]:
        """Imports a standard operator on these inputs, and returns its results.

        The operator gets this node's attributes, overridden by the given ones.
        """
        node = onnx.helper.make_node(op_type, [""] * len(inputs), self.node.output, self.node.name, **attributes)
        node.attribute.extend(own for own in self.node.attribute if own.name not in attributes)
        results = OPERATORS[op_type](
            Call(node, inputs, _DECOMPOSITION_OPSET, self.model, self.static_values, self.scope)
        )
        return [results] if isinstance(results, Node) else [result for result in results if result]

    def refuse_attributes(self, **supported: Any) -> None:
        """Refuses the node if one of these attributes differs from the value given here."""
        for name, expected in supported.items():
            if (value := self.attribute(name, expected)) != expected:
                raise Refusal(f"its attribute {name} is {value!r}. Export the model with {name}={expected!r}")

    def refuse_inputs(self, **positions: int) -> None:
        """Refuses the node if it has one of these optional inputs."""
        for name, position in positions.items():
            if self.optional(position):
                raise Refusal(f"it has the optional input {name}. Export the model without that")


Importer = Callable[[Call], Node | Sequence[Node | None]]
OPERATORS: dict[str, Importer] = {}


AnImporter = TypeVar("AnImporter", bound=Importer)


def operator(*names: str) -> Callable[[AnImporter], AnImporter]:
    """Registers a function as the importer of these operators."""

    def register(importer: AnImporter) -> AnImporter:
        OPERATORS.update(dict.fromkeys(names, importer))
        return importer

    return register
