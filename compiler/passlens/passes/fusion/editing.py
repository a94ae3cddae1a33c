"""Changes what a fused op reads, for the passes that run after fusion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from passlens.ir import ops
from passlens.ir.graph import Graph, GraphBuilder, Node, joined_origin
from passlens.ir.types import DType, TensorType


class EditedKernel:
    """A fused node with some of its body's nodes replaced. New nodes are built on the nodes of the old body."""

    def __init__(self, kernel: Node, operands: Sequence[Node]) -> None:
        """`operands` are the kernel's operands in the graph that is being built."""
        assert isinstance(kernel.op, ops.Fused)
        self._fused, self._origin = kernel.op, kernel.origin
        self._operands = dict(zip(kernel.op.body.inputs.values(), operands, strict=True))
        self._edits: dict[Node, Node] = {}

    @property
    def is_changed(self) -> bool:
        return bool(self._edits)

    def parameter(self, operand: Node, dtype: DType | None = None) -> Node:
        """Returns a new parameter of the body, which stands for a tensor outside the kernel, read as this type."""
        parameter = Node(ops.Input("new", TensorType(dtype or operand.dtype, operand.shape)))
        self._operands[parameter] = operand
        return parameter

    def replace(self, old: Node, new: Node) -> None:
        self._edits[old] = new

    def set_operand(self, reader: Node, number: int, operand: Node) -> None:
        """Gives one node another operand. Other readers keep the old one."""
        inputs = list(self._edits.get(reader, reader).inputs)
        inputs[number] = operand
        self.replace(reader, reader.with_inputs(inputs))

    def stored_apart(self, node: Node, stored: TensorType) -> Node:
        """Gives a node of the body a pointwise kernel of its own, and returns a parameter for that kernel's result."""
        return self.parameter(self.result_for(node, stored))

    def result_for(self, node: Node, stored: TensorType) -> Node:
        """Returns the result of a new pointwise kernel that computes only this node of the body."""
        body, operands = self._body([node], {})
        kernel = Node(ops.Fused(ops.Anchor.NONE, body, (stored,)), operands, joined_origin(body.nodes) or self._origin)
        return Node(ops.Get(0, stored), [kernel])

    def node(self) -> Node:
        """Returns the new fused node. It has no operands that its body no longer reads."""
        fused = self._fused
        body, operands = self._body(list(fused.body.outputs.values()), self._edits)
        return Node(ops.Fused(fused.anchor, body, fused.results), operands, self._origin)

    def _body(self, outputs: Sequence[Node], edits: Mapping[Node, Node]) -> tuple[Graph, list[Node]]:
        """Copies the nodes that compute the outputs. Returns them as a body, with the operands of its parameters."""
        parameters: dict[str, Node] = {}
        operands: list[Node] = []
        copies: dict[Node, Node] = {}

        def copy(node: Node) -> Node:
            if node in self._operands and node not in copies:
                name = f"in{len(operands)}"
                copies[node] = parameters[name] = Node(ops.Input(name, node.type))
                operands.append(self._operands[node])
            elif node not in copies:
                edited = edits.get(node, node)
                copies[node] = (
                    copy(edited) if edited in self._operands else edited.with_inputs(map(copy, edited.inputs))
                )
            return copies[node]

        results = {f"out{number}": copy(output) for number, output in enumerate(outputs)}
        return GraphBuilder().finish(parameters, results), operands
