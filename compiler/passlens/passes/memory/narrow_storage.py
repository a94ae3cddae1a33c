"""Stores the tensors between kernels in low precision (fp16 or bf16), where their range and accuracy allow it.

A tensor gets low precision if tensor cores read it, since they round it anyway. So does an ordinary activation: one
that is computed from low-precision tensors by a norm, or by ops that keep values small.

Masks, squares, exponentials and the scores that a softmax reads stay in float32. So does everything whose last digit
matters: values that are compared, angles, and the operands of a float32 matmul. An attention's bias gets low
precision only if it comes from a constant whose values are small.

What a node of `--keep-float32` reads and writes stays in float32, and its result counts as large.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import lengths_of
from passlens.ir.quantisation import Dequantise
from passlens.ir.sensitivity import angle_operands, compared_operands, kept_operands, linear_operands, upstream
from passlens.ir.split_sum import AtomicSum
from passlens.ir.types import DType, TensorType
from passlens.ir.views import Broadcast, Concat, Take, View, under_gathers, under_views
from passlens.passes.analysis.biases import gather_indices, small_biases
from passlens.passes.analysis.fused_ops import fused_nodes, matrix_operands, operands_of
from passlens.passes.analysis.magnitudes import LARGE, adds_large_offset, exceeds, is_float32_matmul, may_be_large
from passlens.passes.analysis.queries import query_operands
from passlens.passes.base import Context
from passlens.passes.memory.retype import retype
from passlens.passes.precision import OPERANDS, kept_in_float32

_SMALL_SCALE = 2.0**-11


def narrow_storage(graph: Graph, context: Context) -> Graph:
    half = OPERANDS[context.options.precision].dtype
    if not half.is_half:
        return graph
    kept = kept_in_float32((inner for _, fused in fused_nodes(graph) for inner in fused.body.nodes), context.options)
    exact = _exact_tensors(graph, kept)
    in_half = {x for node, _ in fused_nodes(graph) for x in matrix_operands(node)} - exact
    large: set[Node] = set()
    for node, fused in fused_nodes(graph):
        operands = operands_of(node)
        large_inside = {
            parameter for parameter, x in operands.items() if x not in in_half and (x in large or exceeds(x, LARGE))
        }
        for inner in fused.body.nodes:
            if inner in kept or may_be_large(inner, large_inside) or adds_large_offset(inner, operands):
                large_inside.add(inner)
        for result, output in zip(graph.users[node], fused.body.outputs.values(), strict=True):
            if isinstance(output.op, AtomicSum) or fused.anchor is ops.Anchor.SCATTER:
                large.add(result)
                in_half.discard(result)  # sums in memory stay in float32 or float64, whatever reads them
            elif output in large_inside:
                large.add(result)
            elif result in exact:
                continue
            elif not in_half.isdisjoint(node.inputs) and not _may_be_scores(graph, result, context):
                in_half.add(result)
    in_half |= {scales for node, _ in fused_nodes(graph) for scales in _block_scales(node)} - exact
    in_half |= _tables(graph, in_half - graph.results) - exact
    in_half -= graph.results | set(graph.inputs.values())
    types = {node: replace(node.type, dtype=half) for node in in_half if node.dtype is DType.F32}
    context.rewrites[f"store_as_{half}"] = len(types)
    if context.traits.has_tensor_cores and (biases := _bias_types(graph, kept)):
        context.rewrites["narrow_bias"] = len(biases)
        types |= biases
    return retype(graph, types)


def _tables(graph: Graph, in_half: set[Node]) -> set[Node]:
    """Returns the constants that kernels only gather into low-precision tensors, so that rounding loses nothing."""
    if lengths_of(graph) is not None:
        return set()  # the graphs of a range share their weights, and might not agree
    readers: Counter[Node] = Counter()
    for kernel, fused in fused_nodes(graph):
        if Take in fused.body.kinds and in_half.issuperset(graph.users[kernel]):
            moving = (node for node in fused.body.nodes if isinstance(node.op, View | Take | Concat))
            computed = upstream({x for node in {*fused.body.nodes} - {*moving} for x in node.inputs}, kept_operands)
            readers.update(x for parameter, x in operands_of(kernel).items() if parameter not in computed)
    return {x for x, count in readers.items() if isinstance(x.op, ops.Constant) and count == len(graph.users[x])}


def _bias_types(graph: Graph, kept: set[Node]) -> dict[Node, TensorType]:
    """Returns 16-bit types for the small biases of attention, and for constant indices by which it gathers a bias."""
    kernels = [node for node, _ in fused_nodes(graph)]
    rounding = [node for node, fused in fused_nodes(graph) if kept.isdisjoint(fused.body.nodes)]
    readers = Counter(bias for kernel in rounding for bias in small_biases(kernel))
    # Their range is known, so these take float16's digits under bf16 too.
    dtypes = {
        bias: DType.F16
        for bias, count in readers.items()
        if count == len(graph.users[bias]) and bias.dtype is DType.F32 and bias not in graph.results
    }
    for indices in (each for kernel in kernels for each in gather_indices(kernel)):
        value = ops.value_of(indices)
        if value is not None and value.min() >= 0 and value.max() <= DType.U16.limits[1]:
            dtypes[indices] = DType.U16
    return {tensor: replace(tensor.type, dtype=dtype) for tensor, dtype in dtypes.items()}


def _block_scales(kernel: Node) -> Iterator[Node]:
    """Yields the block scales of a kernel's quantised weights, which may be stored in low precision.

    Block scales are a large part of the bytes that the matmul reads, and its weights are rounded anyway.
    """
    operands = operands_of(kernel)
    assert isinstance(kernel.op, ops.Fused)
    for matmul in kernel.op.body.nodes:
        if isinstance(matmul.op, ops.Dot) and matmul.op.operands.dtype.is_half:
            weights = under_gathers(matmul.inputs[1])
            scales = operands.get(under_views(weights.inputs[1])) if isinstance(weights.op, Dequantise) else None
            if scales and scales.type.size > max(matmul.inputs[1].shape) and _are_normal_halves(scales):
                yield scales


def _are_normal_halves(scales: Node) -> bool:
    """Returns whether the scales fit float16's normal range, except any that are negligibly small."""
    value = ops.value_of(scales)
    return value is not None and _SMALL_SCALE < max(value.max(), -value.min()) < LARGE


