"""The primitive ops that compute. Those that only move elements are in `views`."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum

import numpy as np
from msgspec import field
from msgspec.structs import astuple

from passlens.ir.graph import Graph, Node, Op
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import Array, DType, Shape, ShapeError, TensorType, compact


def require(condition: bool, message: str, *operands: TensorType) -> None:
    if not condition:
        raise ShapeError(f"{message} ({', '.join(map(str, operands))})" if operands else message)


class Input(Op, frozen=True):
    mnemonic = "input"

    label: str
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type


class Constant(Op, frozen=True, eq=False):
    """A known tensor. `value` may be a broadcast view, and is converted to the stored type only on upload."""

    mnemonic = "constant"

    value: Array | JoinedWeights
    stored: TensorType | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *operands: TensorType) -> TensorType:
        return self.stored or TensorType(DType.of(self.value.dtype), self.value.shape)

    def __reduce__(self) -> tuple[Callable[..., Constant], tuple[object, ...]]:
        """For another process. NumPy would send a broadcast view with all its repeats."""
        if isinstance(self.value, JoinedWeights):
            return Constant, (self.value, self.stored)
        return _broadcast_constant, (compact(self.value), self.value.shape, self.stored)


def _broadcast_constant(value: Array, shape: Shape, stored: TensorType | None) -> Constant:
    return Constant(np.broadcast_to(value, shape), stored)


class Fn(StrEnum):
    """Scalar functions. MAX, MIN and RELU pass NaN on; integer DIV and REM truncate, and give 0 for a divisor of 0."""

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
    QUOTIENT = "quotient"  # of floats, correctly rounded, which DIV is not on a GPU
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
    SHL = "shl"  # by less than the type's width, as SHR
    SHR = "shr"
    WHERE = "where"
    FMA = "fma"  # a * b + c, rounded once
    SATURATE = "saturate"  # held between 0 and 1, with 0 for NaN
    AT_LEAST = "at_least"  # the larger of two floats, and the second where the first is NaN


PREDICATES = frozenset({Fn.EQ, Fn.LT, Fn.LE, Fn.ISNAN})
TRANSCENDENTAL = frozenset({Fn.EXP, Fn.LOG, Fn.SQRT, Fn.ERF, Fn.TANH, Fn.SIGMOID, Fn.SIN, Fn.COS, Fn.POW})
_FLOAT_ONLY = TRANSCENDENTAL | {Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.ISNAN, Fn.QUOTIENT, Fn.FMA, Fn.SATURATE, Fn.AT_LEAST}


class Elementwise(Op, frozen=True):
    """Each element of the result depends on the operands' elements at the same position."""


class Pointwise(Elementwise, frozen=True):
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
        require(self.fn is not Fn.WHERE or operands[0].dtype is DType.BOOL, "the condition is no bool", operands[0])
        require(self.fn not in _FLOAT_ONLY or last.dtype.is_float, "floating-point operands are needed", last)
        return TensorType(DType.BOOL if self.fn in PREDICATES else last.dtype, last.shape)


class Cast(Elementwise, frozen=True):
    mnemonic = "cast"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


class Composite(Elementwise, frozen=True):
    """An op that passes see whole, and that is spelled out only where it is computed."""

    def expand(self, *operands: Node) -> Node:
        """The same in pointwise ops and casts. An operand of a half or a coded type may be given widened."""
        raise NotImplementedError


class ReduceOp(StrEnum):
    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"

    @property
    def fn(self) -> Fn:
        return {ReduceOp.SUM: Fn.ADD, ReduceOp.PROD: Fn.MUL, ReduceOp.MAX: Fn.MAX, ReduceOp.MIN: Fn.MIN}[self]

    def identity(self, dtype: DType) -> float:
        lowest, highest = dtype.limits
        return {ReduceOp.SUM: 0, ReduceOp.PROD: 1, ReduceOp.MAX: lowest, ReduceOp.MIN: highest}[self]


class Reduce(Op, frozen=True):
    """Folds the axes, which stay in the result with size 1."""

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


class Operands(StrEnum):
    """What the factors of a matrix product are rounded to. Those of 8 bits are of that type already."""

    F32 = "f32"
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
        return DType.F32 if self is Operands.TF32 else DType[self.name]

    @property
    def are_8_bit(self) -> bool:
        return self.dtype.size == 1

    @property
    def accumulator(self) -> DType:
        return DType.I32 if self is Operands.I8 else DType.F32


GEMV_ROWS = 4  # a product with no more than these only waits for its second factor to come from memory
SKINNY_GEMM_ROWS = 32  # nor does one of up to these wait for much else, if the matrix cores multiply it
MATRIX_TYPES = {DType.F32: Operands.F32, DType.F16: Operands.F16, DType.BF16: Operands.BF16}


class Contraction(Op, frozen=True):
    """An op for the matrix cores."""

    operands: Operands

    def result_type(self, factors: DType) -> DType:
        return self.operands.accumulator if self.operands.are_8_bit else factors


class Dot(Contraction, frozen=True):
    """[..., M, K] times [..., K, N], with equal batch axes."""

    mnemonic = "dot"

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        require(a.dtype is b.dtype, "element types differ", a, b)
        require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "the matrices do not multiply", a, b)
        return TensorType(self.result_type(a.dtype), (*a.shape[:-1], b.shape[-1]))


class Conv(Contraction, frozen=True):
    """[N, C, *space] with filters [K, C / groups, *taps], padded with zeros."""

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
    """Returns the op for filters that have been padded with zeros. Integers have no infinity, and need no other."""
    return SparseConv(*astuple(conv)) if conv.operands.accumulator.is_float else conv


def window_counts(sizes: Shape, taps: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many windows fit along each axis."""
    require(all(step > 0 for step in (*strides, *dilations)), "strides and dilations must be positive")
    counts = tuple(
        (size - (tap - 1) * dilation - 1) // stride + 1
        for size, tap, stride, dilation in zip(sizes, taps, strides, dilations, strict=True)
    )
    require(all(count > 0 for count in counts), f"the window {list(taps)} is larger than its input {list(sizes)}")
    return counts


class Anchor(StrEnum):
    """The op around which a kernel is built."""

    NONE = "pointwise"
    REDUCE = "reduce"
    MATMUL = "matmul"
    ATTENTION = "attention"
    SORT = "sort"
    SCATTER = "scatter"


class Fused(Op, frozen=True, eq=False):
    """A subgraph that becomes one kernel. `Get` reads its results, which may be stored narrower than computed."""

    mnemonic = "fused"

    anchor: Anchor
    body: Graph
    results: tuple[TensorType, ...]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *operands: TensorType) -> TensorType:
        shapes = [parameter.shape for parameter in self.body.inputs.values()]
        require(shapes == [operand.shape for operand in operands], "the operands do not fit the body", *operands)
        return self.results[0]


class Get(Op, frozen=True):
    """One result of a fused op."""

    mnemonic = "get"

    index: int
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        return self.type


def value_of(node: Node) -> Array | None:
    """The array behind a constant node, unless that would have to be put together first."""
    return node.op.value if isinstance(node.op, Constant) and not isinstance(node.op.value, JoinedWeights) else None


def is_fn(node: Node, fn: Fn) -> bool:
    return isinstance(node.op, Pointwise) and node.op.fn is fn
