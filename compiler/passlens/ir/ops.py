"""The primitive ops that compute values. Ops that only move elements are in `views`."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from passlens.ir.graph import Graph, Node, Op
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import Array, DType, Shape, ShapeError, TensorType, compact


def require(condition: bool, message: str, *operands: TensorType) -> None:
    """Raises a ShapeError with the message and the operands' types, unless the condition holds."""
    if not condition:
        raise ShapeError(f"{message} ({', '.join(map(str, operands))})" if operands else message)


class Input(Op, frozen=True):
    mnemonic = "input"

    label: str
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type


class Constant(Op, frozen=True, eq=False):
    """A tensor known at compile time. `value` may be a broadcast view, and is converted to `stored` on upload."""

    mnemonic = "constant"

    value: Array | JoinedWeights
    stored: TensorType | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *operands: TensorType) -> TensorType:
        return self.stored or TensorType(DType.of(self.value.dtype), self.value.shape)

    def __reduce__(self) -> tuple[Callable[..., Constant], tuple[object, ...]]:
        """Pickles the constant compactly. NumPy would expand a broadcast view."""
        if isinstance(self.value, JoinedWeights):
            return Constant, (self.value, self.stored)
        return _broadcast_constant, (compact(self.value), self.value.shape, self.stored)


def _broadcast_constant(value: Array, shape: Shape, stored: TensorType | None) -> Constant:
    return Constant(np.broadcast_to(value, shape), stored)


class Fn(StrEnum):
    """The scalar functions of pointwise ops.

    MAX, MIN and RELU propagate NaN. Integer DIV and REM truncate, and give 0 for a divisor of 0.
    """

    COPY = "copy"
    NEG = "neg"
    ABS = "abs"
    RELU = "relu"
    EXP = "exp"
    LOG = "log"
    SQRT = "sqrt"
    ERF = "erf"
    TANH = "tanh"
    SIGMOID = "sigmoid"
    SIN = "sin"
    COS = "cos"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    NOT = "not"
    ISNAN = "isnan"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    QUOTIENT = "quotient"  # correctly rounded float division; on a GPU, DIV is approximate
    REM = "rem"
    POW = "pow"
    MAX = "max"
    MIN = "min"
    EQ = "eq"
    LT = "lt"
    LE = "le"
    AND = "and"
    OR = "or"
    XOR = "xor"
    SHL = "shl"  # SHL and SHR must shift by less than the type's width
    SHR = "shr"
    WHERE = "where"
    FMA = "fma"  # a * b + c, rounded once
    SATURATE = "saturate"  # clamps to [0, 1], and gives 0 for NaN
    AT_LEAST = "at_least"  # the larger of two floats, or the second if the first is NaN


PREDICATES = frozenset({Fn.EQ, Fn.LT, Fn.LE, Fn.ISNAN})
TRANSCENDENTAL = frozenset({Fn.EXP, Fn.LOG, Fn.SQRT, Fn.ERF, Fn.TANH, Fn.SIGMOID, Fn.SIN, Fn.COS, Fn.POW})
_FLOAT_ONLY = TRANSCENDENTAL | {Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.ISNAN, Fn.QUOTIENT, Fn.FMA, Fn.SATURATE, Fn.AT_LEAST}


class Elementwise(Op, frozen=True):
    """An op whose result at each position depends only on its operands at that position."""


class Pointwise(Elementwise, frozen=True):
    """An op that applies a scalar function to operands of one shape."""

    fn: Fn

    @property
    def name(self) -> str:
        return self.fn.value

    def infer(self, *operands: TensorType) -> TensorType:
        last = operands[-1]
        if operands.count(last) < len(operands):
            data = operands[1:] if self.fn is Fn.WHERE else operands
            require(all(operand.shape == last.shape for operand in operands), "shapes differ", *operands)
            require(all(operand.dtype is last.dtype for operand in data), "element types differ", *operands)
        require(self.fn is not Fn.WHERE or operands[0].dtype is DType.BOOL, "the condition must be bool", operands[0])
        require(self.fn not in _FLOAT_ONLY or last.dtype.is_float, "floating-point operands are needed", last)
        return TensorType(DType.BOOL if self.fn in PREDICATES else last.dtype, last.shape)


