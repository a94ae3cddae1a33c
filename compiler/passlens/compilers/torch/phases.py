"""Turns the nested events of a trace into spans whose top level is the compile's phases.

PyTorch's events nest as its calls do, so that Dynamo's tracing holds all of Inductor. Here each moment goes to the
innermost event that stands for a phase, and the other events become the phases' steps.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from passlens.descriptions.torch_phases import BUILD, FIRST_CALL, FUSE, LOWER, OTHER, PHASES, START, Phase
from passlens.profile.record import MAIN_LANE, Span, Stage

MAX_SPANS = 20_000  # later compiles are only summed by phase
_MAX_STEPS = 20_000  # in one compile
_MAX_DEPTH = 64
_SHORTEST_S = 1e-3  # a shorter event or gap counts as part of what surrounds it
_WHOLE = 0.99
_LOAD_MODULE = "PyCodeCache.load_by_key_path"


@dataclass
class Event:
    """A timed event of a trace, in seconds since 1970."""

    name: str
    compile_id: str | None
    start: float
    end: float = 0.0
    children: list[Event] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Nesting:
    """Pairs the beginnings and ends of one process's events."""

    def __init__(self) -> None:
        self.open: list[Event] = []
        self._latest, self._steps, self._too_deep = 0.0, 0, 0

    def begin(self, name: str, compile_id: str | None, time: float) -> None:
        if self._is_other_thread(compile_id):
            return
        if len(self.open) == _MAX_DEPTH:
            self._too_deep += 1
        else:
            self.open.append(Event(name, compile_id, self._advance(time)))

    def end(self, name: str, compile_id: str | None, time: float) -> Event | None:
        """Ends an event, with any that are still open inside it. Returns it if it is an outermost one."""
        if self._is_other_thread(compile_id):
            return None
        if self._too_deep:
            self._too_deep -= 1
            return None
        depth = next((at for at in reversed(range(len(self.open))) if self.open[at].name == name), None)
        return None if depth is None else self._close(depth, time)

    def cut(self) -> Event | None:
        """Ends the open events at the last time that the trace gives, and returns the outermost."""
        return self._close(0, self._latest) if self.open else None

    def so_far(self, time: float) -> Event | None:
        """Returns a copy of the outermost open event, as if it and those inside it ended at `time`."""
        inner = None
        for event in reversed(self.open):
            inner = replace(event, end=max(time, self._latest), children=[*event.children, *filter(None, [inner])])
        return inner

    def _is_other_thread(self, compile_id: str | None) -> bool:
        """Every event claims the same thread. Those of the builders' threads stand out by having no compile id."""
        return compile_id is None and bool(self.open) and self.open[-1].compile_id is not None

    def _advance(self, time: float) -> float:
        self._latest = max(self._latest, time)  # the wall clock may be set back
        return self._latest

    def _close(self, depth: int, time: float) -> Event | None:
        while len(self.open) > depth:
            event = self.open.pop()
            event.end = self._advance(time)
            if not self.open:
                self._steps = 0
                return event
            is_kept = self._steps < _MAX_STEPS or (self._steps < 2 * _MAX_STEPS and _phase_named(event.name))
            if event.seconds >= _SHORTEST_S and (is_kept or event.children):
                self.open[-1].children.append(event)
                self._steps += 1
        return None


@dataclass
class _Piece:
    """A stretch of time in one phase."""

    phase: Phase
    start: float
    end: float
    steps: list[Event] = field(default_factory=list)


class Timeline:
    """The spans of one process's compiles.

    A process may run for hours between two compiles, so they are laid end to end. If the whole of a first call was
    timed, `began` is its start, and the time between the compiles is kept.
    """

    def __init__(self, began: float | None = None) -> None:
        self.seconds = 0.0
        self._began = began
        self._spans: list[Span] = []
        self._later: dict[Phase, float] = defaultdict(float)  # the seconds of the compiles that got no spans

    @property
    def is_full(self) -> bool:
        return len(self._spans) >= MAX_SPANS

    def add(self, event: Event) -> Mapping[Phase, Span]:
        """Adds an outermost event, and returns the first span of each of its phases."""
        self.wait_until(event.start)
        shift, was_full = self.seconds - event.start, self.is_full
        firsts: dict[Phase, Span] = {}
        for piece in _merged(_pieces(event, OTHER)):
            if was_full:
                self._later[piece.phase] += piece.end - piece.start
            else:
                firsts.setdefault(piece.phase, self._add_piece(piece, shift))
        self.seconds += event.seconds
        return firsts

    def spans_with(self, event: Event | None, time: float) -> list[Span]:
        """Returns the spans up to `time`, with those of an event that has not ended. The timeline stays as it is."""
        draft = Timeline(self._began)
        draft.seconds, draft._spans = self.seconds, list(self._spans)
        if event:
            draft.add(event)
        draft.wait_until(time)
        return draft._spans

    def wait_until(self, time: float) -> None:
        """Accounts for the time since the last compile, if a whole call was timed."""
        if self._began is not None and (now := time - self._began) > self.seconds:
            if now - self.seconds >= _SHORTEST_S:
                self._add_piece(_Piece(FIRST_CALL if self._spans else START, self.seconds, now), 0.0)
            self.seconds = now

    def spans(self) -> list[Span]:
        start = self.seconds - sum(self._later.values())
        for phase, seconds in self._later.items():
            self._add_piece(_Piece(phase, start, start + seconds), 0.0)
            start += seconds
        self._later.clear()
        return self._spans

    def _add_piece(self, piece: _Piece, shift: float) -> Span:
        def add(event: Event, parent: int | None) -> Span:
            start, end = (max(round(time + shift, 6), 0.0) for time in (event.start, event.end))
            span = Span(len(self._spans), parent, MAIN_LANE, event.name, Stage(piece.phase.stage), start, end)
            self._spans.append(span)
            for child in event.children:
                add(child, span.id)
            return span

        steps = piece.steps
        if (
            len(steps) == 1
            and steps[0].name in piece.phase.events
            and steps[0].seconds > _WHOLE * (piece.end - piece.start)
        ):
            steps = steps[0].children  # the event would only repeat its phase
        return add(Event(piece.phase.name, None, piece.start, piece.end, steps), None)


@functools.lru_cache(maxsize=1024)
def _phase_named(event: str) -> Phase | None:
    return next((phase for phase in PHASES if any(fnmatchcase(event, each) for each in phase.events)), None)


def _pieces(event: Event, around: Phase) -> list[_Piece]:
    """Divides an event among phases. One that lies in a single phase stays whole, as a step of that phase."""
    phase = _phase_named(event.name) or around
    if event.name == _LOAD_MODULE and around not in (LOWER, FUSE):  # there it only reads a template's source
        phase = BUILD
    pieces, reached = [], event.start
    for child in event.children:
        pieces += [_Piece(phase, reached, child.start), *_pieces(child, phase)]
        reached = child.end
    if all(piece.phase is phase for piece in pieces):
        return [_Piece(phase, event.start, event.end, [event])]
    return [*pieces, _Piece(phase, reached, event.end)]


def _merged(pieces: list[_Piece]) -> Iterator[_Piece]:
    current = pieces[0]
    for piece in pieces[1:]:
        if piece.phase is current.phase or (piece.end - piece.start < _SHORTEST_S and not piece.steps):
            current.end = piece.end
            current.steps += piece.steps
        elif current.end - current.start < _SHORTEST_S and not current.steps:
            current = _Piece(piece.phase, current.start, piece.end, piece.steps)
        else:
            yield current
            current = piece
    yield current
