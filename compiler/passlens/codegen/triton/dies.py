"""Renumbers a launch's blocks for a GPU of several dies, such as MI300's eight XCDs."""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter


def group_blocks_by_die(out: TritonEmitter, grid: int, dies: int) -> None:
    """Gives each die a run of consecutive block numbers, so that neighbouring tiles share its L2 cache.

    The hardware deals the blocks to the dies in turn. The first dies get one more if the grid does not divide evenly.
    This is called once the schedule has been written, and so its grid is known.
    """
    if 1 < dies < grid:
        each, extra = divmod(grid, dies)
        longer_runs = f" + tl.minimum(block % {dies}, {extra})" if extra else ""
        renumbered = f"block = block % {dies} * {each}{longer_runs} + block // {dies}  # neighbours share a die"
        out.lines.insert(out.lines.index(f"block = {out.program_id()}") + 1, renumbered)
