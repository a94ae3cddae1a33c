"""Nodes and graphs. Both are immutable: a pass makes a new graph, so a snapshot costs nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import ClassVar

from msgspec import Struct

from passlens.ir.types import DType, Shape, ShapeError, TensorType

_type_of = attrgetter("type")


class Op(Struct, frozen=True):
    """An operation with its attributes. Equal ops on equal operands give equal results.

    An op's name and its fields' names appear in the IR's text, from which problem ids are hashed. To rename a field in
    the code and keep its text, declare it with `field(name=...)`.
    """

    mnemonic: ClassVar[str]

    @property
    def name(self) -> str:
        """The op's name in the IR's text. An op whose name depends on its attributes overrides this."""
        return self.mnemonic

    def infer(self, *operands: TensorType) -> TensorType:
        """Returns the result's type. Raises ShapeError if the operands do not fit the op."""
        raise NotImplementedError


class Node:
    """One op applied to other nodes. A node also stands for its result."""

    __slots__ = ("dtype", "inputs", "op", "origin", "shape", "type")

    def __init__(self, op: Op, inputs: Sequence[Node] = (), origin: tuple[str, ...] | None = None) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.type: TensorType = op.infer(*map(_type_of, self.inputs))
        self.shape: Shape = self.type.shape
        self.dtype: DType = self.type.dtype
        self.origin = origin  # the ONNX nodes that it came from; set when a graph adopts the node

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """Returns a node with the same op and origin on these operands, or this node if they are the same."""
        inputs = tuple(inputs)
        if inputs == self.inputs:
            return self
        if list(map(_type_of, inputs)) != list(map(_type_of, self.inputs)):
            return Node(self.op, inputs, self.origin)
        # One rewrite gives all later nodes new operands of the same types. Inferring their types again would be slow.
        node = Node.__new__(Node)
        node.op, node.inputs, node.type, node.origin = self.op, inputs, self.type, self.origin
        node.shape, node.dtype = self.shape, self.dtype
        return node

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


class Graph(Struct, frozen=True, eq=False, dict=True):
    """A list of nodes in execution order, with named inputs and outputs."""

    nodes: tuple[Node, ...]
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """The distinct readers of each node, in graph order."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs) if len(node.inputs) > 1 else node.inputs:
                users[operand].append(node)
        return users

    @cached_property
    def positions(self) -> Mapping[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def results(self) -> frozenset[Node]:
        return frozenset(self.outputs.values())

    @cached_property
    def kinds(self) -> frozenset[type[Op]]:
        """The classes of the ops in the graph."""
        return frozenset(map(type, map(attrgetter("op"), self.nodes)))

    def sole_user(self, node: Node) -> Node | None:
        """Returns the node's only reader, or None if it has several or none, or is an output of the graph."""
        users = self.users[node]
        return users[0] if len(users) == 1 and node not in self.results else None

    def without_dead_nodes(self) -> Graph:
        live = {*self.results, *self.inputs.values()}
        for node in reversed(self.nodes):
            if node in live:
                live.update(node.inputs)
        if len(live) == len(self.nodes):
            return self
        return Graph(tuple(node for node in self.nodes if node in live), self.inputs, self.outputs)

    def validate(self) -> None:
        seen: set[Node] = set()
        for node in self.nodes:
            if node in seen or not seen.issuperset(node.inputs):
                raise ShapeError(f"{node} is listed twice, or before one of its operands")
            seen.add(node)
        if not seen.issuperset([*self.results, *self.inputs.values()]):
            raise ShapeError("an input or an output is not in the graph")


class GraphBuilder:
    """A graph under construction, which keeps nodes in the order in which they are added."""

    def __init__(self) -> None:
        self._nodes: dict[Node, None] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def adopt(self, root: Node, origin: tuple[str, ...] = ()) -> Node:
        """Adds a node after those of its operands that are new. Nodes that have no origin get this one."""
        known = self._nodes
        if all(map(known.__contains__, root.inputs)):  # as with most nodes that a pass copies
            if root.origin is None:
                root.origin = origin
            known[root] = None
            return root
        stack = [root]
        while stack:
            node = stack[-1]
            missing = [operand for operand in node.inputs if operand not in known]
            if missing:
                stack += reversed(missing)
                continue
            if node.origin is None:
                node.origin = origin
            known[stack.pop()] = None
        return root

    def finish(self, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> Graph:
        for node in (*inputs.values(), *outputs.values()):
            self.adopt(node)
        return Graph(tuple(self._nodes), dict(inputs), dict(outputs))


def joined_origin(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Returns the names of all ONNX nodes that these nodes came from, without repeats."""
    return tuple(dict.fromkeys(name for node in nodes for name in node.origin or ()))
