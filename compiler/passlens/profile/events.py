"""Typed events, their JSON-line form, and the one piece of code that turns them into a Run."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, TypeVar

from passlens.profile import codec
from passlens.profile.record import (
    Candidate,
    Capabilities,
    Compiler,
    Disturbance,
    Hardware,
    Launch,
    ModelInfo,
    Problem,
    Profile,
    Run,
    RunState,
    Segment,
    Span,
    Timing,
    Variant,
    Verification,
)
from passlens.profile.record.model_graph import ModelGraph

K = TypeVar("K")
T = TypeVar("T")


@dataclass
class RunUpdated:
    """Sets each field of the run that is not None here."""

    target: str | None = None
    started: str | None = None
    versions: dict[str, str] | None = None
    hardware: Hardware | None = None
    model: ModelInfo | None = None
    cache: str | None = None
    builders_reused: bool | None = None
    compile_s: float | None = None
    launches: list[Launch] | None = None
    segments: list[Segment] | None = None
    arena_bytes: int | None = None
    weight_bytes: int | None = None
    latency: Timing | None = None
    reference_latency: Timing | None = None
    verification: Verification | None = None
    compiler: Compiler | None = None
    capabilities: Capabilities | None = None
    latency_with_copies: Timing | None = None
    compile_disturbance: Disturbance | None = None
    timing_disturbance: Disturbance | None = None
    shapes: dict[str, list[int]] | None = None
    unknown: dict[str, str] | None = None
    command_s: float | None = None
    graph: ModelGraph | None = None
    options: dict[str, Any] | None = None
    variants: list[Variant] | None = None
    spans: list[Span] | None = None  # all of them


@dataclass
class SpanUpdated:
    """A span has begun or ended."""

    span: Span


@dataclass
class ProblemFound:
    """It replaces any earlier problem of the same id, with that one's candidates."""

    problem: Problem


@dataclass
class CandidateUpdated:
    """A candidate has an outcome, which replaces any earlier one of the same config."""

    problem: str
    candidate: Candidate


@dataclass
class ArtifactStored:
    id: str
    text: str


@dataclass
class Warned:
    """Something that a reader of the run's figures should know, as a sentence with its remedy."""

    message: str


@dataclass
class Progress:
    """What is going on now. Not recorded."""

    activity: str
    done: int | None = None
    total: int | None = None
    timing_cpu: bool = False  # whoever listens should leave the cores alone until a later Progress says otherwise


@dataclass
class RunEnded:
    state: RunState
    error: str | None = None
    traceback: str | None = None  # only for an internal error; otherwise the user's input was at fault


Event = RunUpdated | SpanUpdated | ProblemFound | CandidateUpdated | ArtifactStored | Warned | Progress | RunEnded
_TYPES: dict[str, type[Event]] = {kind.__name__: kind for kind in Event.__args__}


def to_line(event: Event) -> bytes:
    return codec.to_json({"event": type(event).__name__, **vars(event)}) + b"\n"


def from_line(line: str | bytes) -> Event:
    data = json.loads(line)
    return codec.decode(_TYPES[data["event"]], data)


class RunBuilder:
    """Adds a run to a profile and fills it in from events."""

    def __init__(self, profile: Profile, run: Run) -> None:
        self.profile, self.run = profile, run
        profile.runs.append(run)
        self._span_rows: dict[int, int] = {}
        self._problem_rows: dict[str, int] = {}
        self._candidate_rows: dict[str, dict[str, int]] = {}  # by problem and config

    def apply(self, event: Event) -> None:
        run = self.run
        match event:
            case RunUpdated():
                for field in dataclasses.fields(event):
                    if (value := getattr(event, field.name)) is not None:
                        setattr(run, field.name, value)
                if event.spans is not None:
                    self._span_rows = {span.id: row for row, span in enumerate(run.spans)}
            case SpanUpdated(span):
                _put(run.spans, self._span_rows, span.id, span)
            case ProblemFound(problem):
                _put(run.problems, self._problem_rows, problem.id, problem)
                self._candidate_rows[problem.id] = {each.config: row for row, each in enumerate(problem.candidates)}
            case CandidateUpdated(problem_id, candidate):
                candidates = run.problems[self._problem_rows[problem_id]].candidates
                _put(candidates, self._candidate_rows[problem_id], candidate.config, candidate)
            case ArtifactStored(artifact_id, text):
                self.profile.artifacts[artifact_id] = text
            case Warned(message) if message not in run.warnings:
                run.warnings.append(message)
            case RunEnded(state, error):
                run.state, run.error = state, error
                self._close_open_spans()

    def _close_open_spans(self) -> None:
        """A run that was cut short ends at the last moment that it reported."""
        last = max((span.start if span.end is None else span.end for span in self.run.spans), default=0.0)
        for span in self.run.spans:
            if span.end is None:
                span.end = last


def _put(items: list[T], rows: dict[K, int], key: K, item: T) -> None:
    """Adds an item, or replaces the one of the same key. `rows` has each key's place."""
    if key in rows:
        items[rows[key]] = item
    else:
        rows[key] = len(items)
        items.append(item)
