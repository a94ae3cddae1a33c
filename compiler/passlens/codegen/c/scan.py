"""The C schedule of a pointwise recurrence. A task keeps its part of the states in scratch memory through all steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from passlens.codegen.c.language import CEmitter
from passlens.codegen.c.vector_reduce import vector_reduce
from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import indices_to_store, indices_under
from passlens.kernels.description import Scan, ScanState


def scan(out: CEmitter, core: Scan, grain: int) -> int:
    """Writes the recurrence, and returns the number of tasks."""
    kernel, size = out.kernel, min(max(grain // core.width, 1) * core.width, core.element.extent)
    out.line(f"const i64 first = task * {size}, end = lesser(first + {size}, {core.element.extent});")
    arrays = {f"state{at or ''}": state for at, state in enumerate(core.states)}
    for name, state in arrays.items():
        out.scratch(name, size, kernel.values[state.value].dtype)
    roots = [number for state in core.states for number in (state.first, state.following)]
    indices = [*indices_under(kernel, roots), *indices_to_store(kernel, kernel.stores)]

    @contextlib.contextmanager
    def each_element() -> Iterator[dict[str, ScanState]]:
        with out.each(core.element, indices, ("first", "end")) as position:
            held = {f"{name}[{position} - first]": state for name, state in arrays.items()}
            for place, state in held.items():
                out.give(state.value, place, *out.innermost_variables)
            yield held

    with each_element() as held:
        out.line(*(f"{place} = {out.value(state.first)};" for place, state in held.items()))
    with out.loop("step", 0, core.step.extent):
        with each_element() as held:
            out.line(*(f"{place} = {_following(out, state)};" for place, state in held.items()))
        if reduced_values(kernel):
            _store_sums(out, core)
        elif core.is_per_step(kernel.stores[0]):
            with each_element():
                out.store_all(kernel.stores)
    if not core.is_per_step(kernel.stores[0]):
        with each_element():
            out.store_all(kernel.stores)
    return ceil_div(core.element.extent, size)


def _following(out: CEmitter, state: ScanState) -> Code:
    """Returns a state's next value in a variable. If it is another state, that may be overwritten before its turn."""
    code = out.value(state.following)
    return code if code.text.isidentifier() else out.define("earlier", out.kernel.values[state.value].dtype, code)


def _store_sums(out: CEmitter, core: Scan) -> None:
    row, column = Var("row", core.element.extent // core.width), Var("column", core.width)
    ((number, reduced),) = reduced_values(out.kernel).items()
    with out.loop("row", f"first / {core.width}", f"end / {core.width}"):
        element = Index.of(row) * core.width + Index.of(column)
        out.bind(core.element, element)
        indices = [index.substitute({core.element: element}) for index in indices_under(out.kernel, [reduced.argument])]
        with vector_reduce(out, "sum", reduced, column, indices) as (position, accumulate):
            out.bind(core.element, out.bound(element))
            out.give(core.states[0].value, f"state[row * {core.width} + {position} - first]", *out.innermost_variables)
            accumulate(out.value(reduced.argument))
        out.give(number, "sum", "row")
        out.store_all(out.kernel.stores)
