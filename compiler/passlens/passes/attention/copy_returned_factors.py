"""Gives the tensor cores a low-precision copy of a matmul operand that is also a model output.

The usual case is the KV cache that a prompt returns, which must stay in float32. The kernel that computes such a tensor
stores it twice, and matmuls read the second copy. `narrow_storage` then stores that copy in fp16 or bf16.
"""

from __future__ import annotations

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.caches import Append
from passlens.ir.graph import Graph, Node
from passlens.ir.split_sum import AtomicSum
from passlens.ir.types import DType
from passlens.ir.views import under_views
from passlens.passes.analysis.fused_ops import computed_by, fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder

_LEAST_READS = 64  # a second store pays only if the tensor cores use each element this often


def copy_returned_factors(graph: Graph, context: Context) -> Graph:
    reads = {(node, x) for node, _ in fused_nodes(graph) for x in _often_read(node) if _may_copy(graph, x)}
    if not reads or not context.traits.has_tensor_cores:
        return graph
    copied = {x for _, x in reads}
    new = Rebuilder(graph)
    copies: dict[Node, Node] = {}
    for node in new.walk({kernel for reader, x in reads for kernel in (reader, x.inputs[0])}):
        inputs = [copies[x] if (node, x) in reads else new.replaced[x] for x in node.inputs]
        wanted = [result for result in graph.users[node] if result in copied]
        if not wanted or not isinstance(node.op, ops.Fused):
            new.replace(node, node.with_inputs(inputs))
            continue
        context.rewrites["store_twice"] += len(wanted)
        results = [*graph.users[node], *wanted]
        outputs = {f"out{number}": computed_by(result) for number, result in enumerate(results)}
        body = replace(node.op.body, outputs=outputs)
        op = ops.Fused(node.op.anchor, body, tuple(result.type for result in results))
        kernel = new.replace(node, Node(op, inputs, node.origin))
        for number, result in enumerate(results):
            get = Node(ops.Get(number, result.type), [kernel], result.origin)
            if result in new.replaced:
                copies[result] = new.adopt(get)
            else:
                new.replace(result, get)
    return new.graph()


def _often_read(kernel: Node) -> list[Node]:
    """Returns the kernel's operands whose elements a half-precision matmul uses many times."""
    assert isinstance(kernel.op, ops.Fused)
    operands, found = operands_of(kernel), []
    for node in kernel.op.body.nodes:
        if isinstance(node.op, ops.Dot) and node.op.operands.dtype.is_half:
            reads = zip(node.inputs, (node.shape[-1], node.shape[-2]), strict=True)
            found += [under_views(x) for x, count in reads if count >= _LEAST_READS]
    return [operands[parameter] for parameter in found if parameter in operands]


def _may_copy(graph: Graph, tensor: Node) -> bool:
    """Returns whether the tensor is a float32 model output that its kernel could store a second time."""
    if tensor not in graph.results or tensor.dtype is not DType.F32 or not isinstance(tensor.op, ops.Get):
        return False
    producer = tensor.inputs[0].op
    is_attention = (
        isinstance(producer, ops.Fused) and producer.anchor is ops.Anchor.ATTENTION
    )  # it stores a KV cache once
    return not is_attention and not isinstance(computed_by(tensor).op, AtomicSum | Append)
