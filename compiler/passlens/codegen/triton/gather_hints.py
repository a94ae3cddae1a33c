"""Tells Triton which neighbours share a gather's index, where it cannot see that itself."""

from __future__ import annotations

import math
from collections.abc import Iterable

from passlens.codegen.accumulation import steady_run
from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import Lookup, Var
from passlens.kernels.dataflow import indices_under, values_under
from passlens.kernels.description import Reduced


def hint_shared_indices(out: TritonEmitter, roots: Iterable[int], variable: Var, rank: int) -> None:
    """Marks the indices that are computed from floats, and stay the same for runs of the tile's first axis.

    Triton follows equal neighbours only through integer arithmetic. Without the hint, a GridSample would load a
    pixel's channels one at a time.
    """
    kernel = out.kernel
    lookups = (x.value for index in indices_under(kernel, roots) for x in index.atoms() if isinstance(x, Lookup))
    for number in dict.fromkeys(lookups):
        sources = [kernel.values[each] for each in values_under(kernel, [number])]
        if not any(value.dtype.is_float for value in sources) or any(isinstance(x, Reduced) for x in sources):
            continue
        run = math.gcd(variable.extent, *(steady_run(index, variable) for index in indices_under(kernel, [number])))
        if run < variable.extent and (shared := math.gcd(run, out.tile_ranges[variable].size)) > 1:
            out.line(f"tl.max_constancy({out.value(number)}, {[shared, 1][:rank]})")
