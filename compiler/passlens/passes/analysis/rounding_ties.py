"""Estimates whether a Q's input lies exactly halfway between two quantised values more often than by chance.

Only then must the division by the scale be correct to the last bit. Such ties are common when values are requantised
between two scales that are in a simple ratio.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from passlens.ir import ops, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.ops import ReduceOp
from passlens.ir.quantisation import Quantise
from passlens.ir.sensitivity import upstream
from passlens.ir.types import Array, DType, compact

_SAMPLES = 4096
_NEAR = 1e-4  # in quantisation steps; several times the error of the fast division
_BY_CHANCE = 10 * 2 * _NEAR  # the share of samples that may be near a tie by chance, with a wide margin


def may_tie(q_node: Node, operands: Mapping[Node, Node]) -> bool:
    """Returns whether this Q may often meet ties. `operands` maps its kernel's parameters to the kernel's operands."""
    x, scale, _ = q_node.inputs
    if any(map(_is_sum, upstream([x], lambda node: () if isinstance(node.op, Quantise) else node.inputs))):
        return False  # the last bits of x depend on the order of a sum anyway
    random = np.random.default_rng(0)

    @functools.cache
    def sample(node: Node) -> Array | None:
        """Returns random values that the node may take, or None if it depends on floats from outside the kernel."""
        if (value := ops.value_of(operands.get(node, node))) is not None:
            value = compact(value)
            return value.flat[random.integers(0, value.size, _SAMPLES)].astype(node.dtype.numpy)
        if isinstance(node.op, views.View):
            return sample(node.inputs[0])
        if node.dtype in (DType.I8, DType.U8):
            return random.integers(0, 256, _SAMPLES).astype(node.dtype.numpy)
        if not isinstance(node.op, ops.Elementwise):
            return None
        known = [each for each in map(sample, node.inputs) if each is not None]
        if len(known) < len(node.inputs):
            return None
        return evaluate(Node(node.op, [Node(ops.Constant(each)) for each in known]), known)

    values, scales = sample(x), sample(scale)
    if values is None or scales is None:
        return True
    with np.errstate(all="ignore"):
        return bool((np.abs(values / scales.astype(np.float64) % 1 - 0.5) < _NEAR).mean() > _BY_CHANCE)


def _is_sum(node: Node) -> bool:
    if isinstance(node.op, ops.Reduce):
        return node.op.reduce_op is ReduceOp.SUM
    return isinstance(node.op, ops.Contraction | ops.Softmax)
