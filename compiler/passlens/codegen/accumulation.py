"""How a tile of a matrix product can be summed before it is added to memory, so that few atomics are needed."""

from __future__ import annotations

import math

from passlens.ir.index import Digit, Index, Var
from passlens.kernels.description import Matmul, Store


def summed_axis(store: Store, core: Matmul) -> tuple[Var, int]:
    """The variable along which the store's address stays the same longest, and for how many steps."""
    return max(
        ((variable, _steady_run(store.index, variable)) for variable in (core.m, core.column)), key=lambda pair: pair[1]
    )


def _steady_run(index: Index, variable: Var) -> int:
    lengths = [variable.extent]
    # A digit changes where its divisor, less the variable's weight in its base, says.
    for atom in index.atoms():
        if isinstance(atom, Digit):
            lengths += [
                atom.divisor // math.gcd(atom.divisor, scale) for term, scale in atom.base.terms if term == variable
            ]
    for length in sorted({math.gcd(length, variable.extent) for length in lengths}, reverse=True):
        step = Var("step", length)
        runs = Index.of(Var("run", variable.extent // length)) * length
        if step not in index.substitute({variable: runs + Index.of(step)}).atoms():
            return length
    return 1