def _exact_tensors(graph: Graph, kept: set[Node]) -> set[Node]:
    """Returns the tensors between kernels that must keep all their digits."""
    compared: set[Node] = set()
    angles: set[Node] = set()
    written: set[Node] = set()

    def passed_on(node: Node) -> Sequence[Node]:
        return node.inputs if node in kept else compared_operands(node)

    def summed(node: Node) -> Sequence[Node]:
        return angle_operands(node) if node in kept else _float32_operands(node)

    for node, fused in reversed(list(fused_nodes(graph))):
        outputs = dict(zip(graph.users[node], fused.body.outputs.values(), strict=True))
        operands = operands_of(node)
        written.update(x for x, output in outputs.items() if not kept.isdisjoint(upstream([output], kept_operands)))
        for found, own, follow in ((compared, passed_on, kept_operands), (angles, summed, _terms)):
            roots = [operand for inner in fused.body.nodes for operand in own(inner)]
            roots += [output for result, output in outputs.items() if result in found]
            found.update(operands[parameter] for parameter in upstream(roots, follow) & operands.keys())
    return compared | angles | written


def _float32_operands(node: Node) -> Sequence[Node]:
    """Returns the operands that must stay in float32: those of a float32 matmul, and angles."""
    return node.inputs if is_float32_matmul(node) else angle_operands(node)


def _terms(node: Node) -> Sequence[Node]:
    """Returns the operands whose rounding errors reach the node's result, stopping at matmuls."""
    return () if isinstance(node.op, ops.Contraction) else linear_operands(node)


def _may_be_scores(graph: Graph, tensor: Node, context: Context) -> bool:
    """Returns whether a kernel with a softmax reads the tensor, other than to compute an attention's queries."""
    return any(_has_softmax(user) and tensor not in query_operands(user, context) for user in graph.users[tensor])


def _has_softmax(node: Node) -> bool:
    """Returns whether a kernel takes a softmax, or the exp(x - max(x)) of one that is written out."""
    assert isinstance(node.op, ops.Fused)
    return any(isinstance(inner.op, ops.Softmax) or _is_shifted_power(inner) for inner in node.op.body.nodes)


def _is_shifted_power(node: Node) -> bool:
    is_of_difference = ops.is_fn(node, ops.Fn.EXP) and ops.is_fn(node.inputs[0], ops.Fn.SUB)
    return is_of_difference and isinstance(node.inputs[0].inputs[1].op, Broadcast)
