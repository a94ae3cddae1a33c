"""The kernel description, which says what a kernel computes but not how it is scheduled.

A kernel is a list of scalar values over index variables, built around one core: a matmul, an attention, a reduction, a
sort, a scatter or plain elements. Values refer to each other by their number in the list. No value has a half type:
loads convert to float32, and stores convert back.
"""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct

from passlens.ir.index import Guard, Index, Var
from passlens.ir.ops import Anchor, Fn, Operands, ReduceOp
from passlens.ir.types import DType


class Buffer(Struct, frozen=True):
    """An array in device memory that a kernel reads or writes. Its size counts elements."""

    name: str
    dtype: DType
    size: int
    constant: bool = False  # known at compile time, so a candidate may ask for a packed layout
    largest_lengths: tuple[int, ...] = ()  # for a padded graph's input of lengths, the values to tune with
    slice_size: int = 0  # if it is a slice of a larger tensor, its own elements; `size` then includes the gaps

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.size


class Literal(Struct, frozen=True):
    dtype: DType
    value: float


class Load(Struct, frozen=True):
    """An element of a buffer, or `fill` where the guard fails. A failed guard prevents the memory access."""

    dtype: DType
    buffer: int
    index: Index
    guard: Guard = ()
    fill: float = 0


class Inside(Struct, frozen=True):
    """A boolean that says whether a guard holds."""

    dtype: DType
    guard: Guard


class Apply(Struct, frozen=True):
    """A pointwise function of other values."""

    dtype: DType
    fn: Fn
    arguments: tuple[int, ...]


class Convert(Struct, frozen=True):
    """The argument converted to the type `to`. The result is held in `dtype`, which represents it exactly."""

    dtype: DType
    to: DType
    argument: int


class LastByte(Struct, frozen=True):
    """The lowest byte of a float32 argument's bit pattern."""

    dtype: DType
    argument: int


class Recoded(Struct, frozen=True):
    """A hardware float8 conversion: from float32 to a float8's byte if `dtype` is uint8, and otherwise back."""

    dtype: DType
    float8: DType
    argument: int


class Reduced(Struct, frozen=True):
    """The argument reduced over a reduction's columns, with a reduce op such as sum or max."""

    dtype: DType
    reduce_op: ReduceOp
    argument: int
    keeps_nan: bool = True  # False where a NaN reaches the result through another value anyway


class AnchorResult(Struct, frozen=True):
    """A value that the schedule computes itself, such as a matmul's accumulator or a sort's position."""

    dtype: DType
    label: str


Value = Literal | Load | Inside | Apply | Convert | LastByte | Recoded | Reduced | AnchorResult


class Store(Struct, frozen=True):
    """A write of a value to a buffer.

    With an `initial_value`, an earlier launch fills the buffer with that (a zero-fill), and each value is added
    atomically.
    """

    buffer: int
    index: Index
    value: int
    initial_value: float | None = None


class Elements(Struct, frozen=True):
    """The core of a pointwise kernel, which has no anchor: every element is independent."""

    family: ClassVar[Anchor] = Anchor.NONE
    element: Var


class ScanState(Struct, frozen=True):
    """The numbers of a state's current value, of its value before the first step, and of that after this step."""

    value: int
    first: int
    following: int


class Scan(Elements, frozen=True):
    """The core of a pointwise recurrence. Each element of the states goes through all steps on its own.

    The following values are computed from the states and the step's `items`, and then become the states, of which the
    stores read the first. A reduced value sums each run of `width` elements.
    """

    step: Var
    states: tuple[ScanState, ...]
    items: tuple[int, ...]
    width: int

    def is_per_step(self, store: Store) -> bool:
        """Returns whether the store happens after each step. Any other store happens after the last."""
        return self.step in store.index.atoms()


class OverlappingWindows(Struct, frozen=True):
    """The shape of a reduction over windows that overlap, as in pooling or a depthwise convolution.

    The reduction's rows are [lines, length, channels]. Its innermost columns are `taps` steps along the length, and
    each window starts `stride` steps after the one before.
    """

    length: int
    channels: int
    taps: int
    stride: int


