"""Keeps infinities and NaNs in a sparse convolution's input from spreading through the zeros in its filters."""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter, converted
from passlens.ir.index import Var
from passlens.ir.types import DType
from passlens.kernels.description import Matmul


def recompute_if_nan(out: TritonEmitter, core: Matmul, tile: str) -> None:
    """Sums the current tile again, term by term and without the zero weights, if the tensor cores made a NaN in it."""
    if not core.skips_zero_weights:
        return
    check = out.fresh("check")
    out.line(f"{check} = tl.sum({tile})")
    with out.block([f"if {check} != {check}:  # perhaps only from an infinity or a NaN times a zero weight"]):
        # Zeros that are made from the tile keep its layout. A second layout would take registers from the main loop.
        out.line(f"{tile} = ({tile} != {tile}).to(tl.float32) * 0.0")
        with out.block([f"for term in range({core.k.extent}):"], "term"):
            out.bind(core.k, Var("term", core.k.extent))
            a, b = (_rounded(out, core, number) for number in (core.a, core.b))
            out.line(f"{tile} = tl.where({b} == 0.0, {tile}, {tile} + {a} * {b})")


def _rounded(out: TritonEmitter, core: Matmul, number: int) -> str:
    operand = converted(out.tensor(out.value(number)), out.kernel.values[number].dtype, core.operands.dtype)
    return converted(operand, core.operands.dtype, DType.F32)
