"""Says whether what a quantiser reads can lie halfway between two levels by more than chance.

Only then must its division be right to the last bit. Levels whose scales are in a simple ratio do that often.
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
_NEAR = 1e-4  # of a step; several times what the quick division may be off by
_BY_CHANCE = 10 * 2 * _NEAR  # a share of the samples, with room for their spread


def may_tie(quantiser: Node, operands: Mapping[Node, Node]) -> bool:
    """`operands` are what the parameters of the quantiser's kernel stand for."""
    x, scale, _ = quantiser.inputs
    if any(map(_sums, upstream([x], lambda node: () if isinstance(node.op, Quantise) else node.inputs))):
        return False  # its last bits depend on the order of a sum
    random = np.random.default_rng(0)

    @functools.cache
    def sample(node: Node) -> Array | None:
        """Values that the node may have. None if it is computed from floats that come from outside."""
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


def _sums(node: Node) -> bool:
    if isinstance(node.op, ops.Reduce):
        return node.op.reduce_op is ReduceOp.SUM
    return isinstance(node.op, ops.Contraction | ops.Softmax)
