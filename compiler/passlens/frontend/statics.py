"""Computes the values that shapes depend on, as soon as a shape asks for them."""

from __future__ import annotations

from passlens.errors import DynamicShapeError, LimitError, UnsupportedError
from passlens.frontend.limits import MAX_FOLDED_ELEMENTS
from passlens.ir import ops
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.types import Array


class Refusal(Exception):
    """A valid use of an operator that Passlens does not compile."""

    def at(self, where: str) -> UnsupportedError:
        """The error for the user, with the node's name."""
        return UnsupportedError(f"{where} is unsupported: {self}.")


class OverLimit(Refusal):
    def at(self, where: str) -> UnsupportedError:
        return LimitError(*super().at(where).args)


class DependsOnData(DynamicShapeError):
    """`value` is what would have to be known."""

    def __init__(self, message: str, inputs: frozenset[str], value: Node) -> None:
        super().__init__(message, inputs)
        self.value = value


class NotStatic(Refusal):
    def __init__(self, message: str, inputs: frozenset[str], value: Node) -> None:
        super().__init__(message)
        self._inputs, self._value = inputs, value

    def at(self, where: str) -> UnsupportedError:
        return DependsOnData(str(super().at(where)), self._inputs, self._value)


def check_foldable(elements: int) -> None:
    if elements > MAX_FOLDED_ELEMENTS:
        raise OverLimit(
            f"it needs a constant of {elements:,} elements computed when compiling, and the limit is "
            f"{MAX_FOLDED_ELEMENTS:,}. Store that tensor as an initializer, or use smaller dimensions"
        )


class StaticValues:
    def __init__(self) -> None:
        self._sources: dict[Node, frozenset[str]] = {}
        self._values: dict[Node, Array] = {}

    def sources(self, root: Node) -> frozenset[str]:
        """The model's inputs that the node depends on."""
        for node in _unvisited(root, self._sources):
            own = frozenset([node.op.label] if isinstance(node.op, ops.Input) else ())
            self._sources[node] = own.union(*(self._sources[operand] for operand in node.inputs))
        return self._sources[root]

    def get(self, root: Node) -> Array | None:
        """The node's value, or None if it depends on the model's inputs."""
        if (value := ops.value_of(root)) is not None:
            check_foldable(root.type.size)
            return value
        if self.sources(root):
            return None
        for node in _unvisited(root, self._values):
            check_foldable(node.type.size)
            self._values[node] = evaluate(node, [self._values[operand] for operand in node.inputs])
        return self._values[root]


def _unvisited(root: Node, done: dict[Node, Array] | dict[Node, frozenset[str]]) -> list[Node]:
    """The nodes up to `root` that are not done, operands first."""
    order: dict[Node, None] = {}
    stack = [] if root in done else [root]
    while stack:
        if missing := [operand for operand in stack[-1].inputs if operand not in done and operand not in order]:
            stack += missing
        else:
            order[stack.pop()] = None
    return list(order)
