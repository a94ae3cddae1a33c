"""Stores tensors between kernels in fp16 or bf16, where that cannot cost their range.

A tensor is stored narrow if matrix cores read it, since they round it anyway; or if it is an ordinary activation:
made from narrow tensors by a norm, or by ops that do not blow values up. Masks, squares, exponentials and the scores
that a softmax reads stay in float32. So does all whose last digit matters: what is compared, angles, and the factors
of a product that is not narrow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passlens.ir import build, ops
from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import Dequantise
from passlens.ir.sensitivity import angle_operands, deciding_operands, kept_operands, linear_operands, upstream
from passlens.ir.split_sum import SplitSum
from passlens.ir.types import DType
from passlens.ir.views import under_views
from passlens.passes.analysis.fused_ops import fused_nodes, matrix_operands, operands_of
from passlens.passes.analysis.magnitudes import LARGE, adds_large_offset, exceeds, is_float32_matmul, may_be_large
from passlens.passes.base import Context
from passlens.passes.memory.retype import retype
from passlens.passes.precision import OPERANDS

_SMALL_SCALE = 2.0**-11


def narrow_storage(graph: Graph, context: Context) -> Graph:
    half = OPERANDS[context.options.precision].dtype
    if not half.is_half:
        return graph
    exact = _exact_tensors(graph)
    narrow = {factor for node, _ in fused_nodes(graph) for factor in matrix_operands(node)} - exact
    wide: set[Node] = set()
    for node, fused in fused_nodes(graph):
        operands = operands_of(node)
        inside = {
            parameter for parameter, x in operands.items() if x not in narrow and (x in wide or exceeds(x, LARGE))
        }
        for inner in fused.body.nodes:
            if may_be_large(inner, inside) or adds_large_offset(inner, operands):
                inside.add(inner)
        for result, output in zip(graph.users[node], fused.body.outputs.values(), strict=True):
            if isinstance(output.op, SplitSum) or fused.anchor is ops.Anchor.SCATTER:
                wide.add(result)
                narrow.discard(result)  # what is summed in memory is float32 or wider, whoever reads it
            elif output in inside:
                wide.add(result)
            elif result in exact:
                continue
            elif not narrow.isdisjoint(node.inputs) and not any(map(_has_softmax, graph.users[result])):
                narrow.add(result)
    narrow |= {scales for node, _ in fused_nodes(graph) for scales in _block_scales(node)} - exact
    narrow -= graph.results | set(graph.inputs.values())
    types = {node: replace(node.type, dtype=half) for node in narrow if node.dtype is DType.F32}
    context.rewrites[f"store_as_{half}"] = len(types)
    return retype(graph, types)


def _block_scales(kernel: Node) -> Iterator[Node]:
    """Those of a product's narrow weights, where they are a large part of its bytes. The weights are rounded anyway."""
    operands = operands_of(kernel)
    assert isinstance(kernel.op, ops.Fused)
    for product in kernel.op.body.nodes:
        if isinstance(product.op, ops.Dot) and product.op.operands.dtype.is_half:
            weights = under_views(product.inputs[1])
            scales = operands.get(under_views(weights.inputs[1])) if isinstance(weights.op, Dequantise) else None
            if scales and scales.type.size > max(product.inputs[1].shape) and _are_normal_halves(scales):
                yield scales


def _are_normal_halves(scales: Node) -> bool:
    """Apart from those that are too small beside the largest to matter."""
    value = ops.value_of(scales)
    return value is not None and _SMALL_SCALE < max(value.max(), -value.min()) < LARGE


def _exact_tensors(graph: Graph) -> set[Node]:
    """The tensors between kernels that must keep all their digits."""
    compared: set[Node] = set()
    angles: set[Node] = set()
    for node, fused in reversed(list(fused_nodes(graph))):
        outputs = dict(zip(graph.users[node], fused.body.outputs.values(), strict=True))
        operands = operands_of(node)
        for found, own, follow in ((compared, _compared, kept_operands), (angles, _wide_operands, _terms)):
            roots = [operand for inner in fused.body.nodes for operand in own(inner)]
            roots += [output for result, output in outputs.items() if result in found]
            found.update(operands[parameter] for parameter in upstream(roots, follow) & operands.keys())
    return compared | angles


def _compared(node: Node) -> Sequence[Node]:
    """Not for its sign alone, as by a leaky ReLU: rounding keeps that."""
    operands = deciding_operands(node)
    return () if any(build.uniform_value(operand) == 0 for operand in operands) else operands


def _wide_operands(node: Node) -> Sequence[Node]:
    return node.inputs if is_float32_matmul(node) else angle_operands(node)


def _terms(node: Node) -> Sequence[Node]:
    return () if isinstance(node.op, ops.Contraction) else linear_operands(node)


def _has_softmax(node: Node) -> bool:
    assert isinstance(node.op, ops.Fused)
    return any(isinstance(inner.op, ops.Softmax) for inner in node.op.body.nodes)
