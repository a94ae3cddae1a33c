"""Writes the intervals with which a C kernel of a padded graph skips what lies beyond its lengths."""

from __future__ import annotations

from passlens.codegen.c.language import CEmitter
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div


def return_if_unneeded(out: CEmitter, variable: Var, index: Index) -> None:
    """Ends a task whose one value of a variable lies beyond a length."""
    for limit in out.kernel.limits_of(variable):
        out.line(f"if ({out.index(index % limit.period)} >= {out.needed_of_period(limit)}) return;")


def needed_interval(
    out: CEmitter, variable: Var, names: tuple[str, str], block: Index, size: int, tile: int = 1, together: int = 1
) -> None:
    """Declares the start and the end of a task's block of a variable, and ends the task if it has nothing to do.

    The block has at most `size` values, and whole tiles unless it ends with the variable. What is needed is divided
    evenly, among a multiple of `together` tasks, so that no thread is left idle.
    """
    first, end = names
    if outermost := out.kernel.outermost_limit(variable):
        needed, count = out.needed_of_period(outermost), ceil_div(variable.extent, size)
        blocks = f"lesser({_rounded_up(f'({needed} + {size - 1}) / {size}', together)}, {count})"
        even = _rounded_up(f"({needed} + {variable}_blocks - 1) / {variable}_blocks", tile)
        out.line(f"const i64 {variable}_blocks = {blocks}, {variable}_size = {even};")
    step = f"{variable}_size" if outermost else str(size)
    out.line(
        f"const i64 {first} = ({out.index(block)}) * {step};",
        f"i64 {end} = lesser({first} + {step}, {variable.extent});",
    )
    for limit in out.kernel.limits_of(variable):
        start = "" if limit.is_outermost else f"({end} - 1) / {limit.period} * {limit.period} + "
        out.line(f"{end} = lesser({end}, {start}{out.needed_of_period(limit)});", f"if ({end} <= {first}) return;")
    if tile > 1:
        out.line(f"{end} = lesser({first} + {_rounded_up(f'{end} - {first}', tile)}, {variable.extent});")


def needed_end(out: CEmitter, variable: Var, tile: int) -> str:
    """Returns the end of the tiles that hold what is needed of a variable."""
    if (limit := out.kernel.outermost_limit(variable)) is None:
        return str(variable.extent)
    end = _rounded_up(out.needed_of_period(limit).text, tile)
    out.line(f"const i64 {variable}_end = lesser({end}, {variable.extent});")
    return f"{variable}_end"


def _rounded_up(text: str, multiple: int) -> str:
    return text if multiple == 1 else f"({text} + {multiple - 1}) / {multiple} * {multiple}"
