"""Writes the intervals with which a C kernel of a padded graph skips what lies beyond its lengths."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from passlens.codegen.c.language import CEmitter
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Kernel, VariableLimit


def return_if_unneeded(out: CEmitter, variable: Var, index: Index) -> None:
    """Ends a task whose one value of a variable lies beyond a length."""
    for limit in out.kernel.limits_of(variable):
        out.line(f"if ({out.index(index % limit.period)} >= {out.needed_of_period(limit)}) return;")


def continue_if_unneeded(out: CEmitter, variable: Var) -> None:
    """Skips the values of a loop variable that lie in the padding between two sequences."""
    for limit in (limit for limit in out.kernel.limits_of(variable) if not limit.is_outermost):
        out.line(f"if ({variable} % {limit.period} >= {out.needed_of_period(limit)}) continue;")


def gaps_of(kernel: Kernel, variable: Var) -> list[VariableLimit]:
    """Returns a variable's limits, innermost first, if they nest and leave gaps between the values that are needed.

    The rows of a batch of sequences have such gaps. A schedule can count only the needed values, with `each_needed`.
    """
    limits = sorted(kernel.limits_of(variable), key=lambda limit: limit.stride)
    enclosing = [*(limit.stride for limit in limits[1:]), variable.extent]
    are_nested = all(size % limit.period == 0 for limit, size in zip(limits, enclosing, strict=False))
    return limits if are_nested and not all(limit.is_outermost for limit in limits) else []


@contextlib.contextmanager
def each_needed(
    out: CEmitter, variable: Var, interval: tuple[str, str], gaps: Sequence[VariableLimit]
) -> Iterator[str]:
    """Loops over an interval of a variable, which counts only the needed values if there are gaps. Yields the count."""
    place = f"{variable}_place" if gaps else variable.name
    runs = [out.needed_of_period(limit) for limit in gaps]
    with out.loop(place, *interval):
        if gaps:
            out.line(f"i64 {variable} = {place};")
            for limit, run in zip(gaps, runs, strict=True):
                out.line(f"{variable} = {variable} / {run} * {limit.period} + {variable} % {run};")
            out.line(f"{variable} = lesser({variable}, {variable.extent - 1});")  # the last tile may have spare rows
            out.declare(variable.name)
        yield place


def needed_interval(
    out: CEmitter,
    variable: Var,
    block: Index,
    size: int,
    tile: int = 1,
    together: int = 1,
    gaps: Sequence[VariableLimit] = (),
) -> tuple[str, str]:
    """Declares the start and the end of a task's block of a variable, and ends the task if it has nothing to do.

    The block has at most `size` values, and whole tiles unless it ends with the variable. What is needed is divided
    evenly, among a multiple of `together` tasks, so that no thread is left idle. With `gaps`, it is for `each_needed`.
    """
    first, end, step = f"{variable}_first", f"{variable}_end", str(size)
    if needed := _needed_count(out, variable, gaps):
        blocks = (
            f"lesser({_rounded_up(f'({needed} + {size - 1}) / {size}', together)}, {ceil_div(variable.extent, size)})"
        )
        step, even = f"{variable}_size", _rounded_up(f"({needed} + {variable}_blocks - 1) / {variable}_blocks", tile)
        out.line(f"if (!({needed})) return;", f"const i64 {variable}_blocks = {blocks}, {step} = {even};")
    out.line(
        f"const i64 {first} = ({out.index(block)}) * {step};",
        f"i64 {end} = lesser({first} + {step}, {needed or variable.extent});",
        f"if ({end} <= {first}) return;",
    )
    for limit in (limit for limit in out.kernel.limits_of(variable) if not gaps and not limit.is_outermost):
        last = f"({end} - 1) / {limit.period} * {limit.period} + {out.needed_of_period(limit)}"
        out.line(f"{end} = lesser({end}, {last});", f"if ({end} <= {first}) return;")
    if tile > 1:
        out.line(f"{end} = lesser({first} + {_rounded_up(f'{end} - {first}', tile)}, {variable.extent});")
    return first, end


def _needed_count(out: CEmitter, variable: Var, gaps: Sequence[VariableLimit]) -> str | None:
    """Returns how many of a variable's values the tasks share, or None if that is all of them."""
    if gaps:
        others = variable.extent // math.prod(limit.extent for limit in gaps)
        return " * ".join([str(others), *(f"({out.needed_of_period(limit)} / {limit.stride})" for limit in gaps)])
    outermost = out.kernel.outermost_limit(variable)
    return f"lesser({out.needed_of_period(outermost)}, {variable.extent})" if outermost else None


def needed_end(out: CEmitter, variable: Var, tile: int) -> str:
    """Returns the end of the tiles that hold what is needed of a variable."""
    if (limit := out.kernel.outermost_limit(variable)) is None:
        return str(variable.extent)
    end = _rounded_up(out.needed_of_period(limit).text, tile)
    out.line(f"const i64 {variable}_end = lesser({end}, {variable.extent});")
    return f"{variable}_end"


def _rounded_up(text: str, multiple: int) -> str:
    return text if multiple == 1 else f"({text} + {multiple - 1}) / {multiple} * {multiple}"
