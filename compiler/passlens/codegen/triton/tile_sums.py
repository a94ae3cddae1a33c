"""Sums a matmul's tile before adding it to memory atomically, as for the statistics of a fused normalisation."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from passlens.codegen.accumulation import steady_run
from passlens.codegen.emitter import Code, joined
from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.ir.index import ZERO, Bound, Index, Var
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Apply, Convert, Matmul, Store

_BRANCH = "run"  # a loop variable in name only, which keeps a run's sums inside the branch for that run
_FEW_RUNS = 4  # each run costs a masked sum; with more, the second side of a tile is summed in equal chunks


class _Run(Struct, frozen=True):
    """The part of a tile's side whose elements are added to one address."""

    first: Index  # the variable's value at the start of the run
    chosen: str  # the test that an element belongs to the run, or empty if all do
    exists: tuple[Bound, ...]


class _Side(Struct, frozen=True):
    """One side of the current tile, along which a store's address stays the same in runs of `run`."""

    out: TritonEmitter
    variable: Var
    run: int

    @property
    def range(self) -> TileRange:
        return self.out.tile_ranges[self.variable]

    @property
    def run_count(self) -> int:
        """The most runs that a tile can touch."""
        if self.run % self.range.size == 0 and self.range.start % self.range.size == ZERO:
            return 1
        return min(ceil_div(self.range.size - 1, self.run) + 1, self.variable.extent // self.run)

    @property
    def chunk(self) -> int:
        """The most neighbours that share an address wherever a tile starts. It is a power of two."""
        start = self.range.start
        return math.gcd(self.run, self.range.size, start.constant, *(scale for _, scale in start.terms))

    @property
    def has_few_runs(self) -> bool:
        return self.run > 1 and self.run_count <= _FEW_RUNS

    def runs(self) -> Iterator[_Run]:
        out, (name, start, size) = self.out, (self.range.name, self.range.start, self.range.size)
        for number in range(self.run_count):
            which = start // self.run + number
            within = f"{name} // {self.run} == {out.index(which)}" if self.run_count > 1 else None
            chosen = " & ".join(f"({test})" for test in (out.limit(name), within) if test)
            reached = [Bound(start % self.run + size - 1 - number * self.run, self.run + size)] if number else []
            yield _Run(which * self.run, chosen, (Bound(which, self.variable.extent // self.run), *reached))

    def at(self, index: Index, first: Index) -> Index:
        """Returns the index with this side's index vector replaced."""
        return index.substitute({Var(self.range.name, self.variable.extent): first})


def sum_tile(out: TritonEmitter, store: Store, core: Matmul, variable: Var, run: int) -> None:
    """Sums the tile's elements that share an address, and adds those sums to memory.

    The address stays the same for runs of `run` along the variable. If it does along the other side too, as for a
    group norm, the tile is summed both ways: atomic additions to one address take turns.
    """
    other = core.column if variable == core.m else core.m
    first, second = _Side(out, variable, run), _Side(out, other, steady_run(store.index, other))
    if other == core.column and second.run_count == 1:
        first, second = second, first  # a thread holds many columns of few rows, so these sums are the cheaper ones
    axis = 0 if first.variable == core.m else 1
    in_pairs = axis == 0 and second.chunk > 1 and not second.has_few_runs
    pairs = (first.range.size, second.range.size // 2, 2) if in_pairs else None
    for each in first.runs():
        exists = out.condition(each.exists)
        with out.block([f"if {exists}:"], _BRANCH) if exists else contextlib.nullcontext():
            sums = _Sums(out, first.variable, axis, each.chosen, pairs).of(store.value, core.operands.dtype.is_half)
            _add_vector(second, store, sums, first.at(out.bound(store.index), each.first), in_pairs)


def _add_vector(side: _Side, store: Store, sums: str, index: Index, in_pairs: bool) -> None:
    """Adds a vector of sums along one side to memory, after summing its neighbours that share an address."""
    out, lanes = side.out, side.range
    if side.has_few_runs:
        for each in side.runs():
            total = Code(f"tl.sum({f'tl.where({each.chosen}, {sums}, 0.0)' if each.chosen else sums})")
            out.masked_store(store, out.index(side.at(index, each.first)), total, out.condition(each.exists))
        return
    chunk, chunks = side.chunk, lanes.size // side.chunk
    runs = Var(out.fresh("run"), side.variable.extent // side.run)
    if side.run > 1:
        sums = f"tl.sum(({sums}).reshape({chunks}, {chunk // 2 if in_pairs else chunk}), 1)"
        lanes = TileRange(
            runs.name, lanes.start // side.run, chunks if chunk == side.run else power_of_two(side.run_count)
        )
        out.enter_range(runs, lanes, None)
        index = side.at(index, Index.of(runs) * side.run)
    if side.run > chunk:  # each run is several chunks, and adds those of them that are in this tile
        owner = f"({out.index(side.range.start // chunk)} + tl.arange(0, {chunks})) // {side.run // chunk}"
        sums = f"tl.sum(tl.where(({owner})[None, :] == {runs.name}[:, None], {sums}[None, :], 0.0), 1)"
    out.masked_store(store, out.index(index), Code(sums, frozenset([lanes.name])), out.limit(lanes.name))


class _Sums(Struct, frozen=True):
    """Writes sums along one axis of the tile, over the elements for which the test `chosen` holds.

    With `pairs`, neighbouring columns give one sum. A thread holds both, so that halves the exchanges between threads.
    """

    out: TritonEmitter
    variable: Var
    axis: int
    chosen: str  # empty if every element counts
    pairs: tuple[int, int, int] | None  # the tile's shape, with a last axis for the two columns

    def of(self, number: int, in_float32: bool) -> str:
        """Writes the sum of a value, and returns its expression.

        Float64 arithmetic on every element would take a third of a convolution's time. With `in_float32`, a tile's
        squares are summed about the tile's own mean, which is accurate enough in float32. Only that mean's square is
        added in float64.
        """
        value = self.out.kernel.values[number]
        is_square = isinstance(value, Apply) and value.fn is Fn.MUL and len(set(value.arguments)) == 1
        as_float32 = self._widened(value.arguments[0] if isinstance(value, Apply) and is_square else number)
        if as_float32 is None or not in_float32:
            return self._sum("tile_sum", self._halves(number)).text
        halves = self._halves(as_float32)
        total = self._sum("tile_sum", halves)
        if not is_square:
            return f"{total}.to(tl.float64)"
        share = wide_share = repr(1 / len(halves) / self.out.tile_ranges[self.variable].size)
        if self.chosen:
            count = f"tl.maximum({self._sum('count', [Code(f'{len(halves)}.0', total.variables)])}, 1.0)"
            share, wide_share = f"(1.0 / {count})", f"(1.0 / {count}.to(tl.float64))"
        centred = (self._define("centred", Code(f"{x} - {total} * {share}", x.variables)) for x in halves)
        squares = self._sum("squares", [Code(f"{x} * {x}", x.variables) for x in centred])
        return f"{squares}.to(tl.float64) + {total}.to(tl.float64) * {total}.to(tl.float64) * {wide_share}"

    def _widened(self, number: int) -> int | None:
        """Returns the float32 value that this value converts to float64, or None if it is no such conversion."""
        values = self.out.kernel.values
        value = values[number]
        if isinstance(value, Convert) and value.to is DType.F64 and values[value.argument].dtype is DType.F32:
            return value.argument
        return None

    def _halves(self, number: int) -> list[Code]:
        """Returns a value's even and odd columns if they are summed in pairs, and otherwise the whole value."""
        x = self.out.value(number)
        if not self.pairs:
            return [x]
        halves = self._define("halves", Code(f"{x}.reshape{self.pairs}.split()", x.variables))
        return [Code(f"{halves}[{half}]", x.variables) for half in (0, 1)]

    def _sum(self, hint: str, parts: Sequence[Code]) -> Code:
        terms = joined(" + ".join(map(str, parts)), parts)
        text = f"tl.where({self.chosen}, {terms}, 0.0)" if self.chosen else terms.text
        return self._define(hint, Code(f"tl.sum({text}, {self.axis}, keep_dims=True)", terms.variables))

    def _define(self, hint: str, code: Code) -> Code:
        return self.out.define(hint, DType.F32, Code(code.text, code.variables | {_BRANCH}))
