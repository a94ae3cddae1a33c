"""What the schedules of products and of attention share: the loop over steps, and the tiles that they multiply."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.codegen.emitter import Code
from passlens.codegen.triton import tma
from passlens.codegen.triton.language import TritonEmitter, converted
from passlens.ir.index import Var
from passlens.ir.types import DType
from passlens.kernels.description import Attention, Load, Matmul
from passlens.kernels.tma_views import operand_view


@contextlib.contextmanager
def each_step(out: TritonEmitter, count: int) -> Iterator[Var]:
    with out.block([f"for step in range({count}):"], "step") if count > 1 else contextlib.nullcontext():
        yield Var("step", count)


def write_operand(
    out: TritonEmitter,
    name: str,
    number: int,
    core: Matmul | Attention,
    tile: tuple[Var, Var],
    over: Var,
    by_tma: bool = False,
) -> None:
    """Writes one factor's tile, in the type that the matrix cores take.

    Only loads in a pipelined loop should be `by_tma`: elsewhere each is waited for before the next is issued.
    """
    if by_tma and (
        text := tma.load(out, name, operand_view(out.kernel, number, core.operands, core.batch, tile), tile)
    ):
        out.line(f"{name} = {text}")
        return
    code, dtype = operand_code(out, number, over)
    whole = out.spread(code, (out.tile_ranges[tile[0]].size, out.tile_ranges[tile[1]].size))
    out.line(f"{name} = {converted(whole, dtype, core.operands.dtype)}")


def operand_code(out: TritonEmitter, number: int, over: Var) -> tuple[Code, DType]:
    """A factor that is zero where the variable that is summed `over` leaves the problem, and its type."""
    value, summed = out.kernel.values[number], out.tile_ranges[over].name
    if isinstance(value, Load) and value.fill == 0:
        return out.stored_load(value, summed), out.kernel.buffers[value.buffer].dtype
    code = out.value(number)
    if inside := out.limit(summed):
        code = Code(
            f"tl.where({inside}, {code}, {0.0 if value.dtype.is_float else out.literal(0, value.dtype)})",
            code.variables | inside.variables,
        )
    return code, value.dtype
