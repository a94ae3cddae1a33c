"""Gives a GPU that multiplies only the FNUZ kind of E4M3 the models that are written in the common kind.

Half of each number of the common kind is a number of the other, so the levels are halved and the scales doubled.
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

_COMMON, _FNUZ = DType.F8E4M3FN, DType.F8E4M3FNUZ


class Doubled(ops.Composite, frozen=True):
    """Halved levels, as the model has them."""

    mnemonic = "doubled"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(_COMMON, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        return cast(mul(cast(operands[0], DType.F32), 2), _COMMON)


def halve_float8(graph: Graph, context: Context) -> Graph:
    if _FNUZ not in context.traits.float8_types:
        return graph
    return rewrite(graph, context, evaluate_constant, quantise_halves, double_after_view, dequantise_halves)


@rule(Quantise)
def quantise_halves(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    x, scale, zero = node.inputs
    step = build.uniform_value(scale)
    if op != Quantise(_COMMON) or x.dtype is not DType.F32 or not step or build.uniform_value(zero) != 0:
        return None
    reach = codes.largest(_COMMON) * abs(step)  # the other kind goes a step further
    operands = build.clip(x, -reach, reach), mul(scale, 2), build.full(x.shape, 0, _FNUZ)
    return Node(Doubled(), [Node(Quantise(_FNUZ), operands)])


@rule(views.View)
def double_after_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    (doubled,) = node.inputs
    return doubled.with_inputs([node.with_inputs(doubled.inputs)]) if isinstance(doubled.op, Doubled) else None


@rule(Dequantise)
def dequantise_halves(node: Node, op: Dequantise, rewriter: Rewriter) -> Node | None:
    levels, scale, zero = node.inputs
    if levels.dtype is not _COMMON or (zeros := ops.value_of(zero)) is None or compact(zeros).any():
        return None
    if isinstance(levels.op, Doubled):
        (halves,) = levels.inputs
    elif isinstance(levels.op, ops.Constant):
        halves = cast(mul(cast(levels, DType.F32), 0.5), _FNUZ)
    else:
        return None
    return node.with_inputs([halves, mul(scale, 2), build.full(node.shape, 0, _FNUZ)])
