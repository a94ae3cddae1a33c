"""Reads the phases of a build from the lines that give each one's time as it ends.

Timestamps are too coarse for that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from passlens.profile.record import MAIN_LANE, Span, Stage

_MAX_PHASES = 2_000  # under one parent; the time of any more stays in the parent's


@dataclass
class _Phase:
    name: str
    stage: Stage
    seconds: float = 0.0
    children: list[_Phase] = field(default_factory=list)


class Phases:
    """The nested phases of a build: engine generation contains tactic selection, which contains each layer's timing."""

    def __init__(self) -> None:
        self.generations = 0
        self._top: list[_Phase] = []
        self._in_generation: list[_Phase] = []
        self._layers: dict[str, _Phase] = {}
        self._subgraph_s = 0.0

    @property
    def under_way(self) -> bool:
        """Whether the last engine generation has yet to end."""
        return bool(self._in_generation or self._layers) or not self.generations

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self._top)

    def constructed(self, name: str, seconds: float) -> None:
        _append(self._top, _Phase(name.lower(), Stage.OPTIMISE, seconds))

    def optimised(self, seconds: float) -> None:
        _append(self._in_generation, _Phase("graph optimization", Stage.OPTIMISE, seconds))

    def compiled_subgraph(self, seconds: float) -> None:
        self._subgraph_s += seconds

    def timed_layer(self, layer: str, seconds: float) -> None:
        subgraph_s, self._subgraph_s = self._subgraph_s, 0.0
        if layer not in self._layers and len(self._layers) >= _MAX_PHASES:
            return
        phase = self._layers.setdefault(layer, _Phase(layer, Stage.BENCHMARK))
        phase.seconds += seconds
        if subgraph_s:
            phase.children = phase.children or [_Phase("subgraph compilation", Stage.BUILD)]
            phase.children[0].seconds += subgraph_s

    def selected(self, seconds: float) -> None:
        layers, self._layers = list(self._layers.values()), {}
        _append(self._in_generation, _Phase("formats and tactics selection", Stage.BENCHMARK, seconds, layers))

    def generated(self, seconds: float) -> None:
        _append(self._top, _Phase("engine generation", Stage.BUILD, seconds, self._unclaimed()))
        self._in_generation, self._layers = [], {}
        self.generations += 1

    def spans(self) -> list[Span]:
        """Returns the phases as spans laid end to end."""
        spans: list[Span] = []
        _lay_out([*self._top, *self._unclaimed()], None, 0.0, spans)
        return spans

    def _unclaimed(self) -> list[_Phase]:
        return [*self._in_generation, *self._layers.values()]


def _append(phases: list[_Phase], phase: _Phase) -> None:
    if len(phases) < _MAX_PHASES:
        phases.append(phase)


def _lay_out(phases: Sequence[_Phase], parent: int | None, start: float, spans: list[Span]) -> None:
    for phase in phases:
        own = len(spans)
        spans.append(Span(own, parent, MAIN_LANE, phase.name, phase.stage, start, start + phase.seconds))
        _lay_out(phase.children, own, start, spans)
        start += phase.seconds
