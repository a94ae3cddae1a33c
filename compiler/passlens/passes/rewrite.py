"""Applies named peephole rules to a graph, in one sweep whose cost is linear in the graph's size."""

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
    """A local rewrite, which is tried on each node whose op is an instance of `matches`.

    `apply` returns a node that computes the same value, or None. `name` is the key under which a profile counts
    the rule's rewrites, so it must not change.
    """

    matches: type[Op]
    name: str
    apply: _Apply[Any]


def rule(matches: type[OpT], name: str) -> Callable[[_Apply[OpT]], Rule]:
    """Returns a decorator that makes a function into a rule for one class of op."""
    return lambda apply: Rule(matches, name, apply)


class Rewriter:
    """One sweep of rules over a graph. Rules use it to reach the context and the use counts."""

    def __init__(self, rules: Sequence[Rule], context: Context) -> None:
        self.context = context
        self._rules_for = functools.cache(lambda kind: [each for each in rules if issubclass(kind, each.matches)])
        self._builder = GraphBuilder()
        self._uses: dict[Node, int] = {}

    def used_once(self, node: Node) -> bool:
        """Returns whether rewriting the node's reader would leave the node unused.

        The count is approximate. Use it to judge whether a rewrite pays, never whether it is correct.
        """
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
        """Rewrites a new node and its new operands until no rule applies."""
        if node in self._builder:
            return node
        return self._apply_rules(node.with_inputs([self._settle(operand, origin) for operand in node.inputs]), origin)

    def _apply_rules(self, node: Node, origin: tuple[str, ...]) -> Node:
        """Applies the first rule that matches a node whose operands have already been rewritten."""
        for candidate in self._rules_for(type(node.op)):
            if better := candidate.apply(node, node.op, self):
                if (better.dtype, better.shape) != (node.dtype, node.shape):
                    raise ShapeError(f"{candidate.name} turned {node} into {better}")
                self.context.rewrites[candidate.name] += 1
                return self._settle(better, origin)
        return self._builder.adopt(node, origin)


def rewrite(graph: Graph, context: Context, *rules: Rule) -> Graph:
    """Returns the graph after applying the rules. Earlier rules are tried first."""
    return Rewriter(rules, context).run(graph)


def either_order(node: Node) -> list[tuple[Node, Node]]:
    """Returns the two operands of a commutative op in both orders."""
    a, b = node.inputs
    return [(a, b), (b, a)]
