"""Builds the terminal table of a model's segments."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Table

from passlens.profile.record import Segment
from passlens.profile.text import units
from passlens_app.presentation.segments import SEGMENTS, host_nodes, segment_rows
from passlens_app.terminal.text import plain, table_of

_NAMES_SHOWN = 20


def segments_table(segments: Sequence[Segment]) -> Table:
    """Returns the table of segments without its empty columns, such as the times before a run."""
    items = [row.item for row in segment_rows(segments)]
    columns = [column for column in SEGMENTS if column.on_screen and any(map(column.text, items))]
    result = table_of("Segments", columns, items)
    if names := [node.name for node in host_nodes(segments)]:
        hint = " (--json has all)" if len(names) > _NAMES_SHOWN else ""
        result.caption, result.caption_justify = (
            plain(f"On the host: {units.first_few(names, _NAMES_SHOWN)}{hint}\n"),
            "left",
        )
    return result
