"""Imports ONNX Runtime's normalisations, including those fused with a residual add or an embedding lookup."""

from __future__ import annotations

from passlens.frontend.call import Call, operator
from passlens.frontend.operators.microsoft import microsoft
from passlens.frontend.operators.microsoft.fused import biased
from passlens.ir import build
from passlens.ir.build import add, apply, cast, div, mul
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.types import DType

_BERT_EPSILON = 1e-12


def _inverse_root_mean_square(x: Node, axis: int, epsilon: float) -> Node:
    x = cast(x, x.dtype.compute)
    mean_square = build.mean(mul(x, x), range(build.axis_of(axis, x.rank), x.rank))
    return cast(div(1, apply(Fn.SQRT, add(mean_square, epsilon))), DType.F32)


@operator("SimplifiedLayerNormalization")  # ONNX Runtime puts it in the standard domain
def simplified_layer_norm(call: Call) -> list[Node]:
    (result,) = call.standard("RMSNormalization", call[0], call[1])
    return [result, _inverse_root_mean_square(call[0], call.attribute("axis", -1), call.attribute("epsilon", 1e-5))]


def _skip_sum(call: Call, bias: Node | None) -> Node:
    return biased(biased(call[0], call[1]), bias)


@microsoft("SkipLayerNormalization")
def skip_layer_norm(call: Call) -> list[Node]:
    total, epsilon = _skip_sum(call, call.optional(4)), call.attribute("epsilon", _BERT_EPSILON)
    return [*call.standard("LayerNormalization", total, call[2], call.optional(3), epsilon=epsilon), total]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(call: Call) -> list[Node]:
    total, epsilon = _skip_sum(call, call.optional(3)), call.attribute("epsilon", _BERT_EPSILON)
    (result,) = call.standard("RMSNormalization", total, call[2], epsilon=epsilon)
    scale = _inverse_root_mean_square(total, -1, epsilon)
    return [result, build.full(scale.shape, 0, scale.dtype), scale, total]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(call: Call) -> list[Node]:
    words, segments, mask, positions = call[0], call.optional(1), call.optional(7), call.optional(8)
    require(words.rank == 2, "the ids must be [batch, sequence]", words.type)
    batch, length = words.shape
    position_embeddings = build.take(call[3], positions, 0) if positions else build.slice_axis(call[3], 0, 0, length)
    total = add(build.take(call[2], words, 0), position_embeddings)
    if segments:
        total = add(total, build.take(call[4], segments, 0))
    epsilon = call.attribute("epsilon", _BERT_EPSILON)
    result, _, _ = call.standard("LayerNormalization", total, call[5], call[6], epsilon=epsilon)
    if mask is None:
        return [result, build.full((batch,), 0, DType.I32), total]
    lengths = build.reduce(ReduceOp.SUM, cast(apply(Fn.EQ, mask, 1), DType.I32), [1])
    return [result, build.reshape(lengths, (batch,)), total]


@microsoft("GroupNorm")
def group_norm(call: Call) -> Node:
    channels_last, groups = call.attribute("channels_last", 1), call.attribute("groups")
    x = build.move_axis(call[0], -1, 1) if channels_last else call[0]
    require(groups > 0 and x.shape[1] % groups == 0, f"the channels do not fit {groups} group(s)", call[0].type)
    (result,) = call.standard("GroupNormalization", x, call[1], call[2], num_groups=groups)
    activation = call.attribute("activation")
    require(activation in (0, 1), f"the activation {activation} is unknown")
    if activation:
        result = mul(result, apply(Fn.SIGMOID, result))
    return build.move_axis(result, 1, -1) if channels_last else result