class Cast(Elementwise, frozen=True):
    mnemonic = "cast"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


class Composite(Elementwise, frozen=True):
    """An elementwise op that passes see as one node, and that is expanded only when it is lowered or evaluated."""

    def expand(self, *operands: Node) -> Node:
        """Builds the same result from pointwise ops and casts.

        An operand of a half or storage-only type may be given in its compute type.
        """
        raise NotImplementedError


class ReduceOp(StrEnum):
    """The operator with which a reduction or a scatter combines values."""

    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"

    @property
    def fn(self) -> Fn:
        return {ReduceOp.SUM: Fn.ADD, ReduceOp.PROD: Fn.MUL, ReduceOp.MAX: Fn.MAX, ReduceOp.MIN: Fn.MIN}[self]

    @property
    def ufunc(self) -> np.ufunc:
        return {Fn.ADD: np.add, Fn.MUL: np.multiply, Fn.MAX: np.maximum, Fn.MIN: np.minimum}[self.fn]

    def identity(self, dtype: DType) -> float:
        lowest, highest = dtype.limits
        return {ReduceOp.SUM: 0, ReduceOp.PROD: 1, ReduceOp.MAX: lowest, ReduceOp.MIN: highest}[self]


class Reduce(Op, frozen=True):
    """A reduction over some axes, which stay in the result with size 1."""

    reduce_op: ReduceOp = field(name="fold")
    axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"reduce_{self.reduce_op}"

    def infer(self, *operands: TensorType) -> TensorType:
        (source,) = operands
        require(source.dtype is not DType.BOOL, "bool cannot be reduced", source)
        return TensorType(source.dtype, tuple(1 if at in self.axes else size for at, size in enumerate(source.shape)))


class Softmax(Op, frozen=True):
    mnemonic = "softmax"

    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        require(operands[0].dtype.is_float, "floating-point operands are needed", *operands)
        return TensorType(operands[0].dtype, operands[0].shape)


class SinkSoftmax(Softmax, frozen=True):
    """A softmax whose rows have further scores, the attention sinks, which take their share but get no weight.

    The second operand is the score of a row's sinks, and the third their number. In both, the axes have size 1.
    """

    mnemonic = "softmax_with_sink"

    def infer(self, *operands: TensorType) -> TensorType:
        scores, sinks, counts = operands
        rows = tuple(1 if axis in self.axes else size for axis, size in enumerate(scores.shape))
        require(sinks.shape == counts.shape == rows, "the sinks do not fit the rows", *operands)
        return super().infer(scores)


class Operands(StrEnum):
    """The type that the operands of a matmul are rounded to. 8-bit operands already have that type."""

    F32 = "f32"
    ALWAYS_F32 = "always_f32"  # whatever `--precision` says; `set_precision` turns it into F32
    TF32 = "tf32"
    F16 = "f16"
    BF16 = "bf16"
    I8 = "i8"
    F8E4M3FN = "f8e4m3fn"
    F8E4M3FNUZ = "f8e4m3fnuz"
    F8E5M2 = "f8e5m2"
    F8E5M2FNUZ = "f8e5m2fnuz"

    @property
    def dtype(self) -> DType:
        return DType.F32 if self in (Operands.TF32, Operands.ALWAYS_F32) else DType[self.name]

    @property
    def are_8_bit(self) -> bool:
        return self.dtype.size == 1

    @property
    def accumulator(self) -> DType:
        return DType.I32 if self is Operands.I8 else DType.F32


GEMV_ROWS = 4  # a matmul with at most this many rows is a GEMV, which is bound by reading its second operand
SKINNY_GEMM_ROWS = 32  # on tensor cores, a matmul with up to this many rows is still mostly memory-bound
VECTOR_BYTES = 16  # a GPU's widest load
VECTOR_ELEMENTS = VECTOR_BYTES // 2  # of a half type
MATRIX_TYPES = {DType.F32: Operands.F32, DType.F16: Operands.F16, DType.BF16: Operands.BF16}


