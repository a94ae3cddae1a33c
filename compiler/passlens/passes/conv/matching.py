"""Recognises the forms of convolution that several passes rewrite."""

from __future__ import annotations

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import compact
from passlens.passes.rewrite import Rewriter, either_order


def is_pointwise_conv(node: Node) -> bool:
    """Returns whether the node is a 1x1 convolution of floats, with no stride, padding or groups."""
    if type(node.op) is not ops.Conv or node.op.groups > 1 or node.op.operands.are_8_bit:
        return False
    return {*node.inputs[1].shape[2:], *node.op.strides} == {1} and not any(node.op.before + node.op.after)


def conv_and_bias(node: Node, rewriter: Rewriter) -> tuple[Node, Node | None] | None:
    """Matches a convolution with constant filters, an optional bias and no other reader. Returns both parts."""
    choices: list[tuple[Node, Node | None]] = [*either_order(node)] if ops.is_fn(node, Fn.ADD) else [(node, None)]
    for conv, bias in choices:
        constant_filters = isinstance(conv.op, ops.Conv) and isinstance(conv.inputs[1].op, ops.Constant)
        constant_filters = constant_filters and conv.inputs[1].dtype is conv.dtype
        unshared = rewriter.used_once(node) and rewriter.used_once(conv)
        if constant_filters and unshared and (bias is None or is_per_channel(bias)):
            return conv, bias
    return None


def is_per_channel(node: Node) -> bool:
    """Returns whether the node is a finite constant that changes only along an image's channels."""
    if node.rank < 3 or (value := ops.value_of(node)) is None:
        return False
    value = compact(value)
    return value.size == value.shape[1] and bool(np.isfinite(value).all())
