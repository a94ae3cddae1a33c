"""Writes a reduction loop in a form that clang vectorises, with a partial result in each SIMD lane."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator

from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.emitter import Code
from passlens.ir.index import Index, Var
from passlens.ir.ops import ReduceOp
from passlens.ir.types import DType
from passlens.kernels.description import Reduced

# The pragma is also what permits summing floats in another order.
_VECTORISE = "#pragma clang loop vectorize(enable)"
_RANKS = """\
// Floats as integers of the same order, and back: clang vectorises the maximum of integers, but not that of floats.
INLINE i32 in_order(i32 bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
INLINE i32 rank_of(f32 x) { return in_order((union { f32 value; i32 bits; }){x}.bits); }"""


@contextlib.contextmanager
def vector_reduce(
    out: CEmitter,
    name: str,
    reduced: Reduced,
    variable: Var,
    indices: Iterable[Index],
    interval: tuple[str, str] | None = None,
) -> Iterator[tuple[str, Callable[[Code], None]]]:
    """Declares `name` and loops over `variable`, or over an interval of it.

    Yields the position, and a function that reduces a term into `name`.
    """
    dtype, reduce_op = reduced.dtype, reduced.reduce_op
    identity = out.literal(reduce_op.identity(dtype), dtype)
    if not (dtype is DType.F32 and reduce_op in (ReduceOp.MAX, ReduceOp.MIN)):
        out.line(f"{type_name(dtype)} {name} = {identity};")
        with out.each(variable, indices, interval, pragma=_VECTORISE) as position:
            yield position, lambda term: out.line(f"{name} = {out.apply(reduce_op.fn, dtype, [Code(name), term])};")
        return

    def accumulate(term: Code) -> None:
        out.line(f"{name}_rank = __builtin_elementwise_{reduce_op}({name}_rank, rank_of({term}));")
        if reduced.keeps_nan:
            out.line(f"{name}_nan |= {term} != {term};")

    if _RANKS not in out.definitions:
        out.definitions.append(_RANKS)
    nan_flag = f", {name}_nan = 0" if reduced.keeps_nan else ""
    out.line(f"i32 {name}_rank = rank_of({identity}){nan_flag};")
    with out.each(variable, indices, interval, pragma=_VECTORISE) as position:
        yield position, accumulate
    result = f"from_bits(in_order({name}_rank))"
    if reduced.keeps_nan:
        result = f"{name}_nan ? {out.literal(math.nan, dtype)} : {result}"
    out.line(f"const f32 {name} = {result};")