class Contraction(Op, frozen=True):
    """A matmul or a convolution: an op that tensor cores (AMD: matrix cores) can run."""

    operands: Operands

    def result_type(self, operand_type: DType) -> DType:
        return self.operands.accumulator if self.operands.are_8_bit else operand_type


class Dot(Contraction, frozen=True):
    """A matmul of [..., M, K] by [..., K, N], with equal batch axes."""

    mnemonic = "dot"

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        require(a.dtype is b.dtype, "element types differ", a, b)
        require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "the matrices do not multiply", a, b)
        return TensorType(self.result_type(a.dtype), (*a.shape[:-1], b.shape[-1]))


class Conv(Contraction, frozen=True):
    """A convolution of [N, C, *space] with filters [K, C / groups, *taps], padded with zeros."""

    mnemonic = "conv"

    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    groups: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, w = operands
        require(x.dtype is w.dtype, "element types differ", x, w)
        require(len(x.shape) == len(w.shape) == len(self.strides) + 2, "the ranks do not fit", x, w)
        fits = x.shape[1] == w.shape[1] * self.groups and w.shape[0] % self.groups == 0
        require(fits, f"the channels do not fit {self.groups} group(s)", x, w)
        padded = [size + low + high for size, low, high in zip(x.shape[2:], self.before, self.after, strict=True)]
        counts = window_counts(tuple(padded), w.shape[2:], self.strides, self.dilations)
        return TensorType(self.result_type(x.dtype), (x.shape[0], w.shape[0], *counts))


class SparseConv(Conv, frozen=True):
    """A convolution whose filters were padded with zeros. A zero weight adds nothing, even to an infinity or a NaN."""

    mnemonic = "sparse_conv"


def sparse(conv: Conv) -> Conv:
    """Returns the op for filters that have been padded with zeros. Integers have no infinity, so their op stays."""
    return SparseConv(*astuple(conv)) if conv.operands.accumulator.is_float else conv


def window_counts(sizes: Shape, taps: Shape, strides: Shape, dilations: Shape) -> Shape:
    """Returns how many windows fit along each axis."""
    require(all(step > 0 for step in (*strides, *dilations)), "strides and dilations must be positive")
    counts = tuple(
        (size - (tap - 1) * dilation - 1) // stride + 1
        for size, tap, stride, dilation in zip(sizes, taps, strides, dilations, strict=True)
    )
    require(all(count > 0 for count in counts), f"the window {list(taps)} is larger than its input {list(sizes)}")
    return counts


class Anchor(StrEnum):
    """The kind of op around which a kernel is built."""

    NONE = "pointwise"
    REDUCE = "reduce"
    MATMUL = "matmul"
    ATTENTION = "attention"
    SORT = "sort"
    SCATTER = "scatter"


class Limit(Struct, frozen=True, order=True):
    """The part of a padded tensor that is needed: the row-major indices with `i // stride % extent < lengths[slot]`."""

    stride: int
    extent: int
    slot: int


class Fused(Op, frozen=True, eq=False):
    """A subgraph that becomes one kernel.

    `Get` reads its results, which may be stored in a lower precision than they are computed in.
    """

    mnemonic = "fused"

    anchor: Anchor
    body: Graph
    results: tuple[TensorType, ...]
    limits: tuple[tuple[Limit, ...], ...] = ()  # for each result of a padded graph; one operand then holds the lengths

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *operands: TensorType) -> TensorType:
        shapes = [parameter.shape for parameter in self.body.inputs.values()]
        require(shapes == [operand.shape for operand in operands], "the operands do not fit the body", *operands)
        return self.results[0]


class Get(Op, frozen=True):
    """An op that selects one result of a fused op."""

    mnemonic = "get"

    index: int
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type


def value_of(node: Node) -> Array | None:
    """Returns the array of a constant node. It returns None for any other node, and for `JoinedWeights`."""
    return node.op.value if isinstance(node.op, Constant) and not isinstance(node.op.value, JoinedWeights) else None


def is_fn(node: Node, fn: Fn) -> bool:
    return isinstance(node.op, Pointwise) and node.op.fn is fn
