"""Copies a graph with some of its nodes replaced. It serves the passes that `rewrite`'s local rules cannot express."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from passlens.ir.graph import Graph, GraphBuilder, Node


class Rebuilder(GraphBuilder):
    """A new graph under construction, which knows the new node for each node of the old graph.

    A pass walks the old graph, and replaces the nodes that it cares about. All others are copied:

        new = Rebuilder(graph)
        for node in new.walk(matches):
            new.replace(node, improved(new.operands(node)))
        return new.graph().without_dead_nodes()

    New nodes run in the order in which they are added, and that order decides what can be fused.
    """

    def __init__(self, old: Graph) -> None:
        super().__init__()
        self._old = old
        self.replaced: dict[Node, Node] = {}  # the new node for each old node so far

    def walk(self, stops: Container[Node] | None = None) -> Iterator[Node]:
        """Copies the old nodes in order, and first yields each one that is in `stops` (by default, every node).

        A node that has been replaced by then is not copied. The caller may also replace nodes that come later.
        """
        for node in self._old.nodes:
            if stops is None or node in stops:
                yield node
            self.copy(node)

    def operands(self, old: Node) -> list[Node]:
        """Returns the new nodes for an old node's operands."""
        return [self.replaced[operand] for operand in old.inputs]

    def replace(self, old: Node, new: Node, origin: tuple[str, ...] = ()) -> Node:
        """Adds and returns `new`, which the readers of `old` will read. Added nodes with no origin get this one."""
        self.replaced[old] = self.adopt(new, origin)
        return new

    def copy(self, old: Node) -> Node:
        """Returns the new node for an old one. If there is none yet, it adds the same op on the new operands."""
        replaced = self.replaced
        if old not in replaced:
            replaced[old] = new = old.with_inputs(map(replaced.__getitem__, old.inputs))
            self._nodes[new] = None  # its operands have all been added, so `adopt` need not look for them
        return replaced[old]

    def rebased(self, node: Node) -> Node:
        """Copies a node that was built on the old graph's nodes onto the new graph's, which must exist by now."""
        copies: dict[Node, Node] = {}

        def copy(each: Node) -> Node:
            if each in self._old.positions:
                return self.replaced[each]
            if each not in copies:
                copies[each] = each.with_inputs(map(copy, each.inputs))
            return copies[each]

        return copy(node)

    def graph(self, extra_inputs: Mapping[str, Node] | None = None) -> Graph:
        """Returns the new graph. Nodes that a replacement left unused are still in it."""
        inputs = {name: self.replaced[node] for name, node in self._old.inputs.items()}
        outputs = {name: self.replaced[node] for name, node in self._old.outputs.items()}
        return self.finish({**inputs, **(extra_inputs or {})}, outputs)


def with_replacements(graph: Graph, better: Mapping[Node, Node]) -> Graph:
    """Returns the graph with some nodes replaced. Each replacement is built on nodes that come before its own."""
    new = Rebuilder(graph)
    for node in new.walk(better):
        new.replace(node, new.rebased(better[node]), node.origin or ())
    return new.graph().without_dead_nodes()
