"""Makes each matmul operand contiguous, where the kernel would otherwise load it one element at a time.

Triton pipelines only loads of aligned vectors, and a matmul loads each operand once for every tile of the other. So a
transposed or strided operand can make it ten times slower. The pass has two remedies:

- If the operand has its K axis in another order, as a flattened channels-last image does, the constant weights take
  that order too. This costs nothing.
- Otherwise a pointwise kernel copies the operand once, if the matmul would load it often enough to repay that. If
  K is stored in short runs, as in a flattened channels-first image, the copy and the weights take the reverse order.
  The copy is then a transpose, which is done in tiles.

A convolution's operand gets a channels-last copy in the same way, as after a channel shuffle or for filters that are an
input of the model.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import Digit, Index, Var, axis_variables, offset, unflatten
from passlens.ir.ops import VECTOR_BYTES, VECTOR_ELEMENTS
from passlens.ir.types import Array, TensorType
from passlens.passes.analysis.fused_ops import fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.editing import EditedKernel
from passlens.passes.rebuild import Rebuilder

_LONG_RUN = 32  # a copy reads runs of this many elements well enough as they are
_TILE = 128  # the usual side of a matmul's tile
# These costs are in loads of single elements by a matmul.
_LAUNCH_COST = 1 << 19
_COPIED_ELEMENT_COST = 0.5


def copy_strided_operands(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    strided = {kernel: found for kernel, fused in fused_nodes(graph) if (found := _strided_operands(kernel, fused))}
    images = {kernel: sides for kernel, fused in fused_nodes(graph) if (sides := _strided_images(kernel, fused))}
    if not (strided or images):
        return graph
    new = Rebuilder(graph)
    for kernel in new.walk(strided.keys() | images.keys()):
        edited = EditedKernel(kernel, new.operands(kernel))
        for conv, side in images.get(kernel, ()):
            image = conv.inputs[side]
            edited.set_operand(conv, side, edited.stored_apart(image, image.type.with_innermost(1)))
            context.rewrites["copy_operand"] += 1
        for operand in strided.get(kernel, ()):
            weights = _own_weights(graph, kernel, operand)
            if weights is not None and operand.in_order(operand.stored_order).is_in_vectors:
                _reorder_k(operand, operand.stored_order, weights, edited)
                context.rewrites["reorder_k"] += 1
            elif operand.is_worth_a_copy and (copied := operand.contiguous_type()):
                source = operand.node
                if weights is not None and operand.has_short_runs:
                    source = _reorder_k(operand, operand.stored_order[::-1], weights, edited)
                edited.set_operand(operand.matmul, operand.side, edited.stored_apart(source, copied))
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
        self._vector = _vector_size(stored)

    @property
    def is_in_vectors(self) -> bool:
        return any(_has_vectors(self.address, variable, self._vector) for variable in self._axes)

    @property
    def is_worth_a_copy(self) -> bool:
        return _is_worth_a_copy(self.node, math.ceil(self.matmul.shape[-2 if self.side else -1] / _TILE))

    def contiguous_type(self) -> TensorType | None:
        """Returns a layout with aligned vectors, along K if possible, or None if neither side is whole vectors."""
        aligned = (axis for variable, axis in self._axes.items() if variable.extent % self._vector == 0)
        return next(map(self.node.type.with_innermost, aligned), None)

    def k_strides(self) -> dict[Digit, int]:
        """Returns the stride of each digit of K, from the highest digit down."""
        k = Index.of(self.k)
        digits = {atom: stride for atom, stride in self.address.terms if isinstance(atom, Digit) and atom.base == k}
        return dict(sorted(digits.items(), key=lambda item: -item[0].divisor))

    @property
    def k_sizes(self) -> list[int]:
        return [digit.extent for digit in self.k_strides()]

    @property
    def stored_order(self) -> list[int]:
        """The numbers of K's digits, from the outermost in memory to the innermost."""
        strides = list(self.k_strides().values())
        return sorted(range(len(strides)), key=lambda digit: -strides[digit])

    @property
    def has_short_runs(self) -> bool:
        """Whether K is contiguous only for a few elements, and its outermost digit is longer."""
        outermost, innermost = (self.k_sizes[self.stored_order[end]] for end in (0, -1))
        return min(self.k_strides().values()) == 1 and innermost < _LONG_RUN <= outermost

    def in_order(self, order: Sequence[int]) -> _Operand:
        """Returns the first operand of a 2D matmul with the digits of K in another order."""
        x, w = self.matmul.inputs
        digits = build.transpose(build.reshape(x, (x.shape[0], *self.k_sizes)), (0, *(digit + 1 for digit in order)))
        return _Operand(self.matmul.with_inputs([build.reshape(digits, x.shape), w]), 0, self.stored)


