"""A loop that folds values into one, in a form that clang turns into vectors of partial results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.emitter import Code
from passlens.ir.index import Index, Var
from passlens.ir.ops import Fold
from passlens.kernels.description import Folded

# The pragma is also what permits summing floats in another order.
_VECTORISE = "#pragma clang loop vectorize(enable)"


@contextlib.contextmanager
def fold_along(
    out: CEmitter, name: str, folded: Folded, variable: Var, indices: Iterable[Index]
) -> Iterator[tuple[str, Callable[[Code], None]]]:
    """Declares `name` and loops over `variable`. Yields its position, and a function that folds a term in."""
    dtype, fold = folded.dtype, folded.fold
    extreme = dtype.is_float and fold in (Fold.MAX, Fold.MIN)
    watches_nan = extreme and folded.keeps_nan
    out.line(
        f"{type_name(dtype)} {name} = {out.literal(fold.identity(dtype), dtype)};",
        *[f"i32 {name}_nan = 0;"] * watches_nan,
    )

    def accumulate(term: Code) -> None:
        if extreme:
            out.line(f"{name} = {term} {'>' if fold is Fold.MAX else '<'} {name} ? {term} : {name};")
            out.line(*[f"{name}_nan |= {term} != {term};"] * watches_nan)
        else:
            out.line(f"{name} = {out.apply(fold.fn, dtype, [Code(name), term])};")

    with out.each(variable, indices, pragma=_VECTORISE) as position:
        yield position, accumulate
    if watches_nan:
        out.line(f"if ({name}_nan) {name} = {out.literal(float('nan'), dtype)};")
