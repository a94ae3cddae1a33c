"""Sums a matmul's tile before adding it to memory atomically, as for the statistics of a fused normalisation."""

from __future__ import annotations

from msgspec import Struct

from passlens.codegen.emitter import Code, joined
from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import ZERO, Bound, Var
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Apply, Convert, Matmul, Store


def sum_tile(out: TritonEmitter, store: Store, core: Matmul, variable: Var, run: int) -> None:
    """Sums the tile along one variable, for each run of it that shares an address, and adds those sums to memory."""
    other, axis = (out.tile_ranges[core.column], 0) if variable == core.m else (out.tile_ranges[core.m], 1)
    tile_range, runs = out.tile_ranges[variable], variable.extent // run
    aligned = runs == 1 or (run % tile_range.size == 0 and tile_range.start % tile_range.size == ZERO)
    for number in range(1 if aligned else min(ceil_div(tile_range.size - 1, run) + 1, runs)):
        which = tile_range.start // run + number
        within = None if aligned else f"{tile_range.name} // {run} == {out.index(which)}"
        chosen = " & ".join(f"({test})" for test in (out.limit(tile_range.name), within) if test)
        name = _Sums(out, variable, axis, chosen).of(store.value, in_float32=core.operands.dtype.is_half)
        index = out.index(out.bound(store.index).substitute({Var(tile_range.name, variable.extent): which * run}))
        tests = [test for test in (out.limit(other.name), out.condition([Bound(which, runs)])) if test]
        mask = joined(" & ".join(map(str, tests)), tests) if tests else None
        out.masked_store(store, index, Code(name, frozenset([other.name])), mask)


class _Sums(Struct, frozen=True):
    """Writes sums along one axis of the tile, over the elements for which the test `chosen` holds."""

    out: TritonEmitter
    variable: Var
    axis: int
    chosen: str  # empty if every element counts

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
            return self._sum("tile_sum", self.out.value(number)).text
        x = self.out.value(as_float32)
        total = self._sum("tile_sum", x)
        if not is_square:
            return f"{total}.to(tl.float64)"
        count = str(self.out.tile_ranges[self.variable].size)
        if self.chosen:
            count = f"tl.maximum({self._sum('count', Code('1.0', x.variables))}, 1.0)"
        centred = self.out.define("centred", DType.F32, Code(f"{x} - {total} / {count}", x.variables))
        squares = self._sum("squares", Code(f"{centred} * {centred}", x.variables))
        return f"{squares}.to(tl.float64) + {total}.to(tl.float64) * {total}.to(tl.float64) / {count}"

    def _widened(self, number: int) -> int | None:
        """Returns the float32 value that this value converts to float64, or None if it is no such conversion."""
        values = self.out.kernel.values
        value = values[number]
        if isinstance(value, Convert) and value.to is DType.F64 and values[value.argument].dtype is DType.F32:
            return value.argument
        return None

    def _sum(self, hint: str, terms: Code) -> Code:
        text = f"tl.where({self.chosen}, {terms}, 0.0)" if self.chosen else terms.text
        return self.out.define(hint, DType.F32, Code(f"tl.sum({text}, {self.axis}, keep_dims=True)", terms.variables))