class Reduction(Struct, frozen=True):
    """The core of a kernel that reduces each row of a [row, column] matrix."""

    family: ClassVar[Anchor] = Anchor.REDUCE
    row: Var
    column: Var
    overlapping: OverlappingWindows | None = None

    def is_per_element(self, store: Store) -> bool:
        """Returns whether the store happens for each element. Any other store happens once for each row."""
        return self.column in store.index.atoms()


class Interleaving(Struct, frozen=True):
    """The layout of a matmul that computes several matmuls at once, such as the gate and up halves of a gated GEMM.

    Their columns alternate in runs of `run`, so that one tile holds matching columns of each.
    """

    column: Var  # the column within one of the matmuls, which is also the epilogue's column
    run: int
    accumulators: tuple[int, ...]


class QuantisedWeights(Struct, frozen=True):
    """The parts of a matmul's second operand when that is dequantised as (integer - zero) * scale.

    `dtype` is the integer's type. The other fields are value numbers: `byte` is the load that contains the integer.
    """

    dtype: DType
    byte: int
    scale: int
    zero: int | None


class Convolution(Struct, frozen=True):
    """How a matmul is a convolution. Its rows count through `pixels`, and K through `taps` and then `channels`."""

    pixels: tuple[int, ...]  # the images, and then the result's spatial axes
    taps: tuple[int, ...]
    channels: int  # of one group
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class Matmul(Struct, frozen=True):
    """The core of a GEMM: accumulator[batch, m, n] = the sum over k of a[batch, m, k] * b[batch, k, n].

    A convolution has this core too, as an implicit GEMM. `a`, `b` and `accumulator` are value numbers.
    """

    family: ClassVar[Anchor] = Anchor.MATMUL
    batch: Var
    m: Var
    n: Var
    k: Var
    a: int
    b: int
    accumulator: int
    operands: Operands
    interleaving: Interleaving | None = None  # if set, the epilogue reads its accumulators in place of `accumulator`
    quantised: QuantisedWeights | None = None  # lets a schedule dequantise `b` a word at a time
    skips_zero_weights: bool = False  # a zero of `b` adds nothing to the sum, whatever `a` is
    convolution: Convolution | None = None

    @property
    def column(self) -> Var:
        """The epilogue's column variable. It is `n`, unless several matmuls are interleaved."""
        return self.interleaving.column if self.interleaving else self.n

    @property
    def interleaved_count(self) -> int:
        return len(self.interleaving.accumulators) if self.interleaving else 1


class SplitKv(Struct, frozen=True):
    """The extra variable and values of an attention whose keys are split among blocks (split-KV).

    A block takes one part of the keys, and leaves its result unnormalised.
    """

    part: Var
    row_max: int  # each query's largest score in the part
    total: int  # each query's sum of softmax weights in the part


class SoftmaxQdq(Struct, frozen=True):
    """A Q/DQ pair, or a like function, between an attention's softmax and its second matmul.

    The value `weight`, which multiplies V, is computed from the normalised `probability`.
    """

    probability: int
    weight: int


class Sinks(Struct, frozen=True):
    """A query's attention sinks, which add to the softmax's total but have no values. They all have one score."""

    score: int
    count: int


class RelativeTerm(Struct, frozen=True):
    """A term of an attention's score: the dot product of the query's or the key's `vector` with a table's `row`.

    The row is the one at `distance = key - query + queries - 1`. The schedule computes the term as the value `value`.
    """

    value: int
    of_keys: bool
    vector: int
    row: int
    distance: Var


