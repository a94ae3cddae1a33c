"""Imports MoE and QMoE, the mixtures of experts, as matmuls on gathered weights.

The passes then read those weights in place, and group the tokens by expert if there are many.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from passlens.frontend.call import Call, Refusal
from passlens.frontend.operators.microsoft import microsoft
from passlens.frontend.operators.microsoft.quantised import packed_type, packed_zero_points
from passlens.frontend.operators.quantised import dequantise_blocks
from passlens.ir import build, ops, quantisation, views
from passlens.ir.build import add, apply, cast, mul, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.ordering import sort
from passlens.ir.types import DType

_Layer = tuple[Node, Node | None]  # weights [experts, outputs, inputs], and any bias [experts, outputs]


@microsoft("MoE")
def mixture_of_experts(call: Call) -> Node:
    call.refuse_inputs(fc3_experts_weights=6, fc3_experts_bias=7)
    experts, width = call[1].shape[-1], call[0].shape[-1]
    # Old exporters declared the last two axes the other way round, with the same bytes.
    first = reshape(call[2], (experts, call[2].type.size // max(experts * width, 1), width))
    second = reshape(call[4], (experts, width, call[4].type.size // max(experts * width, 1)))
    return _mix(call, (first, call.optional(3)), (second, call.optional(5)))


@microsoft("QMoE")
def quantised_mixture_of_experts(call: Call) -> Node:
    call.refuse_inputs(fc3_experts_weights=8, fc3_experts_bias=10, router_weights=14)
    bits = call.attribute("expert_weight_bits", 4)
    call.refuse_attributes(quant_type="int", fc1_expert_weight_bits=bits, fc2_expert_weight_bits=bits)
    if call.attribute("weights_prepacked", 0) == 1:
        raise Refusal("its weights are packed for one provider. Export the model with weights_prepacked=0")
    if not call.attribute("normalize_routing_weights", 0):
        raise Refusal("ONNX Runtime's kernels disagree on normalize_routing_weights=0. Export it with the value 1")
    if bits == 8 and call[3].rank == 3:
        raise Refusal("ONNX Runtime rounds the activations beside 8-bit weights in blocks. Export it without blocks")
    first, second = (_dequantised(call, call[at], call[at + 1], call.optional(zero)) for at, zero in ((2, 11), (5, 12)))
    return _mix(call, (first, call.optional(4)), (second, call.optional(7)))


def _dequantised(call: Call, packed: Node, scale: Node, zero: Node | None) -> Node:
    """Builds weights [experts, outputs, inputs], whose scales are for each output or for blocks of its inputs."""
    fits = packed.rank == 3 and scale.rank in (2, 3) and packed.shape[:2] == scale.shape[:2]
    require(fits, "the weights and their scales must both begin with [experts, outputs]", packed.type, scale.type)
    dtype, blocks = packed_type(call, "expert_weight_bits"), (*scale.shape[:2], math.prod(scale.shape[2:]))
    values = quantisation.unpack(packed, dtype)
    zero = reshape(packed_zero_points(call, zero, dtype, scale.shape), blocks)
    block = call.attribute("block_size", 0) if scale.rank == 3 else 0
    return dequantise_blocks(values, reshape(scale, blocks), zero, 2, block or values.shape[2], call[0].dtype)


def _mix(call: Call, first: _Layer, second: _Layer) -> Node:
    """Sends each token through its best experts, and adds their results in the router's proportions."""
    call.refuse_attributes(use_sparse_mixer=0, swiglu_limit_after_activation=0)
    x, logits, count = call[0], call[1], call.attribute("k", 1)
    tokens, width = math.prod(x.shape[:-1]), x.shape[-1]
    require(
        logits.rank == 2 and logits.shape[0] == tokens, "the router needs a row for each token", x.type, logits.type
    )
    require(0 < count <= logits.shape[1], f"k = {count} does not fit the experts", logits.type)
    chosen, shares = _route(cast(logits, DType.F32), count, call.attribute("normalize_routing_weights", 0) == 1)

    def through(layer: _Layer, rows: Node) -> Node:
        weights, bias = layer
        result = build.matmul(rows, build.swap_last(build.take(weights, chosen, 0)))
        return add(result, reshape(build.take(bias, chosen, 0), result.shape)) if bias else result

    results = through(second, _activation(call)(through(first, reshape(x, (tokens, 1, 1, width)))))
    weighted = mul(cast(results, DType.F32), reshape(shares, (tokens, count, 1, 1)))
    return cast(reshape(build.reduce(ReduceOp.SUM, weighted, [1]), x.shape), x.dtype)


def _route(logits: Node, count: int, normalises: bool) -> tuple[Node, Node]:
    """Returns each token's experts and their shares, as [tokens, count]. Of equal experts, the last is chosen."""
    experts = logits.shape[1]
    chosen = build.slice_axis(sort(logits, experts, descending=False), 1, experts - 1, count, -1)
    softmax, gather = ops.Softmax((1,)), views.Take(1)
    if normalises:
        return chosen, Node(softmax, [Node(gather, [logits, chosen])])
    return chosen, Node(gather, [Node(softmax, [logits]), chosen])


def _activation(call: Call) -> Callable[[Node], Node]:
    activations: dict[str, Callable[[Node], Node]] = {
        "relu": lambda x: apply(Fn.RELU, x),
        "gelu": lambda x: call.standard("Gelu", x, approximate="tanh")[0],
        "silu": lambda x: mul(x, apply(Fn.SIGMOID, x)),
        "swiglu": lambda x: _swiglu(call, x),
        "identity": lambda x: x,
    }
    if (name := call.attribute("activation_type", "relu")) not in activations:
        raise Refusal(f"its activation is {name!r}. Export it with one of {', '.join(activations)}")
    return activations[name]


def _swiglu(call: Call, x: Node) -> Node:
    """Builds SwiGLU of a tensor in which gates and values alternate."""
    if call.attribute("swiglu_fusion", 0) != 1:
        raise Refusal("its gates and values do not alternate. Export the model with swiglu_fusion=1")
    gate, value = (build.slice_axis(x, x.rank - 1, start, x.shape[-1] // 2, 2) for start in (0, 1))
    if (limit := call.attribute("swiglu_limit", math.inf)) < math.inf:
        gate, value = apply(Fn.MIN, gate, limit), build.clip(value, -limit, limit)
    swish = mul(gate, apply(Fn.SIGMOID, mul(gate, call.attribute("activation_alpha", 1.0))))
    return mul(swish, add(value, call.attribute("activation_beta", 0.0)))
