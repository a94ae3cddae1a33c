"""Evaluates compile-time values, such as shapes, on demand, and defines the errors with which a node is refused."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from passlens.errors import DynamicShapeError, LimitError, UnsupportedError
from passlens.frontend.limits import MAX_FOLDED_ELEMENTS
from passlens.ir import ops
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.symbolic import SizeError
from passlens.ir.types import Array


class Refusal(Exception):
    """An importer's signal that Passlens does not compile this valid use of an operator.

    The message is a cause and then a remedy, as two sentences. Users see the cause as the reason why the node runs on
    the host.
    """

    def at(self, where: str) -> UnsupportedError:
        """Returns the error for the user, which starts with `where`, the node's description."""
        return UnsupportedError(f"{where} is unsupported: {self}.")


class OverLimit(Refusal):
    """A refusal because the node exceeds one of the limits on a model's size."""

    def at(self, where: str) -> UnsupportedError:
        return LimitError(*super().at(where).args)


class DependsOnData(DynamicShapeError):
    """The error for a node that needs `value` at compile time, although `value` depends on input data."""

    def __init__(self, message: str, inputs: frozenset[str], value: Node) -> None:
        super().__init__(message, inputs)
        self.value = value


class NotStatic(Refusal):
    """A refusal because a value that is needed at compile time depends on input data."""

    def __init__(self, message: str, inputs: frozenset[str], value: Node) -> None:
        super().__init__(message)
        self._inputs, self._value = inputs, value

    def at(self, where: str) -> UnsupportedError:
        return DependsOnData(str(super().at(where)), self._inputs, self._value)


class Misfit(SizeError):
    """The error for a node whose operands do not fit it at every size, in an import for a range."""


def check_foldable(elements: int) -> None:
    """Raises OverLimit if a constant of this many elements is too large to compute at compile time."""
    if elements > MAX_FOLDED_ELEMENTS:
        raise OverLimit(
            f"it needs a constant of {elements:,} elements computed at compile time, and the limit is "
            f"{MAX_FOLDED_ELEMENTS:,}. Store that tensor as an initializer, or use smaller dimensions"
        )


class StaticValues:
    """Evaluates IR nodes that depend on no input data, and caches the results."""

    is_for_a_range = False

    def __init__(self) -> None:
        self._sources: dict[Node, frozenset[str]] = {}
        self._values: dict[Node, Array] = {}

    def sources(self, root: Node) -> frozenset[str]:
        """Returns the names of the model inputs that the node depends on."""
        for node in unvisited(root, self._sources):
            own = frozenset([node.op.label] if isinstance(node.op, ops.Input) else ())
            self._sources[node] = own.union(*(self._sources[operand] for operand in node.inputs))
        return self._sources[root]

    def get(self, root: Node) -> Array | None:
        """Returns the node's value, or None if it depends on the model's inputs."""
        if (value := ops.value_of(root)) is not None:
            check_foldable(root.type.size)
            return value
        if self.sources(root):
            return None
        for node in unvisited(root, self._values):
            check_foldable(node.type.size)
            self._values[node] = evaluate(node, [self._values[operand] for operand in node.inputs])
        return self._values[root]

    def sizes(self, root: Node) -> Sequence[Any] | None:
        """Returns None. An import for a range overrides it, to evaluate nodes that depend only on varying sizes."""
        return None


def unvisited(
    root: Node, done: Container[Node], operands: Callable[[Node], Sequence[Node]] = lambda node: node.inputs
) -> list[Node]:
    """Returns `root` and its ancestors that are not in `done`, in topological order."""
    order: dict[Node, None] = {}
    stack = [] if root in done else [root]
    while stack:
        if missing := [operand for operand in operands(stack[-1]) if operand not in done and operand not in order]:
            stack += missing
        else:
            order[stack.pop()] = None
    return list(order)
