"""Converts float8 E4M3FN tensors to E4M3FNUZ, for GPUs such as gfx942 that multiply only that format.

    DQ(q: e4m3fn, scale)  ->  DQ(q / 2: e4m3fnuz, scale * 2)

Half of every E4M3FN number is an E4M3FNUZ number, so halving the values and doubling the scales is exact.
"""

from __future__ import annotations

from passlens.ir import build, codes, ops, views
from passlens.ir.build import cast, mul
from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import Dequantise, Quantise
from passlens.ir.types import DType, TensorType, compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_FN, _FNUZ = DType.F8E4M3FN, DType.F8E4M3FNUZ


class Doubled(ops.Composite, frozen=True):
    """Converts halved E4M3FNUZ values back to the model's E4M3FN values. A DQ that reads this op cancels it."""

    mnemonic = "doubled"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(_FN, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        return cast(mul(cast(operands[0], DType.F32), 2), _FN)


def halve_float8(graph: Graph, context: Context) -> Graph:
    if _FNUZ not in context.traits.float8_types:
        return graph
    return rewrite(graph, context, evaluate_constant, quantise_to_fnuz, keep_fnuz_through_view, dequantise_from_fnuz)


@rule(Quantise, "quantise_halves")
def quantise_to_fnuz(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    x, scale, zero = node.inputs
    step = build.uniform_value(scale)
    if op != Quantise(_FN) or x.dtype is not DType.F32 or not step or build.uniform_value(zero) != 0:
        return None
    reach = codes.largest(_FN) * abs(step)  # halved E4M3FNUZ reaches one step further, so x is clipped
    operands = build.clip(x, -reach, reach), mul(scale, 2), build.full(x.shape, 0, _FNUZ)
    return Node(Doubled(), [Node(Quantise(_FNUZ), operands)])


@rule(views.View, "double_after_view")
def keep_fnuz_through_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    (doubled,) = node.inputs
    return doubled.with_inputs([node.with_inputs(doubled.inputs)]) if isinstance(doubled.op, Doubled) else None


@rule(Dequantise, "dequantise_halves")
def dequantise_from_fnuz(node: Node, op: Dequantise, rewriter: Rewriter) -> Node | None:
    quantised, scale, zero = node.inputs
    if quantised.dtype is not _FN or (zeros := ops.value_of(zero)) is None or compact(zeros).any():
        return None
    if isinstance(quantised.op, Doubled):
        (halves,) = quantised.inputs
    elif isinstance(quantised.op, ops.Constant):
        halves = cast(mul(cast(quantised, DType.F32), 0.5), _FNUZ)
    else:
        return None
    return node.with_inputs([halves, mul(scale, 2), build.full(node.shape, 0, _FNUZ)])
