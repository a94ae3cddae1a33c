"""Recognises a layer norm or an RMS norm over the last axis, in any of the forms that exporters write."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import Array, DType, compact
from passlens.passes.rewrite import either_order


class Norm(Struct, frozen=True):
    """A norm found in a graph: result = (x - mean) * f(squares) * weights + bias. An RMS norm has no mean."""

    x: Node
    is_centred: bool
    squares: Node  # the sum of squares of each row, after subtracting the mean if there is one
    scale_nodes: list[Node]  # the pointwise nodes that compute f from that sum, in order
    divides: bool  # whether the norm divides by f instead of multiplying
    weights: Array | None
    bias: Array | None
    members: list[Node]  # all the norm's nodes; the last is its result

    @property
    def result(self) -> Node:
        return self.members[-1]

    @property
    def width(self) -> int:
        return self.x.shape[-1]


def norm_around(graph: Graph, squares: Node) -> Norm | None:
    """Returns the norm that contains this sum of squares, unless other nodes read its intermediate values."""
    if not _is_row_sum(squares) or squares.dtype is not DType.F32:
        return None
    (square,) = squares.inputs
    if not ops.is_fn(square, Fn.MUL) or square.inputs[0] is not square.inputs[1]:
        return None
    centred, scale_nodes = square.inputs[0], []
    node = graph.sole_user(squares)
    while node and isinstance(node.op, ops.Pointwise) and _varying_operands(node) == 1:
        scale_nodes.append(node)
        node = graph.sole_user(node)
    if not (scale_nodes and node and isinstance(node.op, views.Broadcast) and (scaled := graph.sole_user(node))):
        return None
    divides = ops.is_fn(scaled, Fn.DIV) and scaled.inputs == (centred, node)
    if not (divides or (ops.is_fn(scaled, Fn.MUL) and (centred, node) in either_order(scaled))):
        return None

    centring = _centring(graph, centred) if set(graph.users[centred]) == {square, scaled} else []
    members = [*centring, square, squares, *scale_nodes, node, scaled]
    vectors = []
    for fn in (Fn.MUL, Fn.ADD):
        user = graph.sole_user(members[-1])
        vectors.append(row_vector(user, fn, members[-1]) if user else None)
        if user and vectors[-1] is not None:
            members.append(user)
    x = centred.inputs[0] if centring else centred
    return Norm(x, bool(centring), squares, scale_nodes, divides, vectors[0], vectors[1], members)


def row_vector(node: Node, fn: Fn, operand: Node) -> Array | None:
    """Returns the constant vector that the node combines with each row of `operand` by `fn`, if there is one."""
    for x, other in either_order(node) if ops.is_fn(node, fn) else ():
        value = ops.value_of(other)
        if x is operand and value is not None and set(compact(value).shape[:-1]) <= {1}:
            return np.asarray(value[(0,) * (value.ndim - 1)])
    return None


def _is_row_sum(node: Node) -> bool:
    return type(node.op) is ops.Reduce and node.op == ops.Reduce(ReduceOp.SUM, (node.rank - 1,))


def _varying_operands(node: Node) -> int:
    return sum(build.uniform_value(operand) is None for operand in node.inputs)


def _centring(graph: Graph, centred: Node) -> list[Node]:
    """Returns the nodes that compute `centred` as x minus its row's mean, or an empty list if it is not that."""
    if not ops.is_fn(centred, Fn.SUB) or centred in graph.results:
        return []
    x, means = centred.inputs
    if not isinstance(means.op, views.Broadcast) or len((mean := means.inputs[0]).inputs) != 2:
        return []
    total, factor = mean.inputs[0], build.uniform_value(mean.inputs[1])
    divides = ops.is_fn(mean, Fn.DIV) and factor == x.shape[-1]
    multiplies = ops.is_fn(mean, Fn.MUL) and factor == 1 / x.shape[-1]
    if not (divides or multiplies) or not _is_row_sum(total) or total.inputs[0] is not x:
        return []
    return [total, mean, means, centred] if all(map(graph.sole_user, (total, mean, means))) else []
