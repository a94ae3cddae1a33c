"""Speeds up a kernel's epilogue, by issuing its loads early and by using shorter formulas for GELU."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from passlens.architecture import Platform
from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values
from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import Lookup
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.dataflow import arguments_of, is_constant, values_under
from passlens.kernels.description import Apply, Literal, Load, Store, Value

# log2(1 - erf(t)) / t for t >= 0, highest power first: a minimax fit that gives erf to within 6e-7.
_ERF_FIT = (-0.0029441974, 0.0295901764, -0.1486657736, -0.9185093105, -1.627889011)


def load_early(out: TritonEmitter, roots: Iterable[int], but: Iterable[int] = ()) -> None:
    """Issues the loads that these values need now, so that the epilogue does not stall on a load such as a bias."""
    for number in values_under(out.kernel, roots, but):
        if isinstance(out.kernel.values[number], Load) and not arguments_of(out.kernel, number):
            out.value(number)


def load_scalars(out: TritonEmitter) -> None:
    """Issues the loads of single numbers now, such as a quantisation scale. They take almost no registers."""
    for number in values_under(out.kernel, (store.value for store in out.kernel.stores)):
        if _loads_one_number(out.kernel.values[number]):
            out.value(number)


def load_starts(out: TritonEmitter) -> bool:
    """Issues the loads of constants that say where a slice starts, and returns whether there are any.

    They need not wait for the previous kernel.
    """
    kernel = out.kernel
    indices = (value.index for value in kernel.values if isinstance(value, Load))
    lookups = (atom.value for index in indices for atom in index.atoms() if isinstance(atom, Lookup))
    scalars = (number for number in values_under(kernel, lookups) if _loads_one_number(kernel.values[number]))
    starts = [number for number in scalars if not kernel.values[number].dtype.is_float and is_constant(kernel, number)]
    for number in starts:
        out.value(number)
    return bool(starts)


def _loads_one_number(value: Value) -> bool:
    return isinstance(value, Load) and not value.index.terms and not value.guard


def store_results(out: TritonEmitter, stores: Sequence[Store]) -> None:
    """Writes stores of a pointwise or reduce kernel."""
    shorten_gelu(out, stores)
    out.store_all(stores)


def shorten_gelu(out: TritonEmitter, stores: Sequence[Store] | None = None) -> None:
    """Computes each `1 + erf(x)` and `1 + tanh(x)` with half the instructions, if the results have 16 bits or fewer.

    In float32, the error would show in the negative tail. This covers what these stores, or else all stores, compute
    after any reductions.
    """
    stores = out.kernel.stores if stores is None else stores
    if any(out.kernel.buffers[store.buffer].dtype.size > 2 for store in stores):
        return
    values, roots = out.kernel.values, (store.value for store in stores)
    for number in values_under(out.kernel, roots, reduced_values(out.kernel)):
        value = values[number]
        if not (isinstance(value, Apply) and value.fn is Fn.ADD and value.dtype is DType.F32):
            continue
        for curve, one in (map(values.__getitem__, order) for order in (value.arguments, value.arguments[::-1])):
            if isinstance(curve, Apply) and curve.fn in (Fn.ERF, Fn.TANH) and one == Literal(DType.F32, 1):
                x = out.value(curve.arguments[0])
                formula = _one_plus_erf(out, x) if curve.fn is Fn.ERF else _one_plus_tanh(out, x)
                out.give(number, _define(out, "gate", f"{formula}  # 1 + {curve.fn}", x), *x.variables)


def _define(out: TritonEmitter, hint: str, text: str, x: Code) -> str:
    """Names a function of `x`, in the loop where other functions of `x` are written."""
    return out.define(hint, DType.F32, Code(text, x.variables)).text


def _one_plus_erf(out: TritonEmitter, x: Code) -> str:
    size, fit = _define(out, "size", f"tl.abs({out.tensor(x)})", x), str(_ERF_FIT[0])
    for coefficient in _ERF_FIT[1:]:
        fit = f"({fit} * {size} + {coefficient})"
    tail = _define(out, "erfc", f"tl.exp2({fit} * {size})", x)
    return f"tl.where({x} < 0.0, {tail}, 2.0 - {tail})"


def _one_plus_tanh(out: TritonEmitter, x: Code) -> str:
    power = f"tl.exp2({out.tensor(x)} * {-2 / math.log(2)})"
    return f"reciprocal(0.5 * {power} + 0.5)" if out.arch.platform is Platform.CUDA else f"2.0 / (1.0 + {power})"
