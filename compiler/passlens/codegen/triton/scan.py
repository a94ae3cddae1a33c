"""The schedule of a pointwise recurrence. A block keeps a tile of the state in registers through all steps."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.codegen.reduce_common import reduced_values
from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import ZERO, Index, Var
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Scan
from passlens.kernels.spaces.gpu.pointwise import PointwiseConfig
from passlens.kernels.spaces.gpu.scan import unrolled_steps


def scan(out: TritonEmitter, core: Scan, config: PointwiseConfig) -> int:
    """Writes the recurrence, and returns the number of blocks."""
    row, column = Var("row", core.element.extent // core.width), Var("column", core.width)
    width = power_of_two(core.width)
    rows = max(config.block // width, 1)
    grid = ceil_div(row.extent, rows)
    out.tile(row, rows, 0, Index.of(Var("block", grid)))
    out.tile(column, width, 1, ZERO)
    out.bind(core.element, Index.of(row) * core.width + Index.of(column))
    out.line(f"state = {out.spread(out.value(core.first), (rows, width))}")

    unrolled = unrolled_steps(out.kernel, core, config, out.arch)
    rounds, rest = divmod(core.step.extent, unrolled)
    if rounds:
        with out.block([f"for steps in range({rounds}):"], "steps"):
            start = Index.of(Var("steps", rounds)) * unrolled
            out.line(f"state = {_write_steps(out, core, [start + at for at in range(unrolled)], 'steps')}")
    last = _write_steps(out, core, [Index.of(rounds * unrolled + at) for at in range(rest)])
    _give_state(out, core, last)
    out.store_all(store for store in out.kernel.stores if not core.is_per_step(store))
    return grid


def _write_steps(out: TritonEmitter, core: Scan, steps: Sequence[Index], *loop: str) -> str:
    """Writes some steps, and returns the name of the state after them.

    All their loads come first. The compiler would not move a load above a store, and each step would wait for memory.
    """
    for step in steps:
        out.bind(core.step, step)
        for item in core.items:
            out.value(item)
    state = "state"
    for step in steps:
        out.bind(core.step, step)
        _give_state(out, core, state, *loop)
        state = out.value(core.following).text
        _give_state(out, core, state, *loop)
        for number, reduced in reduced_values(out.kernel).items():
            terms, total = out.value(reduced.argument).text, out.fresh("sum")
            if inside := out.limit("column"):
                terms = f"tl.where({inside}, {terms}, 0.0)"
            out.line(f"{total} = tl.sum({terms}, 1, keep_dims=True)")
            out.give(number, total, "row", *loop)
        out.store_all(filter(core.is_per_step, out.kernel.stores))
    return state


def _give_state(out: TritonEmitter, core: Scan, name: str, *loop: str) -> None:
    out.give(core.state, name, "row", *(["column"] if core.width > 1 else []), *loop)
