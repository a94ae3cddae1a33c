"""Finds which nodes of the model each node of ONNX Runtime's optimised graph stands for.

ONNX Runtime does not report that. But a rewrite keeps the names of the tensors around it, so the nodes that have
vanished between those tensors are the ones that it fused.
"""

from __future__ import annotations

from collections import defaultdict

import onnx

from passlens.frontend.describe import distinct_names, node_label

_BLOCKED = "_nchwc"  # a node in the CPU's blocked layout is named after its first output, with this suffix
_FIRST_ADDEND = {"Conv": 3, "Gemm": 2}  # the input that such a node adds to its result


def origins(original: onnx.GraphProto, optimised: onnx.GraphProto) -> dict[str, list[str]]:
    """Returns the labels of the original nodes, in order, by the name of the optimised node."""
    claims = _Claims(original)
    named = [(node, number) for node in optimised.node if (number := claims.named_after(node.name)) is not None]
    for node, number in named:
        claims.owners.setdefault(number, node.name)
    for node in optimised.node:
        claims.claim_producers(node)
    for node, number in named:
        claims.claim_epilogue(node, number)
    kept = {name for node in optimised.node for name in (*node.input, *node.output)}
    for number in sorted(claims.owners):
        claims.claim_upstream(number, kept)

    found: dict[str, list[str]] = defaultdict(list)
    for number, owner in sorted(claims.owners.items()):
        found[owner].append(node_label(original.node[number]))
    # The remaining nodes only change a layout or a shape. Each is attributed to the node that it serves: the one that
    # reads its result if that is a new tensor, and otherwise the one whose result it restores.
    makers = {output: node.name for node in optimised.node for output in node.output}
    readers = {name: node.name for node in optimised.node for name in node.input}
    for node in reversed(optimised.node):
        if node.name not in found:
            served = [readers.get(name) for name in node.output if name not in claims.producers]
            sources = [makers.get(name) for name in node.input]
            found[node.name] = next((found[name][:1] for name in [*served, *sources] if name in found and name), [])
    return dict(found)


class _Claims:
    """The owner of each original node, by its index. An owner is the name of an optimised node."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.owners: dict[int, str] = {}
        self.producers = {output: number for number, node in enumerate(graph.node) for output in node.output if output}
        self._nodes = graph.node
        self._by_name = {name: number for number, name in enumerate(distinct_names(graph))}
        self._readers: dict[str, list[int]] = defaultdict(list)
        # All other tensors were folded into constants, and belong to no optimised node.
        self._from_data = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
        for number, node in enumerate(graph.node):
            for name in node.input:
                self._readers[name].append(number)
            if node.op_type not in ("Shape", "Size") and not self._from_data.isdisjoint(node.input):
                self._from_data.update(node.output)

    def named_after(self, name: str) -> int | None:
        """Returns the original node that an optimised node is named after, as in `NODE/MatMulAddFusion`."""
        if name in self._by_name:
            return self._by_name[name]
        if name.endswith(_BLOCKED):
            return self.producers.get(name.removesuffix(_BLOCKED))
        return self._by_name.get(name.rstrip("/").rpartition("/")[0])

    def claim_producers(self, node: onnx.NodeProto) -> None:
        """Claims the original nodes that produced this node's outputs."""
        for output in node.output:
            if output in self.producers:
                self.owners.setdefault(self.producers[output], node.name)

    def claim_epilogue(self, node: onnx.NodeProto, named_after: int) -> None:
        """Claims the add and the activation that a node with a renamed result may have fused."""
        if node.output[0] in self.producers:
            return
        adds = len(node.input) > _FIRST_ADDEND.get(node.op_type, len(node.input))
        activations = [attribute.s.decode() for attribute in node.attribute if attribute.name == "activation"]
        tensor = self._nodes[named_after].output[0]
        for kinds in (["Add", "Sum"] if adds else [], activations):
            readers = self._readers.get(tensor, [])
            if len(readers) == 1 and self._nodes[readers[0]].op_type in kinds and not self._keeps_name(readers[0]):
                self.owners[readers[0]] = node.name
                tensor = self._nodes[readers[0]].output[0]

    def claim_upstream(self, start: int, kept: set[str]) -> None:
        """Gives the owner of `start` the unclaimed nodes before it whose results have vanished."""
        pending = [start]
        while pending:
            for name in self._nodes[pending.pop()].input:
                number = self.producers.get(name)
                if number is not None and number not in self.owners and name in self._from_data and name not in kept:
                    self.owners[number] = self.owners[start]
                    pending.append(number)

    def _keeps_name(self, number: int) -> bool:
        return number in self.owners and self.named_after(self.owners[number]) == number
