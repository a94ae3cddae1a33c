"""The parts that the matmul and attention schedules share: the loop over steps, and the loads of operand tiles."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.codegen.emitter import Code, joined
from passlens.codegen.triton import tma
from passlens.codegen.triton.language import TritonEmitter, converted
from passlens.ir.index import Var
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.dataflow import values_under
from passlens.kernels.description import Apply, Attention, Kernel, Load, Matmul, Reduced
from passlens.kernels.selected_loads import selected_loads
from passlens.kernels.tma_views import operand_view


@contextlib.contextmanager
def each_step(out: TritonEmitter, count: int, bounds: str | None = None) -> Iterator[Var]:
    """Opens a loop of `count` steps, or no loop for a single step, and yields its variable.

    `bounds` are the arguments of a range that takes only some of the steps.
    """
    with out.block([f"for step in range({bounds or count}):"], "step") if count > 1 else contextlib.nullcontext():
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
    """Writes one operand's tile as `name`, in the type that the tensor cores take.

    Use `by_tma` only in a pipelined loop. Elsewhere, each TMA load is waited for before the next is issued.
    """
    if by_tma and (
        text := tma.load(out, name, operand_view(out.kernel, number, core.operands, core.batch, tile), tile)
    ):
        out.line(f"{name} = {text}")
        return
    if isinstance(core, Matmul) and out.arch.is_nvidia and (loads := selected_loads(out.kernel, number)):
        code, dtype = _load_selected(out, number, tile), out.kernel.buffers[loads[0].buffer].dtype
    else:
        code, dtype = operand_code(out, number, over)
    whole = out.spread(code, (out.tile_ranges[tile[0]].size, out.tile_ranges[tile[1]].size))
    out.line(f"{name} = {converted(whole, dtype, core.operands.dtype)}")


def _load_selected(out: TritonEmitter, number: int, tile: tuple[Var, Var]) -> Code:
    """Returns one load for a concatenation, which selects among the addresses in its parts."""
    ranges = [out.tile_ranges[variable] for variable in tile]

    def address(each: int) -> Code:
        if isinstance(value := out.kernel.values[each], Load):
            index = out.index(out.bound(value.index))
            return Code(f"{out.kernel.buffers[value.buffer].name} + ({index})", index.variables)
        assert isinstance(value, Apply)
        choices = [out.value(value.arguments[0]), *map(address, value.arguments[1:])]
        return joined(f"tl.where({', '.join(map(str, choices))})", choices)

    addresses = out.spread(address(number), (ranges[0].size, ranges[1].size))
    mask = out.limit(*(each.name for each in ranges))
    return Code(f"tl.load({addresses}{f', mask={mask}, other=0' if mask else ''})", frozenset(x.name for x in ranges))


def write_queries(out: TritonEmitter, core: Attention) -> None:
    """Writes an attention's tile of queries as `q`, after the sums of any norm that it computes for them."""
    rows, depth = out.tile_ranges[core.query], out.tile_ranges[core.depth]
    for number in values_under(out.kernel, [core.q]):
        if isinstance(reduced := out.kernel.values[number], Reduced):
            terms, dtype = operand_code(out, reduced.argument, core.depth)
            whole = converted(out.spread(terms, (rows.size, depth.size)), dtype, reduced.dtype)
            out.line(f"{(name := out.fresh('sum'))} = {out.tensors}.sum({whole}, 1, keep_dims=True)")
            out.give(number, name, rows.name)
    write_operand(out, "q", core.q, core, (core.query, core.depth), core.depth)


def operand_code(out: TritonEmitter, number: int, over: Var) -> tuple[Code, DType]:
    """Returns an operand's expression and its type. It is zero where the summed variable `over` is out of range."""
    value, summed = out.kernel.values[number], out.tile_ranges[over].name
    if isinstance(value, Load) and value.fill == 0:
        return out.stored_load(value, summed), out.kernel.buffers[value.buffer].dtype
    code = out.value(number)
    if not _is_zero_beyond(out.kernel, number, over) and (inside := out.limit(summed)):
        code = Code(
            f"tl.where({inside}, {code}, {0.0 if value.dtype.is_float else out.literal(0, value.dtype)})",
            code.variables | inside.variables,
        )
    return code, value.dtype


def _is_zero_beyond(kernel: Kernel, number: int, over: Var) -> bool:
    """Returns whether a value is 0 where `over` is out of range, because its loads then give 0.

    Such a prologue needs no selection, which would keep Triton from computing it in the tensor cores' own layout.
    """
    value = kernel.values[number]
    if isinstance(value, Apply) and value.fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.RELU, Fn.MAX):
        return all(_is_zero_beyond(kernel, argument, over) for argument in value.arguments)
    return isinstance(value, Load) and value.fill == 0 and over in value.index.atoms()