def _vector_size(stored: TensorType) -> int:
    return VECTOR_BYTES if stored.dtype.size == 1 else VECTOR_ELEMENTS


def _has_vectors(address: Index, variable: Var, size: int) -> bool:
    """Returns whether the address runs along the variable in aligned vectors of this many elements."""
    if variable.extent % size:
        return False
    vector, lane = Var("vector", variable.extent // size), Var("lane", size)
    start = address.substitute({variable: Index.of(vector) * size + Index.of(lane)}) - Index.of(lane)
    return lane not in start.atoms() and (start % size).high == 0


def _is_worth_a_copy(operand: Node, loads: float) -> bool:
    """Returns whether a copy pays for an operand of which each element is loaded this often."""
    return operand.type.size * (loads - _COPIED_ELEMENT_COST) > _LAUNCH_COST


def _viewed_activation(operand: Node, tensors: Mapping[Node, Node]) -> TensorType | None:
    """Returns the type of the tensor in memory that an operand is a view of, unless that is a constant."""
    while isinstance(operand.op, views.View):
        (operand,) = operand.inputs
    tensor = tensors.get(operand)
    return tensor.type if tensor and not isinstance(tensor.op, ops.Constant) else None


def _strided_images(kernel: Node, fused: ops.Fused) -> list[tuple[Node, int]]:
    """Returns a kernel's convolution with the side of each operand that should be copied to channels-last."""
    found = []
    for conv in (node for node in fused.body.nodes if isinstance(node.op, ops.Conv)):
        filters, channels, *taps = conv.inputs[1].shape
        pixels = conv.type.size // filters
        for side, operand in enumerate(conv.inputs):
            stored = _viewed_activation(operand, operands_of(kernel))
            if stored is None or channels % (vector := _vector_size(stored)):
                continue
            channel, pixel = Var("channel", operand.shape[1]), Var("pixel", math.prod(operand.shape[2:]))
            first = Var("first", operand.shape[0])
            position = Index.of(first), Index.of(channel), *unflatten(Index.of(pixel), operand.shape[2:])
            address = offset(views.source_of(operand, position)[1], stored.strides)
            is_plain_matrix = side == 0 and max(taps) == 1 and conv.shape[2:] == operand.shape[2:]
            along = [channel, pixel] if is_plain_matrix else [channel]
            tiles = math.ceil((pixels if side else filters * channels / operand.shape[1]) / _TILE)
            reads = 1 if side else pixels * math.prod(taps) / (first.extent * pixel.extent)
            if _is_worth_a_copy(operand, tiles * reads) and not any(_has_vectors(address, x, vector) for x in along):
                found.append((conv, side))
    return found


def _strided_operands(kernel: Node, fused: ops.Fused) -> list[_Operand]:
    """Returns the operands of a kernel's matmuls that are views of activations, and have no aligned vectors."""
    tensors, found = operands_of(kernel), []
    for matmul in (node for node in fused.body.nodes if isinstance(node.op, ops.Dot)):
        for side in (1,) if fused.anchor is ops.Anchor.ATTENTION else (0, 1):  # queries are loaded only once
            if stored := _viewed_activation(matmul.inputs[side], tensors):
                found.append(_Operand(matmul, side, stored))
    return [operand for operand in found if not operand.is_in_vectors]


def _own_weights(graph: Graph, kernel: Node, operand: _Operand) -> Array | None:
    """Returns the matmul's constant weights, if they can follow this operand to another order of K's digits."""
    weights = operands_of(kernel).get(operand.matmul.inputs[1])
    has_digits = operand.node.rank == 2 and operand.k_sizes and math.prod(operand.k_sizes) == operand.k.extent
    return ops.value_of(weights) if weights and has_digits and graph.sole_user(weights) else None


def _reorder_k(operand: _Operand, order: Sequence[int], weights: Array, edited: EditedKernel) -> Node:
    """Makes the matmul sum over K's digits in this order. Returns its new first operand."""
    w, rows, count = operand.matmul.inputs[1], operand.in_order(order).node, len(order)
    # This is a view, so a large model's weights are still read only when they are uploaded.
    reordered = weights.reshape(*operand.k_sizes, -1).transpose(*order, count)
    stored = TensorType(w.dtype, reordered.shape).ordered((count, *range(count)))
    parameter = edited.parameter(Node(ops.Constant(reordered, stored)))
    edited.set_operand(operand.matmul, 0, rows)
    edited.set_operand(operand.matmul, 1, build.reshape(parameter, w.shape))
    return rows
