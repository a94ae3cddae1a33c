"""What a kernel computes, with no word on how: scalar values over index variables, around one anchor.

Values are numbered, and refer to each other by number. Their types are never half: loads widen and stores narrow.
"""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct

from passlens.ir.index import Guard, Index, Var
from passlens.ir.ops import Anchor, Fn, Operands, ReduceOp
from passlens.ir.types import DType


class Buffer(Struct, frozen=True):
    name: str
    dtype: DType
    size: int
    constant: bool = False  # known when compiling, so a candidate may ask to have it packed

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.size


class Literal(Struct, frozen=True):
    dtype: DType
    value: float


class Load(Struct, frozen=True):
    """A buffer's element, or `fill` where the guard fails. Memory is not touched there."""

    dtype: DType
    buffer: int
    index: Index
    guard: Guard = ()
    fill: float = 0


class Inside(Struct, frozen=True):
    """Whether a guard holds."""

    dtype: DType
    guard: Guard


class Apply(Struct, frozen=True):
    dtype: DType
    fn: Fn
    arguments: tuple[int, ...]


class Convert(Struct, frozen=True):
    """The argument converted to `to`, which `dtype` holds exactly."""

    dtype: DType
    to: DType
    argument: int


class LastByte(Struct, frozen=True):
    """Of the argument's bits, which are a float32's."""

    dtype: DType
    argument: int


class Recoded(Struct, frozen=True):
    """A float32 as the byte of a float8 type if `dtype` is uint8, and otherwise the reverse."""

    dtype: DType
    float8: DType
    argument: int


class Reduced(Struct, frozen=True):
    """The argument folded over a reduction's columns."""

    dtype: DType
    reduce_op: ReduceOp
    argument: int
    keeps_nan: bool = True  # False where a NaN reaches the result by another way


class AnchorResult(Struct, frozen=True):
    """What the anchor itself computes: an element of a matrix product, or a sort's position."""

    dtype: DType
    label: str


Value = Literal | Load | Inside | Apply | Convert | LastByte | Recoded | Reduced | AnchorResult


class Store(Struct, frozen=True):
    """With a prefill, the buffer is first filled with that, and each value is added to it atomically."""

    buffer: int
    index: Index
    value: int
    initial_value: float | None = None


class Elements(Struct, frozen=True):
    """No anchor: every element is independent."""

    family: ClassVar[Anchor] = Anchor.NONE
    element: Var


class OverlappingWindows(Struct, frozen=True):
    """Windows that overlap. The rows are [lines, length, channels], and the columns end in `taps` along the length."""

    length: int
    channels: int
    taps: int


class Reduction(Struct, frozen=True):
    family: ClassVar[Anchor] = Anchor.REDUCE
    row: Var
    column: Var
    overlapping: OverlappingWindows | None = None

    def is_per_element(self, store: Store) -> bool:
        """Any other store happens once for each row."""
        return self.column in store.index.atoms()


class Interleaving(Struct, frozen=True):
    """A product whose columns are those of several narrower ones, which take turns in runs of equal length."""

    column: Var  # of the narrower products, and so of the epilogue
    run: int
    accumulators: tuple[int, ...]


class QuantisedWeights(Struct, frozen=True):
    """What a product's second factor is made of: (level - zero) * scale. The level is in the loaded byte."""

    dtype: DType
    byte: int
    scale: int
    zero: int | None


class Matmul(Struct, frozen=True):
    """product[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n]. A convolution is one, too."""

    family: ClassVar[Anchor] = Anchor.MATMUL
    batch: Var
    m: Var
    n: Var
    k: Var
    a: int
    b: int
    accumulator: int
    operands: Operands
    interleaving: Interleaving | None = None  # what the epilogue reads in place of the product
    quantised: QuantisedWeights | None = None  # for a schedule that has a quicker way to `b`
    skips_zero_weights: bool = False  # a zero of `b` adds nothing to the sum, whatever `a` is

    @property
    def column(self) -> Var:
        """The epilogue's variable beside `m`."""
        return self.interleaving.column if self.interleaving else self.n

    @property
    def interleaved_count(self) -> int:
        return len(self.interleaving.accumulators) if self.interleaving else 1


class SplitKv(Struct, frozen=True):
    """A block takes only one part of the keys. Its result is then not yet divided by the total of its weights."""

    part: Var
    row_max: int  # each query's largest score in the part
    total: int


class SoftmaxQdq(Struct, frozen=True):
    """What multiplies the values is computed from the softmax's result, as when that is quantised."""

    probability: int
    weight: int


class Attention(Struct, frozen=True):
    """result[query, width] = softmax over keys of score(logit), times v[key, width]; logit = q . k over depth."""

    family: ClassVar[Anchor] = Anchor.ATTENTION
    batch: Var
    query: Var
    key: Var
    depth: Var
    width: Var
    q: int
    k: int
    v: int
    logit: int
    score: int
    result: int
    operands: Operands
    zero_masked_rows: bool
    # The buffers, if any, that get the keys and the values as they pass: a cache with the newest token added.
    key_copy: int | None = None
    value_copy: int | None = None
    split_kv: SplitKv | None = None
    softmax_qdq: SoftmaxQdq | None = None

    @property
    def reads_every_key(self) -> bool:
        """Whether it must also visit the keys that a mask hides."""
        return any(each is not None for each in (self.split_kv, self.softmax_qdq, self.key_copy, self.value_copy))

    def copies(self, store: Store) -> bool:
        return store.buffer in (self.key_copy, self.value_copy)


class Sorting(Struct, frozen=True):
    """result[row, rank] = the column whose key has that rank in its row."""

    family: ClassVar[Anchor] = Anchor.SORT
    row: Var
    column: Var
    rank: Var
    key: int
    descending: bool


class Scattering(Struct, frozen=True):
    """The one store copies [outer, row, inner]. Each update [outer, number, inner] then goes to the row `place`."""

    family: ClassVar[Anchor] = Anchor.SCATTER
    outer: Var
    row: Var
    inner: Var
    number: Var
    place: int
    update: int
    reduce_op: ReduceOp | None
    place_varies: bool  # whether the place changes along `inner`


Core = Elements | Reduction | Matmul | Attention | Sorting | Scattering


class Kernel(Struct, frozen=True):
    name: str
    core: Core
    buffers: tuple[Buffer, ...]  # operands, then results
    values: tuple[Value, ...]
    stores: tuple[Store, ...]

    @property
    def family(self) -> Anchor:
        return self.core.family

    @property
    def operands(self) -> Operands | None:
        return self.core.operands if isinstance(self.core, Matmul | Attention) else None

    @property
    def accumulates(self) -> bool:
        return any(store.initial_value is not None for store in self.stores)

    @property
    def work(self) -> int:
        """The number of innermost steps: multiply-adds for a product, elements otherwise."""
        match self.core:
            case Elements(element):
                return element.extent
            case Reduction(row, column) | Sorting(row, column):
                return row.extent * column.extent
            case Scattering(outer, row, inner, number):
                return outer.extent * (row.extent + number.extent) * inner.extent
            case Matmul(batch, m, n, k):
                return batch.extent * m.extent * n.extent * k.extent
            case Attention(batch, query, key, depth, width):
                return batch.extent * query.extent * key.extent * (depth.extent + width.extent)

    @property
    def main_load(self) -> Load | None:
        """The load that covers most elements, constants last: the one whose order in memory matters most."""

        def weight(load: Load) -> tuple[int, bool]:
            buffer = self.buffers[load.buffer]
            return min(buffer.size, self.work), not buffer.constant

        return max((value for value in self.values if isinstance(value, Load)), key=weight, default=None)
