"""The schedule of a pointwise recurrence. A block keeps a tile of each state in registers through all steps."""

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
    names = [f"state{at or ''}" for at in range(len(core.states))]
    for name, state in zip(names, core.states, strict=True):
        out.line(f"{name} = {out.spread(out.value(state.first), (rows, width))}")

    unrolled = unrolled_steps(out.kernel, core, config, out.arch)
    rounds, rest = divmod(core.step.extent, unrolled)
    if rounds:
        with out.block([f"for steps in range({rounds}):"], "steps"):
            start = Index.of(Var("steps", rounds)) * unrolled
            later = _write_steps(out, core, names, [start + at for at in range(unrolled)], "steps")
            out.line(f"{', '.join(names)} = {', '.join(later)}")
    last = _write_steps(out, core, names, [Index.of(rounds * unrolled + at) for at in range(rest)])
    _give_states(out, core, last)
    out.store_all(store for store in out.kernel.stores if not core.is_per_step(store))
    return grid


def _write_steps(out: TritonEmitter, core: Scan, names: list[str], steps: Sequence[Index], *loop: str) -> list[str]:
    """Writes some steps from the states of these names, and returns the names of the states after them.

    All their loads come first. The compiler would not move a load above a store, and each step would wait for memory.
    """
    for step in steps:
        out.bind(core.step, step)
        for item in core.items:
            out.value(item)
    for step in steps:
        out.bind(core.step, step)
        _give_states(out, core, names, *loop)
        names = [out.value(state.following).text for state in core.states]
        _give_states(out, core, names, *loop)
        for number, reduced in reduced_values(out.kernel).items():
            terms, total = out.value(reduced.argument).text, out.fresh("sum")
            if inside := out.limit("column"):
                terms = f"tl.where({inside}, {terms}, 0.0)"
            out.line(f"{total} = tl.sum({terms}, 1, keep_dims=True)")
            out.give(number, total, "row", *loop)
        out.store_all(filter(core.is_per_step, out.kernel.stores))
    return names


def _give_states(out: TritonEmitter, core: Scan, names: Sequence[str], *loop: str) -> None:
    for state, name in zip(core.states, names, strict=True):
        out.give(state.value, name, "row", *(["column"] if core.width > 1 else []), *loop)
