"""Loads neighbouring elements that have changed places, as in a rotary embedding, as vectors.

Triton would load each of them by itself. Here they are loaded in order, and change places in registers.
"""

from __future__ import annotations

from passlens.ir.index import Guard, Index, Var

# After a join, Triton 3.6 may give a matmul's operand a layout that needs 32 terms, and then multiplies 16 wrongly.
LEAST_LANES = 32
SWAP_PAIRS = """(x):
    even, odd = x.reshape(x.numel // 2, 2).split()
    return tl.join(odd, even).reshape(x.shape)"""


def unswapped(index: Index, guard: Guard, lanes: set[str]) -> Index | None:
    """Returns the index with its pairs in order, or None if it swaps none.

    `lanes` names the index vectors that run along a tile's last axis, in whole pairs.
    """
    for lane in dict.fromkeys(atom for atom in index.atoms() if isinstance(atom, Var) and atom.name in lanes):
        if index.stride(lane) != -1:  # this is quick, where substituting into a deeply nested index is not
            continue
        pair = Index.of(Var("pair", lane.extent // 2)) * 2
        even, odd = ({lane: pair + parity} for parity in (0, 1))
        share_guard = all(bound.index.substitute(even) == bound.index.substitute(odd) for bound in guard)
        if lane.extent % 2 == 0 and index.substitute(even) == index.substitute(odd) + 1 and share_guard:
            return index + Index.of(lane) % 2 * 2 - 1
    return None
