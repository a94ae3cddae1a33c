"""The events that a compile emits, their JSON-line form, and the builder that turns them into a Run."""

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
    Generation,
    Hardware,
    InputSummary,
    Launch,
    ModelInfo,
    Problem,
    Profile,
    RangeInfo,
    Run,
    RunState,
    Segment,
    SizeResult,
    Span,
    Timing,
    Variant,
    Verification,
)
from passlens.profile.record.frames import Frame
from passlens.profile.record.model_graph import ModelGraph
from passlens.profile.record.precision import KeptFloat32, LayerErrors

K = TypeVar("K")
T = TypeVar("T")


@dataclass
class RunUpdated:
    """An update of the run's own fields. A field that is None here keeps its value."""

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
    inputs: list[InputSummary] | None = None
    unknown: dict[str, str] | None = None
    command_s: float | None = None
    graph: ModelGraph | None = None
    options: dict[str, Any] | None = None
    variants: list[Variant] | None = None
    frames: list[Frame] | None = None
    latency_without_graph: Timing | None = None
    tracing_s: float | None = None
    ranges: RangeInfo | None = None
    by_size: list[SizeResult] | None = None
    generation: Generation | None = None
    layer_errors: LayerErrors | None = None
    kept_float32: KeptFloat32 | None = None
    spans: list[Span] | None = None  # replaces all the run's spans


@dataclass
class SpanUpdated:
    """A span has begun or ended."""

    span: Span


@dataclass
class ProblemFound:
    """A problem was found. It replaces any earlier problem with the same id, including that one's candidates."""

    problem: Problem


@dataclass
class CandidateUpdated:
    """A candidate has a new outcome. It replaces any earlier candidate with the same config."""

    problem: str
    candidate: Candidate


@dataclass
class ArtifactStored:
    """A text, such as IR or generated source, was stored under an id."""

    id: str
    text: str


@dataclass
class Warned:
    """A warning about the run's figures: a sentence that also says what to do."""

    message: str


@dataclass
class Progress:
    """A report of what the compile is doing now. It is shown, but not stored."""

    activity: str
    done: int | None = None
    total: int | None = None
    timing_cpu: bool = False  # listeners should stay idle until a later Progress clears this


@dataclass
class RunEnded:
    """The run has finished, failed or been cancelled."""

    state: RunState
    error: str | None = None
    traceback: str | None = None  # only for an internal error; otherwise the user's input was at fault


Event = RunUpdated | SpanUpdated | ProblemFound | CandidateUpdated | ArtifactStored | Warned | Progress | RunEnded
_TYPES: dict[str, type[Event]] = {kind.__name__: kind for kind in Event.__args__}


def to_line(event: Event) -> bytes:
    """Returns an event as one line of JSON."""
    return codec.to_json({"event": type(event).__name__, **vars(event)}) + b"\n"


def from_line(line: str | bytes) -> Event:
    """Parses a line that `to_line` wrote."""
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
        """Ends each span that is still open at the last time that the run reported."""
        last = max((span.start if span.end is None else span.end for span in self.run.spans), default=0.0)
        for span in self.run.spans:
            if span.end is None:
                span.end = last


def _put(items: list[T], rows: dict[K, int], key: K, item: T) -> None:
    """Appends an item, or replaces the item with the same key. `rows` maps each key to its index in `items`."""
    if key in rows:
        items[rows[key]] = item
    else:
        rows[key] = len(items)
        items.append(item)
