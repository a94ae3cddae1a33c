"""Evaluates the values that depend on sizes but not on data, such as a reshape's shape, at every size in a range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from passlens.frontend.statics import StaticValues, unvisited
from passlens.ir import build, ops, symbolic, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node, Op
from passlens.ir.lengths import Iota, Sizes
from passlens.ir.ops import Fn
from passlens.ir.symbolic import Length, NeedsExactSize, Table
from passlens.ir.types import Array, DType, compact

_MAX_ELEMENTS = 256  # a shape, or a few; each element is a table
_MAX_EXACT_PRODUCT = 1 << 62  # a product below this cannot overflow

# The value of one element: a NumPy scalar, a Length for a signed integer, or else a Table.
Element = Any


class SizeValues(StaticValues):
    """The compile-time values of an import for a range. A value that varies with a size is no constant."""

    is_for_a_range = True

    def __init__(self) -> None:
        super().__init__()
        self._varies: dict[Node, bool] = {}
        self._elements: dict[Node, list[Element] | None] = {}

    def may_vary(self, root: Node) -> bool:
        """Returns whether a node is computed from a size that varies, or has one in its shape or its start."""
        for node in unvisited(root, self._varies):
            is_source = isinstance(node.op, Sizes | Iota) or symbolic.varies(*node.shape)
            is_source = is_source or (isinstance(node.op, views.View) and symbolic.varies(*astuple(node.op)))
            self._varies[node] = is_source or any(self._varies[operand] for operand in node.inputs)
        return self._varies[root]

    def get(self, root: Node) -> Array | None:
        if not self.may_vary(root):
            return super().get(root)
        elements = self.elements(root)
        if elements is None or any(isinstance(element, Length | Table) for element in elements):
            return None
        return np.array(elements, root.dtype.numpy).reshape(root.shape)

    def sizes(self, root: Node) -> Sequence[Element] | None:
        if self.sources(root) or not self.may_vary(root):
            return None
        if (elements := self.elements(root)) is None:
            raise NeedsExactSize("needs a value at compile time that is computed from a tensor of varying size")
        return [element.item() if isinstance(element, np.generic) else element for element in elements]

    def is_zero(self, node: Node) -> bool:
        """Returns whether the node is a broadcast of the number 0."""
        while isinstance(node.op, views.Broadcast | views.Reshape):
            (node,) = node.inputs
        value = self.get(node) if node.type.size == 1 else ops.value_of(node)
        return value is not None and not compact(value).any()

    def elements(self, root: Node) -> list[Element] | None:
        """Returns a small tensor's elements in row-major order, or None if they are not known for every size."""
        if self.sources(root):
            return None
        for node in unvisited(root, self._elements, lambda node: node.inputs if self.may_vary(node) else ()):
            self._elements[node] = self._evaluate(node)
        return self._elements[root]

    def _evaluate(self, node: Node) -> list[Element] | None:
        if symbolic.varies(*node.shape) or node.type.size > _MAX_ELEMENTS:
            return None
        if not self.may_vary(node):
            value = super().get(node)
            return None if value is None else list(value.flat)
        operands = [elements for x in node.inputs if (elements := self._elements[x]) is not None]
        if len(operands) < len(node.inputs):
            return None
        match node.op:
            case Sizes(values):
                return [size if isinstance(size, Length) else np.int64(size) for size in values]
            case ops.Pointwise() | ops.Cast():
                dtypes = [operand.dtype for operand in node.inputs]
                return [_apply(node.op, dtypes, arguments) for arguments in zip(*operands, strict=True)]
            case views.View() | views.Concat() if not symbolic.varies(*astuple(node.op)):
                return _moved(node, operands)
            case views.Take() if (indices := self.get(node.inputs[1])) is not None:
                return _moved(node, operands[:1], indices)
            case ops.Reduce(reduce_op, axes) if operands[0]:
                (x,), pairwise = node.inputs, functools.partial(_apply, ops.Pointwise(reduce_op.fn), [node.dtype] * 2)
                numbers = np.moveaxis(np.arange(x.type.size).reshape(x.shape), axes, range(-len(axes), 0))
                rows = ([operands[0][number] for number in row] for row in numbers.reshape(node.type.size, -1))
                return [functools.reduce(lambda *pair: pairwise(pair), row) for row in rows]
        return None


def _moved(node: Node, operands: Sequence[list[Element]], *indices: Array) -> list[Element]:
    """Evaluates an op that moves elements, by applying it to their numbers."""
    pool: list[Element] = []
    numbers = []
    for operand, elements in zip(node.inputs, operands, strict=False):
        numbers.append(np.arange(len(pool), len(pool) + len(elements)).reshape(operand.shape))
        pool += elements
    arrays = [*numbers, *indices]
    return [pool[number] for number in evaluate(Node(node.op, list(map(build.constant, arrays))), arrays).flat]


def _apply(op: Op, dtypes: Sequence[DType], arguments: Sequence[Element]) -> Element:
    """Evaluates a pointwise op or a cast on one element, with the evaluator that folds constants."""
    if (factored := _factored(op, dtypes, arguments)) is not None:
        return factored if isinstance(factored, Length) else dtypes[-1].numpy.type(factored)

    def on_arrays(*arrays: Any) -> Array:
        typed = [np.asarray(x).astype(dtype.numpy) for x, dtype in zip(arrays, dtypes, strict=True)]
        spread = np.broadcast_arrays(*typed)
        return evaluate(Node(op, list(map(build.constant, spread))), spread)

    def computed() -> Element:
        table = symbolic.combine(on_arrays, *arguments).simplified()
        if not table.symbols:
            return table.values[()]
        return table.as_size() if table.values.dtype.kind == "i" else table

    return symbolic.remembered((op, *dtypes), arguments, computed)


def _factored(op: Op, dtypes: Sequence[DType], arguments: Sequence[Element]) -> int | None:
    """Multiplies or exactly divides positive sizes without a table of all their symbols. Returns None otherwise."""
    if not isinstance(op, ops.Pointwise) or dtypes[-1] is not DType.I64 or op.fn not in (Fn.MUL, Fn.DIV):
        return None
    a, b = (size if isinstance(size, Length) else int(size) for size in arguments)
    if min(map(symbolic.least, (a, b))) < 1 or math.prod(map(symbolic.largest, (a, b))) > _MAX_EXACT_PRODUCT:
        return None
    size: int = a * b if op.fn is Fn.MUL else a // b
    return size
