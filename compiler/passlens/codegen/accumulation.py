"""Finds the axis along which a matmul's tile can be summed before an atomic store, so that few atomics are needed."""

from __future__ import annotations

import math

from passlens.ir.index import Digit, Index, Var
from passlens.kernels.description import Matmul, Store


def summed_axis(store: Store, core: Matmul) -> tuple[Var, int]:
    """Returns the variable along which the store's address stays the same longest, and the length of those runs."""
    return max(
        ((variable, steady_run(store.index, variable)) for variable in (core.m, core.column)), key=lambda pair: pair[1]
    )


def steady_run(index: Index, variable: Var) -> int:
    """Returns the length of the aligned runs of a variable within which the index does not change."""
    lengths = [variable.extent]
    # A digit can change only at multiples of its divisor, once the variable's own scale is divided out.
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
