"""Makes each matmul operand contiguous, where the kernel would otherwise load it one element at a time.

Triton pipelines only loads of aligned vectors, and a matmul loads each operand once for every tile of the other. So a
transposed or strided operand can make it ten times slower. The pass has two remedies:

- If the operand has its K axis in another order, as a flattened channels-last image does, the constant weights take
  that order too. This costs nothing.
- Otherwise a pointwise kernel copies the operand once, if the matmul would load it often enough to repay that.
"""

from __future__ import annotations

import math

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import Digit, Index, Var, axis_variables, offset
from passlens.ir.types import TensorType
from passlens.passes.analysis.fused_ops import fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.rebuild import Rebuilder

_VECTOR, _VECTOR_OF_BYTES = 8, 16  # elements
_TILE = 128  # the usual side of a matmul's tile
# These costs are in loads of single elements by a matmul.
_LAUNCH_COST = 1 << 19
_COPIED_ELEMENT_COST = 0.5


def copy_strided_operands(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    strided = {kernel: found for kernel, fused in fused_nodes(graph) if (found := _strided_operands(kernel, fused))}
    if not strided:
        return graph
    new = Rebuilder(graph)
    for kernel in new.walk(strided):
        edited = EditedKernel(kernel, new.operands(kernel))
        for operand in strided[kernel]:
            if _reorder_k(graph, kernel, operand, edited):
                context.rewrites["reorder_k"] += 1
            elif operand.is_worth_a_copy and (copied := operand.contiguous_type()):
                edited.set_operand(operand.matmul, operand.side, edited.stored_apart(operand.node, copied))
                context.rewrites["copy_operand"] += 1
        if edited.is_changed:
            new.replace(kernel, edited.node(), kernel.origin or ())
    return new.graph().without_dead_nodes() if context.rewrites else graph


class _Operand:
    """An operand of a matmul that is a view of a tensor in memory. `side` is 0 for the first, and 1 for the second."""

    def __init__(self, matmul: Node, side: int, stored: TensorType) -> None:
        self.matmul, self.side, self.stored, self.node = matmul, side, stored, matmul.inputs[side]
        *batch, rows, columns = self.node.shape
        row, column = Var("row", rows), Var("column", columns)
        self.k, other = (row, column) if side else (column, row)
        self._axes = {variable: len(batch) + (variable is column) for variable in (self.k, other)}
        position = (*axis_variables(batch), Index.of(row), Index.of(column))
        self.address = offset(views.source_of(self.node, position)[1], stored.strides)
        self._vector = _VECTOR_OF_BYTES if stored.dtype.size == 1 else _VECTOR

    @property
    def is_in_vectors(self) -> bool:
        return any(map(self._has_vectors_along, self._axes))

    def _has_vectors_along(self, variable: Var) -> bool:
        if variable.extent % self._vector:
            return False
        vector, lane = Var("vector", variable.extent // self._vector), Var("lane", self._vector)
        start = self.address.substitute({variable: Index.of(vector) * self._vector + Index.of(lane)}) - Index.of(lane)
        return lane not in start.atoms() and (start % self._vector).high == 0

    @property
    def is_worth_a_copy(self) -> bool:
        loads = math.ceil(self.matmul.shape[-2 if self.side else -1] / _TILE)
        return self.node.type.size * (loads - _COPIED_ELEMENT_COST) > _LAUNCH_COST

    def contiguous_type(self) -> TensorType | None:
        """Returns a layout with aligned vectors, along K if possible, or None if neither side is whole vectors."""
        aligned = (axis for variable, axis in self._axes.items() if variable.extent % self._vector == 0)
        return next(map(self.node.type.with_innermost, aligned), None)

    def k_strides(self) -> dict[Digit, int]:
        """Returns the stride of each digit of K, from the highest digit down."""
        k = Index.of(self.k)
        digits = {atom: stride for atom, stride in self.address.terms if isinstance(atom, Digit) and atom.base == k}
        return dict(sorted(digits.items(), key=lambda item: -item[0].divisor))


def _strided_operands(kernel: Node, fused: ops.Fused) -> list[_Operand]:
    """Returns the operands of a kernel's matmuls that are views of activations, and have no aligned vectors."""
    tensors, found = operands_of(kernel), []
    for matmul in (node for node in fused.body.nodes if isinstance(node.op, ops.Dot)):
        for side in (1,) if fused.anchor is ops.Anchor.ATTENTION else (0, 1):  # queries are loaded only once
            source = matmul.inputs[side]
            while isinstance(source.op, views.View):
                (source,) = source.inputs
            if (tensor := tensors.get(source)) and not isinstance(tensor.op, ops.Constant):
                found.append(_Operand(matmul, side, tensor.type))
    return [operand for operand in found if not operand.is_in_vectors]


def _reorder_k(graph: Graph, kernel: Node, operand: _Operand, edited: EditedKernel) -> bool:
    """Makes the matmul sum over K in the order in which its first operand is stored. Returns whether it could."""
    x, w = operand.matmul.inputs
    weights = operands_of(kernel).get(w)
    value = ops.value_of(weights) if weights and graph.sole_user(weights) else None
    sizes, strides = [digit.extent for digit in operand.k_strides()], list(operand.k_strides().values())
    if value is None or x.rank != 2 or math.prod(sizes) != operand.k.extent:
        return False
    order = sorted(range(len(sizes)), key=lambda digit: -strides[digit])
    split = build.transpose(build.reshape(x, (x.shape[0], *sizes)), (0, *(digit + 1 for digit in order)))
    rows = build.reshape(split, x.shape)
    if not _Operand(operand.matmul.with_inputs([rows, w]), 0, operand.stored).is_in_vectors:
        return False
    # This is a view, so a large model's weights are still read only when they are uploaded.
    reordered = value.reshape(*sizes, -1).transpose(*order, len(sizes))
    stored = TensorType(w.dtype, reordered.shape).ordered((len(sizes), *range(len(sizes))))
    parameter = edited.parameter(Node(ops.Constant(reordered, stored)))
    edited.set_operand(operand.matmul, 0, rows)
    edited.set_operand(operand.matmul, 1, build.reshape(parameter, w.shape))
    return True
