"""Merges convolutions that share an input, as the branches of an Inception block do (horizontal fusion).

    relu(conv(x, A) + a), relu(conv(x, B) + b)  ->  two slices of relu(conv(x, concat(A, B)) + concat(a, b))

That saves launches, and reads the input once. The readers must be convolutions or pools, which read a slice in place.
Any other reader could have been the epilogue of a convolution that stayed apart, or had it store in place.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.conv.matching import is_per_channel
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import either_order

_FILTER_MULTIPLE = 16  # each slice then fills whole sectors of the cache
_ACTIVATION_OPS = 8


class _Branch(Struct, frozen=True):
    """A convolution with its bias. `nodes` are the biased sums, and then the steps of any activation function."""

    conv: Node
    bias: Array
    nodes: list[Node]

    @property
    def activation(self) -> tuple[Hashable, ...]:
        """A key that is equal for equal activation functions, and empty for none."""
        numbers = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        return tuple((x.op, *(numbers.get(y) or build.uniform_value(y) for y in x.inputs)) for x in self.nodes[1:])

    def activated(self, sums: Node) -> Node:
        """Builds the activation function of other sums."""
        copies = {self.nodes[0]: sums}
        for node in self.nodes[1:]:
            operands = (
                copies.get(x) or build.full(sums.shape, np.asarray(ops.value_of(x)).flat[0], x.dtype)
                for x in node.inputs
            )
            copies[node] = Node(node.op, list(operands))
        return copies[self.nodes[-1]]


def merge_convolutions(graph: Graph, context: Context) -> Graph:
    groups = {group[0].conv: group for group in _groups(graph)} if context.traits.has_tensor_cores else {}
    if not groups:
        return graph
    new = Rebuilder(graph)
    for node in new.walk(groups):
        group = groups[node]
        context.rewrites["merge_filters"] += 1
        origin = joined_origin(part for branch in group for part in (branch.conv, *branch.nodes))
        merged, start = new.adopt(_merged(new.replaced[node.inputs[0]], group), origin), 0
        for branch in group:
            new.replace(branch.nodes[-1], build.slice_axis(merged, 1, start, len(branch.bias)), origin)
            start += len(branch.bias)
    return new.graph().without_dead_nodes()


def _groups(graph: Graph) -> list[list[_Branch]]:
    """Returns the groups of two or more branches that have one activation function, or none, in graph order."""
    siblings: dict[Hashable, list[_Branch]] = {}
    for node in graph.nodes if ops.Conv in graph.kinds else ():
        if branch := _branch(graph, node):
            siblings.setdefault((node.inputs[0], node.op, node.inputs[1].shape[2:]), []).append(branch)
    groups = []
    for branches in siblings.values():
        activation = next((branch.activation for branch in branches if branch.activation), ())
        groups.append([branch for branch in branches if branch.activation in (activation, ())])
    return [group for group in groups if len(group) > 1]


def _branch(graph: Graph, conv: Node) -> _Branch | None:
    if type(conv.op) is not ops.Conv or conv.op.groups > 1 or conv.shape[1] % _FILTER_MULTIPLE:
        return None
    if ops.value_of(conv.inputs[1]) is None or conv.op.operands.are_8_bit:
        return None
    nodes, bias = [conv], np.zeros(conv.shape[1], conv.dtype.numpy)
    if (user := graph.sole_user(conv)) and ops.is_fn(user, Fn.ADD):
        for x, shift in either_order(user):
            if x is conv and is_per_channel(shift):
                nodes, bias = [user], bias + compact(np.asarray(ops.value_of(shift))).reshape(-1)
    while len(nodes) <= _ACTIVATION_OPS and (step := _next_step(graph, nodes)):
        nodes.append(step)
    *inner, result = nodes
    is_closed = all(set(graph.users[node]) <= set(nodes) and node not in graph.results for node in inner)
    return (
        _Branch(conv, bias, nodes)
        if is_closed and result.dtype is conv.dtype and _is_read_in_place(graph, result)
        else None
    )


def _next_step(graph: Graph, nodes: Sequence[Node]) -> Node | None:
    """Returns a further pointwise op that reads only these nodes and plain numbers."""
    for user in (user for node in nodes for user in graph.users[node] if user not in nodes):
        others = (x for x in user.inputs if x not in nodes)
        if isinstance(user.op, ops.Pointwise) and all(build.uniform_value(x) is not None for x in others):
            return user
    return None


def _is_read_in_place(graph: Graph, node: Node) -> bool:
    """Returns whether only convolutions and pools read the node. A pool of a half type starts with a cast."""
    return node not in graph.results and all(
        isinstance(user.op, views.Window)
        or (isinstance(user.op, ops.Conv) and user.inputs[1] is not node)
        or (isinstance(user.op, views.Pad | ops.Cast) and _is_read_in_place(graph, user))
        for user in graph.users[node]
    )


def _merged(x: Node, group: Sequence[_Branch]) -> Node:
    filters = np.concatenate([np.asarray(ops.value_of(branch.conv.inputs[1])) for branch in group])

    def per_channel(parts: Sequence[Array]) -> Node:
        return build.constant(np.concatenate(parts).reshape(1, -1, *[1] * (x.rank - 2)))

    sums = build.add(Node(group[0].conv.op, [x, build.constant(filters)]), per_channel([each.bias for each in group]))
    activated = max(group, key=lambda branch: len(branch.nodes)).activated(sums)
    if len({branch.activation for branch in group}) == 1:
        return activated
    is_activated = per_channel([np.full(len(branch.bias), bool(branch.activation)) for branch in group])
    return build.where(is_activated, activated, sums)
