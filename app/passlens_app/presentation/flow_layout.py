"""Lays out boxes in rows from top to bottom, so that edges point down. It takes linear time.

An edge that skips rows runs on a vertical track beside them, like a branch in a commit graph.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

Size = tuple[float, float]
Point = tuple[float, float]
Stroke = tuple[float, float, float, float]  # from x, y to x, y
ROW_GAP, _BOX_GAP, _TRACK_GAP = 24.0, 16.0, 12.0
_MOST_TRACKS = 12  # on each side; further edges share the last


@dataclass
class Flow:
    """A finished layout. Its x is measured from the middle, and its y from the top."""

    corners: list[Point]  # the top left of each box
    strokes: list[Stroke] = field(default_factory=list)
    arrows: list[Point] = field(default_factory=list)  # where edges end
    half_width: float = 0.0
    height: float = 0.0


def lay_out(sizes: Sequence[Size], edges: Collection[tuple[int, int]]) -> Flow:
    """Lays out the boxes. The first and the last each get their own row. An edge may point to an earlier box."""
    return _Layout(sizes, edges).flow


class _Layout:
    def __init__(self, sizes: Sequence[Size], edges: Collection[tuple[int, int]]) -> None:
        self._sizes = sizes
        self._sources: list[list[int]] = [[] for _ in sizes]
        self._targets: list[list[int]] = [[] for _ in sizes]
        for source, target in edges:
            if source < target:
                self._sources[target].append(source)
                self._targets[source].append(target)
        self._row_of = self._assign_rows()
        self._middles = [0.0] * len(sizes)
        self._tops: list[float] = []
        self._bottoms: list[float] = []
        self._reaches: list[float] = []  # each row's half-width
        self.flow = Flow([(0.0, 0.0)] * len(sizes))
        self._place_boxes()
        self._draw_forward_edges()
        self._draw_backward_edges([(source, target) for source, target in edges if source > target])

    def _assign_rows(self) -> list[int]:
        last = len(self._sizes) - 1
        rows = [0] * (last + 1)
        for box in range(1, last):
            rows[box] = 1 + max((rows[source] for source in self._sources[box]), default=0)
        rows[last] = max(rows) + 1
        for box in reversed(range(1, last)):
            if not self._sources[box] and self._targets[box]:
                rows[box] = min(rows[target] for target in self._targets[box]) - 1
        return rows

    def _place_boxes(self) -> None:
        rows: list[list[int]] = [[] for _ in range(self._row_of[-1] + 1)]
        for box, row in enumerate(self._row_of):
            rows[row].append(box)
        top = 0.0
        for boxes in rows:
            if len(boxes) > 1:
                boxes.sort(key=self._under_sources)
            reach = (sum(self._sizes[box][0] + _BOX_GAP for box in boxes) - _BOX_GAP) / 2
            left, bottom = -reach, top
            for box in boxes:
                width, height = self._sizes[box]
                self.flow.corners[box], self._middles[box] = (left, top), left + width / 2
                left, bottom = left + width + _BOX_GAP, max(bottom, top + height)
            self._tops.append(top)
            self._bottoms.append(bottom)
            self._reaches.append(reach)
            top = bottom + ROW_GAP
        self.flow.half_width, self.flow.height = max(self._reaches), top - ROW_GAP

    def _under_sources(self, box: int) -> float:
        sources = self._sources[box]
        return sum(self._middles[source] for source in sources) / len(sources) if sources else 0.0

    def _draw_forward_edges(self) -> None:
        """Draws the downward edges. Those that leave one box and skip rows share a track."""
        strokes, rows, middles = self.flow.strokes, self._row_of, self._middles
        spans = {
            box: (rows[box] + 1, end)
            for box, targets in enumerate(self._targets)
            if targets and (end := max(map(rows.__getitem__, targets))) > rows[box] + 1
        }
        tracks = self._tracks(spans)
        for box, targets in enumerate(self._targets):
            if not targets:
                continue
            x, y = self._leave(box)
            if box in spans:
                first, end = spans[box]
                strokes.append((x, y, tracks[box], self._tops[first]))
                strokes.append((tracks[box], self._tops[first], tracks[box], self._bottoms[end - 1]))
            for target in targets:
                row = rows[target]
                start = x if row == rows[box] + 1 else tracks[box]
                strokes.append((start, self._bottoms[row - 1], middles[target], self._tops[row]))
        self.flow.arrows = [
            (middles[box], self._tops[rows[box]])
            for box, sources in enumerate(self._sources)
            if sources and self._sizes[box][1]
        ]

    def _draw_backward_edges(self, edges: Sequence[tuple[int, int]]) -> None:
        """Draws the upward edges on the left. A module that is called more than once has such edges."""
        ends = [sorted((self._row_of[source], self._row_of[target])) for source, target in edges]
        tracks = self._tracks({number: (first, last + 1) for number, (first, last) in enumerate(ends)})
        for number, (source, target) in enumerate(edges):
            (x, y), top, track = self._leave(source), self._tops[self._row_of[target]], -tracks[number]
            below, above, middle = y + ROW_GAP / 3, top - ROW_GAP / 2, self._middles[target]
            corners = [(x, y), (x, below), (track, below), (track, above), (middle, above), (middle, top)]
            self.flow.strokes += [(*start, *end) for start, end in itertools.pairwise(corners)]
            self.flow.arrows.append((middle, top))

    def _leave(self, box: int) -> Point:
        """Returns where a box's edges leave its row, and extends a box that is shorter than the row with a line."""
        x, bottom = self._middles[box], self.flow.corners[box][1] + self._sizes[box][1]
        if bottom < (y := self._bottoms[self._row_of[box]]):
            self.flow.strokes.append((x, bottom, x, y))
        return x, y

    def _tracks(self, spans: dict[int, tuple[int, int]]) -> dict[int, float]:
        """Returns each track's distance from the middle, clear of the rows that it spans. Short tracks run inside."""
        taken: dict[int, set[float]] = defaultdict(set)
        tracks = {}
        for key, (first, end) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
            clear = (max(self._reaches[first:end]) // _TRACK_GAP + 2) * _TRACK_GAP
            choices = [clear + step * _TRACK_GAP for step in range(_MOST_TRACKS)]
            rows = range(first, end, max((end - first) // 32, 1))  # a sample of a long span
            used = set().union(*(taken[row] for row in rows))
            tracks[key] = track = next((x for x in choices if x not in used), choices[-1])
            for row in rows:
                taken[row].add(track)
            self.flow.half_width = max(self.flow.half_width, track)
        return tracks
