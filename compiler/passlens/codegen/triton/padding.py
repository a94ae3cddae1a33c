"""Writes the tests with which a Triton kernel of a padded graph skips what lies beyond its lengths."""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import ZERO, Index, Var

_FEW_WARPS = 8  # for each multiprocessor


def load_lengths(out: TritonEmitter) -> None:
    """Loads the lengths that limit the kernel. The host writes them, so they need not wait for the kernel before."""
    for limit in out.kernel.limits:
        out.needed_of_period(limit)


def return_if_empty(out: TritonEmitter) -> None:
    """Ends the kernel if a length is 0, before it loads any weights. Most experts get no token in a decode step."""
    for limit in (limit for limit in out.kernel.limits if limit.least == 0):
        with out.block([f"if {out.needed_of_period(limit)} == 0:  # nothing is needed"]):
            out.await_inputs()
            out.line("return")


def skipping_pays(out: TritonEmitter, warps: int) -> bool:
    """Returns whether a memory-bound kernel of this many warps should test its length.

    A small one runs all its blocks at once, so the test would only put one more load before its own.
    """
    return warps > _FEW_WARPS * out.arch.units


def return_if_unneeded(out: TritonEmitter, variable: Var, first: Index, size: int = 1) -> None:
    """Ends a block whose `size` values of a variable, from `first`, all lie beyond a length.

    It must follow `await_inputs`, so that the kernel cannot end before the one that it waits for.
    """
    for limit in out.kernel.limits_of(variable) if first != ZERO else ():  # a single block need not be skipped
        end = out.needed_of_period(limit).text
        if not limit.is_outermost:
            end += f" + {out.index((first + (size - 1)) // limit.period * limit.period)}"
        out.line(f"if {end} <= {out.index(first)}:  # this block lies beyond the length", "    return")


def needed_tiles(out: TritonEmitter, variable: Var, size: int) -> str | None:
    """Returns the number of tiles that reach the end of what is needed of a variable, or None if that is all."""
    if (limit := out.kernel.outermost_limit(variable)) is None:
        return None
    return f"tl.cdiv({out.needed_of_period(limit)}, {size})"
