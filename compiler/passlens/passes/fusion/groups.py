"""Helpers for the fusion passes, which grow a group of nodes from an anchor and turn groups into fused ops."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Container, Sequence

from msgspec import Struct

from passlens.ir import build, instructions, ops, views
from passlens.ir.graph import Graph, GraphBuilder, Node, joined_origin
from passlens.ir.index import Position
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Anchor
from passlens.ir.placement import Domain, place
from passlens.ir.quantisation import Quantise, dequantises_bytes
from passlens.ir.split_sum import SplitSum
from passlens.ir.types import TensorType, compact
from passlens.passes.analysis.fused_ops import operands_of
from passlens.passes.rebuild import Rebuilder

# This limits a kernel's argument list and its build time.
MAX_GROUP_NODES = 96
# This limit is per element. With more, even a kernel's smallest tile would have too much code.
MAX_GROUP_INSTRUCTIONS = 400
# Reshapes with transposes between them multiply the size of an index expression. A kernel ends at this many terms.
_MAX_INDEX_ATOMS = 100
MAX_VIEWS = 16


class Group(Struct):
    """The nodes that become one kernel.

    The kernel takes the place of `last` in the graph's order, so all outside readers of `outputs` must come after it.
    """

    anchor: Anchor
    members: set[Node]
    outputs: list[Node]
    last: Node

    @staticmethod
    def of_kernel(graph: Graph, kernel: Node) -> Group:
        """Returns a group of one fused op, to which nodes that it reads can be added."""
        assert isinstance(kernel.op, ops.Fused)
        results = graph.users[kernel]
        return Group(kernel.op.anchor, {kernel, *results}, results, results[-1])


def grow(
    graph: Graph, anchor: Anchor, roots: Sequence[Node], position: Position, domain: Domain, taken: Container[Node]
) -> Group:
    """Returns a group of `roots` and the later nodes that a kernel can compute from each element as it produces it.

    Readers join in graph order, up to the first that cannot. So no outside node lies on a path between two members.
    """
    placed = dict.fromkeys(roots, position)
    waiting = sorted(graph.positions[user] for root in roots for user in graph.users[root])
    unread = {root: len(graph.users[root]) for root in roots}
    length, work = len(roots), 0
    while waiting and len(placed) < MAX_GROUP_NODES:
        node = graph.nodes[heapq.heappop(waiting)]
        if node in placed:
            continue
        work += instructions.of_node(node) + (instructions.ACCESS if node in graph.results else 0)
        if work > MAX_GROUP_INSTRUCTIONS:
            break
        if node in taken or any(isinstance(operand.op, SplitSum) and operand in placed for operand in node.inputs):
            break
        if isinstance(node.op, Bounded) and node.op.axis not in domain.reduced:
            break  # its reader applies it, so that this kernel need not write the padding
        if isinstance(node.op, SplitSum) and _may_accumulate(anchor, placed[node.inputs[0]], domain):
            placed[node] = ()  # it is small, so it does not count as a second output
        elif not isinstance(node.op, SplitSum) and (element := place(node, placed, domain)) is not None:
            if sum(1 for index in element for _ in index.atoms()) > _MAX_INDEX_ATOMS:
                break
            placed[node], unread[node] = element, len(graph.users[node])
        else:
            break
        for operand in unread.keys() & node.inputs:
            unread[operand] -= 1
        for user in graph.users[node]:
            heapq.heappush(waiting, graph.positions[user])
        # End where only one tensor leaves the group. A second would cost the memory traffic that fusion should save.
        # Several roots may have half as many outputs: an LSTM's four gates give its two states.
        # One more output may be quantised, or be a matmul operand, since its reader could not compute that itself.
        leaving = [member for member, count in unread.items() if count]
        has_one_more = any(isinstance(x.op, Quantise) for x in leaving) or _is_matmul_operand(graph, node)
        allowed = max(len(roots) // 2, 1) + (1 if has_one_more else 0)
        if len(leaving) <= allowed and not any(map(dequantises_bytes, leaving)) and _may_end(graph, node, anchor):
            length = len(placed)
    members = list(placed)[:length]
    inside = set(members)
    outputs = [node for node in members if node in graph.results or not inside.issuperset(graph.users[node])]
    return Group(anchor, inside, outputs, members[-1])


def _is_matmul_operand(graph: Graph, node: Node) -> bool:
    """Returns whether the node is pointwise, and only matmuls and convolutions read it, through a few views."""
    if not isinstance(node.op, ops.Elementwise):
        return False
    seen = [node]
    for each in seen:
        others = [user for user in graph.users[each] if not isinstance(user.op, ops.Contraction)]
        if each in graph.results or len(seen) > MAX_VIEWS or not all(isinstance(x.op, views.View) for x in others):
            return False
        seen += others
    return True


def _may_accumulate(anchor: Anchor, position: Position, domain: Domain) -> bool:
    """Returns whether a kernel can take a split sum, which it adds to memory atomically.

    A matmul adds once per tile, and a reduction once per row. Any other kernel would add once per element.
    """
    return anchor is Anchor.MATMUL or (anchor is Anchor.REDUCE and position == domain.row)


def _may_end(graph: Graph, node: Node, anchor: Anchor) -> bool:
    """Returns whether a group may end at this node.

    Views cost their readers nothing, so a view is stored only where that gives a better layout.
    """
    if not isinstance(node.op, views.View) or node in graph.results or anchor is Anchor.ATTENTION:
        return True
    drops_unit_axes = node.rank < node.inputs[0].rank and _long_axes(node) == _long_axes(node.inputs[0])
    return anchor is Anchor.REDUCE and isinstance(node.op, views.Reshape) and drops_unit_axes


def _long_axes(node: Node) -> list[int]:
    return [size for size in node.shape if size != 1]


def outline(graph: Graph, groups: Collection[Group]) -> Graph:
    """Returns the graph with each group replaced by a fused op. A view may be a member of several groups."""
    if not groups:
        return graph
    ending_at = {group.last: group for group in groups}
    absorbed = {node for group in groups for node in group.members}
    new = Rebuilder(graph)
    for node in graph.nodes:
        if group := ending_at.get(node):
            body = _Body(group)
            op = ops.Fused(group.anchor, body.graph, tuple(output.type for output in group.outputs))
            operands = [new.replaced.get(operand, operand) for operand in body.operands]
            fused = new.adopt(Node(op, operands, joined_origin(body.graph.nodes)))
            for index, output in enumerate(group.outputs):
                new.replace(output, Node(ops.Get(index, output.type), [fused]))
        elif node not in absorbed:
            new.copy(node)
    return new.graph().without_dead_nodes()


class _Body:
    """The body of a fused op: a copy of a group's members that reads parameters.

    The order of its nodes depends only on the group's structure, so equal groups print the same text.
    """

    def __init__(self, group: Group) -> None:
        self.operands: list[Node] = []
        self._members = group.members
        self._parameters: dict[str, Node] = {}
        self._copies: dict[Node, Node] = {}
        outputs = {f"out{number}": self._copy(node) for number, node in enumerate(group.outputs)}
        self.graph = GraphBuilder().finish(self._parameters, outputs)

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._make(node)
        return self._copies[node]

    def _make(self, node: Node) -> Node:
        if (value := ops.value_of(node)) is not None:
            if (dense := compact(value)).size == 1:
                return Node(node.op, origin=())
            return build.broadcast(self._parameter(build.constant(dense)), node.shape)
        if node not in self._members:
            return self._parameter(node)
        if isinstance(node.op, ops.Get):
            return self._inline(node.inputs[0])[node.op.index]
        return node.with_inputs(map(self._copy, node.inputs))

    def _inline(self, fused: Node) -> list[Node]:
        assert isinstance(fused.op, ops.Fused)
        body = fused.op.body
        for parameter, operand in operands_of(fused).items():
            self._copies[parameter] = self._copy(operand)
        self._members = self._members | set(body.nodes)
        return [self._copy(output) for output in body.outputs.values()]

    def _parameter(self, operand: Node) -> Node:
        name = f"in{len(self.operands)}"
        self.operands.append(operand)
        self._parameters[name] = Node(ops.Input(name, TensorType(operand.dtype, operand.shape)))
        return self._parameters[name]
