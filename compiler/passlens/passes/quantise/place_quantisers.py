"""Orders Q/DQ nodes for fusion, so that kernels pass 8-bit tensors to one another instead of floats.

Each Q comes straight after the node that it reads, so it joins that node's kernel. Each reader of a DQ gets its own
copy of the DQ, which joins the reader's kernel.
"""

from __future__ import annotations

from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import Quantise, dequantises_bytes, is_quantised, is_quantised_weight
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder


def place_quantisers(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    new = Rebuilder(graph)
    replaced = new.replaced
    per_reader = {node for node in graph.nodes if dequantises_bytes(node) and not is_quantised_weight(node)}
    per_reader -= graph.results

    def operand_of(node: Node) -> Node:
        if node in per_reader:
            return Node(node.op, [operand_of(x) for x in node.inputs], node.origin)
        return replaced[node]

    def place(node: Node) -> None:
        operands = {x: operand_of(x) for x in node.inputs}
        new.replace(node, node.with_inputs([operands[x] for x in node.inputs]))
        for user in graph.users[node]:
            if isinstance(user.op, Quantise) and user not in replaced and all(x in replaced for x in user.inputs):
                place(user)

    # Inputs and constants come first, so that no Q has to wait for its scale or zero point.
    for node in sorted(graph.nodes, key=lambda node: bool(node.inputs)):
        if node not in replaced and node not in per_reader:
            place(node)
    return new.graph()
