"""Stacks 8-bit matmuls that share an input and have equal epilogues, such as Q, K and V, into one batched matmul.

    requantise(x @ A), requantise(x @ B)  ->  two slices of requantise(x @ stack(A, B))

Each matmul has its own scales and zero points. In a batch, these stay scalars for each block of the kernel.
`fuse_horizontal` merges only matmuls with no epilogue but a bias, and `pair_products` those whose results meet in
pointwise ops. See `siblings`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.quantisation import Dequantise, is_quantised
from passlens.ir.types import compact
from passlens.passes.base import Context
from passlens.passes.matmul.siblings import (
    find_siblings,
    has_plain_weights,
    past_rearrangements,
)
from passlens.passes.rebuild import Rebuilder

_LEAST_WIDTH = 64  # the fewest columns that each matrix in the batch may have

_Chain = list[Node]  # a matmul, followed by the ops of its epilogue


def stack_products(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores or not is_quantised(graph):
        return graph
    siblings = find_siblings(graph, lambda matmul: _chain(graph, matmul), key=_form)
    stacks = {chains[0][0]: chains for chains in siblings if _width(chains) >= _LEAST_WIDTH}
    if not stacks:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(stacks):
        chains = stacks[node]
        context.rewrites["stack_products"] += 1
        origin = joined_origin(each for chain in chains for each in chain)
        stack, start = new.adopt(_stacked(new.replaced[node.inputs[0]], chains), origin), 0
        for chain in chains:
            count = chain[0].shape[1] // stack.shape[2]
            own = build.transpose(build.slice_axis(stack, 0, start, count), (1, 0, 2))
            new.replace(chain[-1], build.reshape(own, chain[-1].shape))
            start += count
    return new.graph().without_dead_nodes()


def _chain(graph: Graph, matmul: Node) -> _Chain | None:
    """Returns an 8-bit matmul with its per-column epilogue, or None if stacking would cut off more of its epilogue."""
    if not (isinstance(matmul.op, ops.Dot) and matmul.op.operands.are_8_bit and has_plain_weights(matmul)):
        return None
    chain = [matmul]
    while (user := graph.sole_user(chain[-1])) and user.shape[-1:] == matmul.shape[-1:]:
        by_columns = isinstance(user.op, ops.Elementwise) and all(_is_row(x) for x in user.inputs if x is not chain[-1])
        if not (by_columns or isinstance(user.op, views.Reshape)):
            break
        chain.append(user)
    last, user = past_rearrangements(graph, chain[-1])
    goes_on = user and isinstance(user.op, ops.Elementwise) and not _dequantises_for_matmuls(graph, user)
    return None if goes_on or last in graph.results else chain


def _dequantises_for_matmuls(graph: Graph, node: Node) -> bool:
    """Returns whether the node is a DQ that only matmuls read."""
    return isinstance(node.op, Dequantise) and all(isinstance(x.op, ops.Dot) for x in graph.users[node])


def _is_row(node: Node) -> bool:
    """Returns whether the node is a constant that varies only along its last axis."""
    return (value := ops.value_of(node)) is not None and math.prod(compact(value).shape[:-1]) == 1


def _computing(chain: _Chain) -> _Chain:
    """Returns the chain without its reshapes."""
    return [node for node in chain if not isinstance(node.op, views.Reshape)]


def _form(chain: _Chain) -> Hashable:
    """Returns a key that is equal for chains with the same ops and with constants in the same places."""
    return tuple((node.op, *((x.dtype, ops.value_of(x) is None) for x in node.inputs)) for node in _computing(chain))


def _width(chains: Sequence[_Chain]) -> int:
    """Returns the number of columns of each matrix in the batch. A wider matmul takes several matrices."""
    return math.gcd(*(chain[0].shape[1] for chain in chains))


def _stacked(x: Node, chains: Sequence[_Chain]) -> Node:
    """Builds the batched matmul of x and its epilogue."""
    matmuls, *steps = zip(*map(_computing, chains), strict=True)
    weights = np.concatenate([np.asarray(ops.value_of(matmul.inputs[1])) for matmul in matmuls], 1)
    weights = weights.reshape(len(weights), -1, _width(chains)).swapaxes(0, 1)
    result = Node(matmuls[0].op, [build.broadcast(x, (len(weights), *x.shape)), build.constant(weights)])
    for step in steps:
        operands = zip(*(node.inputs for node in step), strict=True)
        result = Node(step[0].op, [_stacked_rows(each, result) if _is_row(each[0]) else result for each in operands])
    return result


def _stacked_rows(rows: Sequence[Node], like: Node) -> Node:
    """Stacks per-column constants to the shape of `like`, as a broadcast along any axis where they are equal."""
    values = [np.broadcast_to(compact(np.asarray(ops.value_of(row))).reshape(-1), row.shape[-1:]) for row in rows]
    stacked = np.concatenate(values).reshape(like.shape[0], 1, like.shape[2])
    for axis in (2, 0):
        if (stacked == (first := stacked.take([0], axis))).all():
            stacked = first
    return build.constant(np.broadcast_to(stacked, like.shape))
