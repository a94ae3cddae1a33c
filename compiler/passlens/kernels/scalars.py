"""Turns the nodes of a fused op into scalar values, by asking each node for its element at a position."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passlens.ir import build, codes, ops, views
from passlens.ir.caches import Append
from passlens.ir.fast_quantise import ConvertFloat8, LowByte
from passlens.ir.graph import Node
from passlens.ir.index import Bound, Guard, Index, Lookup, Position, Var, offset
from passlens.ir.lengths import Bounded, under_bounds
from passlens.ir.ops import Fn
from passlens.ir.quantisation import Unpack
from passlens.ir.types import DType, TensorType
from passlens.kernels.description import Apply, Convert, Inside, LastByte, Literal, Load, Recoded, Reduced, Value
from passlens.kernels.rounding import Roundings


class Scalars:
    """Builds a kernel's list of values. Equal values share one number, and views become index expressions."""

    def __init__(self, parameters: Sequence[Node], stored: Sequence[TensorType], roundings: Roundings) -> None:
        self._roundings = roundings
        self.values: list[Value] = []
        self._buffers = {node: (number, stored[number]) for number, node in enumerate(parameters)}
        self._numbers: dict[str, int] = {}
        self._elements: dict[tuple[Node, Position, Guard], int] = {}
        self._given: dict[Node, int] = {}
        self._codes: dict[tuple[int, DType], int] = {}  # for each decoded value, the byte that encodes it

    def add(self, value: Value) -> int:
        """Returns the value's number, and appends the value if it is new."""
        # Values are compared as text, since 0.0 == -0.0 and NaN != NaN.
        number = self._numbers.setdefault(repr(value), len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def apply(self, fn: Fn, *arguments: int) -> int:
        return self.add(Apply(DType.BOOL if fn in ops.PREDICATES else self.values[arguments[-1]].dtype, fn, arguments))

    def define(self, node: Node, position: Position, value: int) -> None:
        """Records the value of a node at a position, for a node that the anchor computes."""
        self._elements[node, position, ()] = self._rounded(node, value)

    def give(self, node: Node, value: int) -> None:
        """Records the value of a node that the schedule computes at the one position at which it is read."""
        self._given[node] = value

    def element(self, node: Node, position: Position, guard: Guard = ()) -> int:
        """Returns the number of the node's value at a position. The value is valid only where the guard holds."""
        key = node, position, guard
        if key not in self._elements:
            self._elements[key] = self._rounded(node, self._compute(node, position, guard))
        return self._elements[key]

    def padded(self, node: Node, position: Position, guard: Guard, fill: float) -> int:
        """Returns the number of the node's value at a position, which is `fill` where that lies outside the node."""
        return self._guarded(node, position, guard, tuple(map(Bound, position, node.shape)), fill)

    def length(self, lengths: Node, slot: int) -> int:
        """Returns the number of one of a padded graph's lengths."""
        return self.element(lengths, (Index.of(slot),))

    def _bounded(self, node: Node, op: Bounded, position: Position, guard: Guard) -> int:
        """Returns the value of a `Bounded`: a guarded load if it can be one, and otherwise a selection."""
        (x, lengths), period = node.inputs, op.stride * op.extent
        if op.fill is None:
            return self.element(x, position, guard)
        length = Index.of(Lookup(self.length(lengths, op.slot), op.extent + 1))
        index = position[op.axis] if period == x.shape[op.axis] else position[op.axis] % period
        within = (Bound(length * op.stride - index - 1, length.high * op.stride - min(index.low, 0)),)
        if isinstance(under_bounds(x).op, ops.Input):
            return self._guarded(x, position, guard, within, op.fill)
        filler = self.add(Literal(node.dtype.compute, op.fill))
        return self.apply(Fn.WHERE, self.add(Inside(DType.BOOL, within)), self.element(x, position, guard), filler)

    def _guarded(self, node: Node, position: Position, guard: Guard, bounds: Guard, fill: float) -> int:
        bounds = tuple(bound for bound in bounds if not bound.always)
        filler = self.add(Literal(node.dtype.compute, fill))
        if any(bound.never for bound in bounds):
            return filler
        number = self.element(node, position, guard + bounds)
        if not bounds:
            return number
        if fill == 0 and (number, node.dtype) in self._codes:  # zero is encoded as the byte 0
            return self._decoded(self._filled(self._codes[number, node.dtype], guard, bounds, 0), node.dtype)
        return self._filled(number, guard, bounds, fill)

    def _filled(self, number: int, guard: Guard, bounds: Guard, fill: float) -> int:
        value = self.values[number]
        if isinstance(value, Load) and (value.guard == guard + bounds or value.fill == fill):
            return self.add(Load(value.dtype, value.buffer, value.index, value.guard, fill))
        return self.apply(Fn.WHERE, self.add(Inside(DType.BOOL, bounds)), number, self.add(Literal(value.dtype, fill)))

    def _rounded(self, node: Node, number: int) -> int:
        if node in self._roundings.multiplications:
            # Adding zero makes the compiler form its FMA here, so no later addition sees the product unrounded.
            number = self.apply(Fn.ADD, number, self.add(Literal(node.dtype.compute, 0.0)))
        to, value = self._roundings.to_half.get(node), self.values[number]
        if to is None or (isinstance(value, Convert) and value.to is to):
            return number
        return self.add(Convert(DType.F32, to, number))

    def _compute(self, node: Node, position: Position, guard: Guard) -> int:
        dtype = node.dtype.compute
        if node in self._given:
            return self._given[node]
        match node.op:
            case ops.Input():
                buffer, stored = self._buffers[node]
                if stored.dtype.is_storage_only:
                    code = self.add(Load(DType.U8, buffer, offset(position, stored.strides), guard))
                    return self._decoded(code, stored.dtype)
                return self.add(Load(dtype, buffer, offset(position, stored.strides), guard))
            case ops.Constant() if (number := build.uniform_value(node)) is not None:
                return self.add(Literal(dtype, number))
            case ops.Pointwise(fn):
                arguments = [self.element(operand, position, guard) for operand in node.inputs]
                return arguments[0] if fn is Fn.COPY else self.apply(fn, *arguments)
            case ops.Cast(to):
                argument = self.element(node.inputs[0], position, guard)
                if to.is_storage_only:
                    return self._decoded(self.as_stored(argument, to), to)
                return argument if self.values[argument].dtype is to else self.add(Convert(dtype, to, argument))
            case LowByte(to):
                return self.add(LastByte(to, self.element(node.inputs[0], position, guard)))
            case ConvertFloat8(to):
                (x,) = node.inputs
                argument = self.element(x, position, guard)
                if to.is_storage_only:
                    return self._decoded(self.add(Recoded(DType.U8, to, argument)), to)
                return self.add(Recoded(to, x.dtype, self.as_stored(argument, x.dtype)))
            case ops.Composite():
                return self._inline(node.op.expand, *(self.element(x, position, guard) for x in node.inputs))
            case Unpack():
                return self._unpacked(node.inputs[0], node.op, position, guard)
            case views.View():
                return self.element(node.inputs[0], node.op.source(position, node.inputs[0].shape), guard)
            case views.Pad(before, _, fill):
                inner = tuple(index - low for index, low in zip(position, before, strict=True))
                return self.padded(node.inputs[0], inner, guard, fill)
            case Bounded():
                return self._bounded(node, node.op, position, guard)
            case views.Concat(axis):
                return self._concat(node.inputs, axis, position, guard)
            case views.Take():
                return self.element(node.inputs[0], self.gathered(node, position, guard), guard)
            case ops.Reduce(reduce_op):  # an attention's queries may have a norm, whose sums run over its depth
                depth = Index.of(Var("depth", node.inputs[0].shape[-1]))
                return self.add(Reduced(dtype, reduce_op, self.element(node.inputs[0], (*position[:-1], depth), guard)))
        raise TypeError(f"{node} is not at the anchor's position")

    def gathered(self, gather: Node, position: Position, guard: Guard = ()) -> Position:
        """Maps a position in a gather's result to the position in its data."""
        assert isinstance(gather.op, views.Take)
        (data, indices), axis = gather.inputs, gather.op.axis
        return _with(position, axis, self._lookup(self.element(indices, position, guard), data.shape[axis]))

    def appended(self, append: Node, position: Position) -> Position:
        """Maps a position among an `Append`'s new elements to the position in its cache."""
        assert isinstance(append.op, Append)
        (cache, new, starts), axis = append.inputs, append.op.axis
        if build.uniform_value(starts) == 0:
            return position
        own = views.Broadcast(new.shape).source(position, starts.shape)
        start = self._lookup(self.element(starts, own), cache.shape[axis] - new.shape[axis] + 1)
        return _with(position, axis, position[axis] + start)

    def scattered(self, scatter: Node, position: Position) -> tuple[Position, int]:
        """Maps a position among a `ScatterSum`'s updates to the position in its result, and to the term added there."""
        index, update = (self.element(operand, position) for operand in scatter.inputs)
        row = self._clamped(index, scatter.shape[1])
        zero = self.add(Literal(self.values[update].dtype, 0))
        term = self.apply(Fn.WHERE, self.apply(Fn.EQ, row, index), update, zero)
        return _with(position, 1, Index.of(Lookup(row, scatter.shape[1]))), term

    def as_stored(self, number: int, dtype: DType) -> int:
        """Returns the value to write to a tensor of this type: the encoded byte for a coded type, or else the value."""
        if not dtype.is_storage_only:
            return number
        if (number, dtype) in self._codes:
            return self._codes[number, dtype]
        return self._inline(lambda x: codes.encode(x, dtype), number)

    def _decoded(self, code: int, dtype: DType) -> int:
        number = self._inline(lambda x: codes.decode(x, dtype), code)
        self._codes[number, dtype] = code
        return number

    def _unpacked(self, packed: Node, op: Unpack, position: Position, guard: Guard) -> int:
        byte = self.element(packed, (*position[:-1], position[-1] // op.per_byte), guard)
        field = byte
        for place in range(1, op.per_byte):
            is_here = self.add(Inside(DType.BOOL, (Bound(position[-1] % op.per_byte - place, 1),)))
            shifted = self.apply(Fn.SHR, byte, self.add(Literal(DType.U8, place * op.to.bits)))
            field = self.apply(Fn.WHERE, is_here, shifted, field)
        return self._inline(lambda x: codes.decode(x, op.to), field)

    def _inline(self, function: Callable[..., Node], *arguments: int) -> int:
        """Applies a function that builds IR nodes to scalar values, and returns the number of its result."""
        operands = []
        for number in arguments:
            value = self.values[number]
            if isinstance(value, Literal):
                operands.append(build.constant(value.value, value.dtype))
            else:
                operands.append(Node(ops.Input("argument", TensorType(value.dtype, ()))))
                self._elements[operands[-1], (), ()] = number
        return self.element(function(*operands), ())

    def _concat(self, parts: Sequence[Node], axis: int, position: Position, guard: Guard) -> int:
        """Selects among a concat's parts by halving them, so that the selects nest only logarithmically deep."""
        if len(parts) == 1:
            return self.element(parts[0], position, guard)
        first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        split, rest = (sum(part.shape[axis] for part in half) for half in (first, second))
        early, late = Bound(position[axis], split), Bound(position[axis] - split, rest)
        shifted = _with(position, axis, late.index)
        if late.never:
            return self._concat(first, axis, position, guard)
        if early.never:
            return self._concat(second, axis, shifted, guard)
        a = self._concat(first, axis, position, (*guard, early))
        b = self._concat(second, axis, shifted, (*guard, late))
        return self.apply(Fn.WHERE, self.add(Inside(DType.BOOL, (early,))), a, b)

    def _lookup(self, index: int, size: int) -> Index:
        """Wraps a negative index and clamps the rest, so that no index leads outside its buffer."""
        zero, count = (self.add(Literal(self.values[index].dtype, number)) for number in (0, size))
        wrapped = self.apply(Fn.WHERE, self.apply(Fn.LT, index, zero), self.apply(Fn.ADD, index, count), index)
        return Index.of(Lookup(self._clamped(wrapped, size), size))

    def _clamped(self, index: int, size: int) -> int:
        zero, last = (self.add(Literal(self.values[index].dtype, number)) for number in (0, size - 1))
        return self.apply(Fn.MIN, self.apply(Fn.MAX, index, zero), last)


def _with(position: Position, axis: int, index: Index) -> Position:
    return (*position[:axis], index, *position[axis + 1 :])