class Attention(Struct, frozen=True):
    """The core of a fused attention: result[query, width] = softmax over keys of score(logit), times v[key, width].

    The logit is the dot product of q and k over `depth`. The score is the logit after any scale, bias and mask.
    """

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
    # The buffers, if any, to which the kernel copies the keys and values that it reads: the KV cache with the new
    # tokens appended.
    key_copy: int | None = None
    value_copy: int | None = None
    split_kv: SplitKv | None = None
    softmax_qdq: SoftmaxQdq | None = None
    relative_terms: tuple[RelativeTerm, ...] = ()
    averages_masked_rows: bool = False  # a query whose scores are all -inf weighs all keys equally
    is_query_seen: int | None = None  # where this test of the query alone fails, all its scores count as -inf
    sinks: Sinks | None = None

    @property
    def has_further_uses_for_keys(self) -> bool:
        """Returns whether the kernel does more with its keys than to take them once through an online softmax."""
        return any(each is not None for each in (self.split_kv, self.softmax_qdq, self.key_copy, self.value_copy))

    @property
    def reads_every_key(self) -> bool:
        """Returns whether the kernel must also visit the keys that a causal or sliding-window mask hides."""
        return self.has_further_uses_for_keys or bool(self.relative_terms)

    def copies(self, store: Store) -> bool:
        """Returns whether the store writes the KV cache, and not the attention's result."""
        return store.buffer in (self.key_copy, self.value_copy)


class Sorting(Struct, frozen=True):
    """The core of a sort or top-k: result[row, rank] = the column whose key has that rank in its row."""

    family: ClassVar[Anchor] = Anchor.SORT
    row: Var
    column: Var
    rank: Var
    key: int
    descending: bool


class Scattering(Struct, frozen=True):
    """The core of a scatter.

    The kernel's one store copies the data [outer, row, inner]. Each update [outer, number, inner] is then written to
    the row `place`, or combined with it by the reduce op.
    """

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


class VariableLimit(Struct, frozen=True):
    """The values of a variable that a padded graph needs: those with `variable // stride % extent < length`.

    `length` is a value number. A schedule may skip the other values, or compute them to no effect.
    """

    variable: Var
    stride: int
    extent: int
    length: int
    least: int = 1  # the least that the length can be, where that is known

    @property
    def period(self) -> int:
        return self.stride * self.extent

    @property
    def is_outermost(self) -> bool:
        """Returns whether the values that are needed are the first ones."""
        return self.period >= self.variable.extent


class Kernel(Struct, frozen=True):
    """Everything that a generator needs to know about one fused op."""

    name: str
    core: Core
    buffers: tuple[Buffer, ...]  # operands, then results
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    limits: tuple[VariableLimit, ...] = ()

    def limits_of(self, variable: Var) -> list[VariableLimit]:
        return [limit for limit in self.limits if limit.variable == variable]

    def outermost_limit(self, variable: Var) -> VariableLimit | None:
        return next((limit for limit in self.limits_of(variable) if limit.is_outermost), None)

    @property
    def family(self) -> Anchor:
        return self.core.family

    @property
    def operands(self) -> Operands | None:
        return self.core.operands if isinstance(self.core, Matmul | Attention) else None

    @property
    def accumulates(self) -> bool:
        """Returns whether any store adds atomically, and so needs a zero-fill first."""
        return any(store.initial_value is not None for store in self.stores)

    @property
    def work(self) -> int:
        """The number of innermost steps: multiply-adds for a matmul or an attention, and elements otherwise."""
        match self.core:
            case Scan(element, step):
                return element.extent * step.extent
            case Elements(element):
                return element.extent
            case Reduction(row, column) | Sorting(row, column):
                return row.extent * column.extent
            case Scattering(outer, row, inner, number):
                return outer.extent * (row.extent + number.extent) * inner.extent
            case Matmul(batch, m, n, k):
                return batch.extent * m.extent * n.extent * k.extent
            case Attention(batch, query, key, depth, width, relative_terms=terms):
                return batch.extent * query.extent * key.extent * (depth.extent * (1 + len(terms)) + width.extent)

    @property
    def main_load(self) -> Load | None:
        """The load whose memory order matters most: the one with most elements, preferring one that is no constant."""

        def weight(load: Load) -> tuple[int, bool]:
            buffer = self.buffers[load.buffer]
            return min(buffer.size, self.work), not buffer.constant

        return max((value for value in self.values if isinstance(value, Load)), key=weight, default=None)
