"""Finds sibling matmuls: those that multiply the same activations, each by its own constant weights.

Three passes merge siblings into one kernel. They run in this order, and differ in what follows the matmuls:

- `stack_products` takes 8-bit matmuls with equal epilogues. It stacks them into one batched matmul.
- `pair_products` takes matmuls whose results meet in pointwise ops, such as gate and up. It interleaves their weights,
  so that one epilogue combines the results (a gated GEMM).
- `fuse_horizontal` takes matmuls whose results go separate ways, such as Q, K and V. It concatenates their weights,
  and slices the result.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeVar

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import is_quantised_weight

Match = TypeVar("Match")

MAX_PIECES = 4  # the most matmuls in one gated GEMM
_SEARCHED_NODES = 24  # how many nodes after a result are searched for a place where it meets another


def find_siblings(
    graph: Graph,
    match: Callable[[Node], Match | None],
    key: Callable[[Match], Hashable] = lambda _: None,
    batched: bool = False,
) -> list[list[Match]]:
    """Returns the groups of two or more sibling matmuls, in graph order.

    `match` describes a 2D or a batched matmul for the pass, or returns None to leave it out. Siblings must have equal
    ops, and their matches must have equal keys.
    """
    groups: dict[Hashable, list[Match]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Dot) and (node.rank > 2) is batched and (found := match(node)) is not None:
            groups.setdefault((node.inputs[0], node.op, key(found)), []).append(found)
    return [group for group in groups.values() if len(group) > 1]


def has_plain_weights(node: Node) -> bool:
    """Returns whether the node is a 2D matmul whose second operand is one constant array."""
    return isinstance(node.op, ops.Dot) and node.rank == 2 and ops.value_of(node.inputs[1]) is not None


def has_weights(matmul: Node) -> bool:
    """Returns whether a matmul's second operand is known at compile time, as a constant or as quantised weights."""
    return isinstance(matmul.inputs[1].op, ops.Constant) or is_quantised_weight(matmul.inputs[1])


def past_rearrangements(graph: Graph, node: Node) -> tuple[Node, Node | None]:
    """Follows a result through reshapes and transposes. Returns the last of them, and its only reader if it has one."""
    while (user := graph.sole_user(node)) and isinstance(user.op, views.Rearrangement):
        node = user
    return node, user


def groups_that_meet(graph: Graph, results: list[Node]) -> list[list[Node]]:
    """Returns the groups of two to MAX_PIECES of these nodes that are combined by later pointwise ops."""
    groups: list[tuple[list[Node], set[Node]]] = []
    for result in results:
        reached = _pointwise_readers(graph, result)
        for members, shared in groups:
            if len(members) < MAX_PIECES and not shared.isdisjoint(reached):
                members.append(result)
                shared |= reached
                break
        else:
            groups.append(([result], reached))
    return [members for members, _ in groups if len(members) > 1]


def _pointwise_readers(graph: Graph, start: Node) -> set[Node]:
    """Returns the node and the nearest nodes that it reaches through pointwise ops and reshapes."""
    found = [start]
    for node in found:
        if len(found) >= _SEARCHED_NODES:
            break
        found += [x for x in graph.users[node] if isinstance(x.op, ops.Elementwise | views.Reshape) and x not in found]
    return set(found)
