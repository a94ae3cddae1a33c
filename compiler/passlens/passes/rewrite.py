"""Applies named local rules to a graph, in one sweep whose cost is linear in its size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from passlens.ir.graph import Graph, GraphBuilder, Node, Op
from passlens.ir.types import ShapeError
from passlens.passes.base import Context

OpT = TypeVar("OpT", bound=Op)
_Apply = Callable[[Node, OpT, "Rewriter"], Node | None]


class Rule(Struct, frozen=True):
    """Is shown each node whose op it matches, with that op. Gives a node that computes the same, or None."""

    matches: type[Op]
    apply: _Apply[Any]


def rule(matches: type[OpT]) -> Callable[[_Apply[OpT]], Rule]:
    return lambda apply: Rule(matches, apply)


class Rewriter:
    def __init__(self, rules: Sequence[Rule], context: Context) -> None:
        self.context = context
        self._rules_for = functools.cache(lambda kind: [each for each in rules if issubclass(kind, each.matches)])
        self._builder = GraphBuilder()
        self._uses: dict[Node, int] = {}

    def used_once(self, node: Node) -> bool:
        """Whether rewriting the node's reader leaves it dead. A guide to profit, never to correctness."""
        return self._uses.get(node, 1) <= 1

    def run(self, graph: Graph) -> Graph:
        if not any(map(self._rules_for, graph.kinds)):
            return graph
        replaced: dict[Node, Node] = {}
        uses, users, results, changed = self._uses, graph.users, graph.results, False
        for old in graph.nodes:
            node = old.with_inputs(map(replaced.__getitem__, old.inputs)) if changed and old.inputs else old
            replaced[old] = new = self._apply_rules(node, old.origin or ())
            uses[new] = uses.get(new, 1) - 1 + len(users[old]) + (old in results)
            changed = changed or new is not old
        if not changed:
            return graph
        outputs = {name: replaced[node] for name, node in graph.outputs.items()}
        return self._builder.finish(graph.inputs, outputs).without_dead_nodes()

    def _settle(self, node: Node, origin: tuple[str, ...]) -> Node:
        """Rewrites a node, and what its rules put in its place, until no rule applies."""
        if node in self._builder:
            return node
        return self._apply_rules(node.with_inputs([self._settle(operand, origin) for operand in node.inputs]), origin)

    def _apply_rules(self, node: Node, origin: tuple[str, ...]) -> Node:
        """To a node whose operands are settled."""
        for candidate in self._rules_for(type(node.op)):
            if better := candidate.apply(node, node.op, self):
                if (better.dtype, better.shape) != (node.dtype, node.shape):
                    raise ShapeError(f"{candidate.apply.__name__} turned {node} into {better}")
                self.context.rewrites[candidate.apply.__name__] += 1
                return self._settle(better, origin)
        return self._builder.adopt(node, origin)


def rewrite(graph: Graph, context: Context, *rules: Rule) -> Graph:
    return Rewriter(rules, context).run(graph)


def either_order(node: Node) -> list[tuple[Node, Node]]:
    """The two operands of a commutative op, both ways round."""
    a, b = node.inputs
    return [(a, b), (b, a)]
