"""Prints where torch.compile's time went: by compile, and by phase."""

from __future__ import annotations

from rich.table import Table

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis import passes
from passlens.profile.record import Run
from passlens.profile.text import frame_notes, units
from passlens_app.presentation.frames import FRAMES
from passlens_app.terminal.text import add_left_out, add_row, bar, table, table_of

_ROWS = 12


def frames_table(run: Run, everything: bool) -> Table:
    """Returns the compiles in their order. Of many, only the longest are listed."""
    longest = sorted(run.frames, key=lambda frame: -frame.seconds)[: None if everything else _ROWS]
    in_order = sorted(longest, key=lambda frame: frame.start)
    result = table_of(f"Compiles ({frame_notes.summary(run)})", FRAMES, in_order)
    add_left_out(result, len(run.frames) - len(longest), column=1)
    return result


def phases_table(run: Run) -> Table:
    """Returns each phase's time over all compiles, since a phase comes round many times."""
    result = table("Phases (wall time; --all lists their steps)", "Phase", "Stage", ">Time", ">Share", "")
    total = passes.elapsed(run) or 1
    for name, spans in passes.by_name(node.span for node in passes.pass_tree(run)).items():
        share = (seconds := passes.total_seconds(spans)) / total
        add_row(result, name, stage_name(spans[0].stage), units.seconds(seconds), units.percent(share), bar(share))
    return result
