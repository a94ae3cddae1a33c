"""Rewrites the Q/DQ nodes inside each kernel to take fewer instructions, and to load their scales from memory.

If scales were literals in the code, each layer of a model would need its own kernel to be built and tuned.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, fast_quantise, ops, views
from passlens.ir.build import apply, cast, mul, sub
from passlens.ir.fast_quantise import ROUNDER, ConvertFloat8, RoundToSteps
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import Dequantise, Quantise, is_quantised
from passlens.ir.types import Array, DType, TensorType, compact
from passlens.ir.views import under_views
from passlens.passes.analysis.fused_ops import fused_nodes, operands_of
from passlens.passes.analysis.rounding_ties import may_tie
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder

_SAFE_SCALES = 2.0**-60, 2.0**60  # in this range, reciprocals and remainders are far from float32's limits


def shorten_quantisers(graph: Graph, context: Context) -> Graph:
    kernels = {node: fused for node, fused in fused_nodes(graph) if is_quantised(fused.body)}
    if not kernels:
        return graph
    new = Rebuilder(graph)
    for node in new.walk(kernels):
        context.rewrites["quantised_kernel"] += 1
        body = _Body(node, kernels[node].body, context)
        op = replace(kernels[node], body=body.graph)
        new.replace(node, Node(op, [*new.operands(node), *body.more_operands], node.origin))
    return new.graph()


class _Body:
    """A kernel's body with cheaper Q/DQ nodes, and the extra operand that holds their scales and zero points."""

    def __init__(self, kernel: Node, body: Graph, context: Context) -> None:
        self._operands, self._float8 = operands_of(kernel), context.traits.float8_types
        self._steps: dict[Node, tuple[Node, Node]] = {}  # for each int8 or uint8 result, its steps and zero point
        self._new = Rebuilder(body)
        self._loads: dict[tuple[Node, int], Node] = {}
        inputs, self.more_operands = {}, []
        if numbers := _varying_numbers(body):
            name = f"in{len(body.inputs)}"
            inputs[name] = Node(ops.Input(name, TensorType(DType.F32, (len(numbers),))))
            self.more_operands.append(build.constant(list(numbers.values()), DType.F32))
            self._loads = {key: build.slice_axis(inputs[name], 0, at, 1) for at, key in enumerate(numbers)}
        for node in self._new.walk():
            self._new.replace(node, self._simplified(node), node.origin or ())
        self.graph = self._new.graph(inputs).without_dead_nodes()

    def _simplified(self, node: Node) -> Node:
        """Returns the replacement for one node of the body."""
        operands = [self._operand(node, number) for number in range(len(node.inputs))]
        if isinstance(node.op, Quantise) and node.inputs[0].dtype is DType.F32 and self._is_safe(node.inputs[1]):
            return self._quantised(node, node.op, *operands)
        if isinstance(node.op, Dequantise):
            return self._dequantised(node, *operands)
        if isinstance(node.op, views.Rearrangement) and node.inputs[0] in self._steps:
            steps, zero = self._steps[node.inputs[0]]
            self._steps[node] = node.with_inputs([steps]), node.with_inputs([zero])
        return node.with_inputs(operands)

    def _operand(self, node: Node, number: int) -> Node:
        """Returns a node's new operand, which is a load if it was a number that differs between layers."""
        operand = node.inputs[number]
        if (load := self._loads.get((node, number))) is None:
            return self._new.replaced[operand]
        return build.broadcast(cast(build.reshape(load, ()), operand.dtype), operand.shape)

    def _quantised(self, node: Node, op: Quantise, x: Node, scale: Node, zero: Node) -> Node:
        exact = may_tie(node, self._operands) if op.to.is_storage_only else self._needs_exact_quotient(node)
        if not exact and isinstance(x.op, Dequantise) and self._is_safe_scalar(node.inputs[0].inputs[1]):
            # One multiplication applies both scales.
            one = build.full(x.shape, 1, DType.F32)
            x, scale = x.with_inputs([x.inputs[0], one, x.inputs[2]]), build.div(scale, x.inputs[1])
        if op.to in (DType.I8, DType.U8):
            self._steps[node] = Node(RoundToSteps(op.to, exact), [x, scale, zero]), zero
            return fast_quantise.quantised_byte(*self._steps[node])
        if op.to in self._float8 and op.saturate and build.uniform_value(zero) == 0:
            ratio = apply(Fn.QUOTIENT, x, scale) if exact else mul(x, build.div(1, scale))
            return Node(ConvertFloat8(op.to), [ratio])
        return node.with_inputs([x, scale, zero])

    def _dequantised(self, node: Node, values: Node, scale: Node, zero: Node) -> Node:
        if node.inputs[0] in self._steps and zero.dtype is values.dtype:
            steps, own_zero = self._steps[node.inputs[0]]
            # The steps are still floats, so reading them saves converting the byte back.
            centre = build.add(sub(cast(zero, DType.F32), cast(own_zero, DType.F32)), ROUNDER)
            values, zero = sub(steps, centre), build.full(node.shape, 0, DType.F32)
        elif values.dtype in self._float8 and build.uniform_value(zero) == 0:
            values, zero = Node(ConvertFloat8(DType.F32), [values]), build.full(node.shape, 0, DType.F32)
        return node.with_inputs([values, scale, zero])

    def _known(self, scale: Node) -> Array | None:
        """Returns the value of a scale, if it is a constant."""
        source = under_views(scale)
        value = ops.value_of(self._operands.get(source, source))
        return None if value is None else compact(value)

    def _is_safe(self, scale: Node) -> bool:
        value = self._known(scale)
        return value is not None and bool(_SAFE_SCALES[0] <= value.min() and value.max() <= _SAFE_SCALES[1])

    def _is_safe_scalar(self, scale: Node) -> bool:
        return self._is_safe(scale) and build.uniform_value(scale) is not None

    def _needs_exact_quotient(self, q_node: Node) -> bool:
        """Returns whether a Q may meet ties, so that its division must be exact.

        With scales that are powers of two, even a sum is exact and can give a tie.
        """
        scales = self._known(q_node.inputs[1])
        return scales is None or bool((np.frexp(scales)[0] == 0.5).any()) or may_tie(q_node, self._operands)


def _varying_numbers(body: Graph) -> dict[tuple[Node, int], float]:
    """Returns the scales, clipping limits and zero points that differ between layers.

    Each is keyed by the node that reads it and its operand number there.
    """
    scales, zeros = {}, {}
    for node in body.nodes:
        if isinstance(node.op, Quantise | Dequantise):
            scale, zero = node.inputs[1:]
            if scale.dtype is DType.F32 and (number := build.uniform_value(scale)) not in (None, 1):
                scales[node, 1] = number
            if zero.dtype in (DType.I8, DType.U8) and (number := build.uniform_value(zero)) is not None:
                zeros[node, 2] = number
            clip = node.inputs[0]
            while clip.dtype is DType.F32 and (ops.is_fn(clip, Fn.MIN) or ops.is_fn(clip, Fn.MAX)):
                if limit := build.uniform_value(clip.inputs[1]):
                    scales[clip, 1] = limit
                clip = clip.inputs[0]
    return scales | zeros if any(zeros.values()) else scales
