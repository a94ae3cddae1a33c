"""Reads the steps of creating a session, and the placement of the nodes, from ONNX Runtime's verbose log."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from passlens.profile.record import MAIN_LANE, Span, Stage

LINE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+) \[([VIWEF]):onnxruntime:[^\]]*?(\w+)\.\w+:\d+ [^\]]*\] (.*)")
_LEVEL = re.compile(r"(?:Applying \d+ graph transformer\(s\)|No graph transformers registered) for level (\d+)")
_APPLYING = re.compile(r"Applying graph transformer (\S+)")
_APPLIED = re.compile(r"GraphTransformer (\S+) modified: (\d)")
_PLACED = re.compile(r"placed on \[(\w+)\]\. Number of nodes: (\d+)")
_MANAGER = "graph_transformer_mgr"  # the source file that applies the transformers
_BEFORE_PARTITIONING = ("0", "1")  # levels


@dataclass
class Step:
    """One step of creating a session. Its times are seconds since the session was requested."""

    name: str
    stage: Stage
    start: float
    end: float = 0.0
    changed_graph: bool = False
    transformers: list[Step] = field(default_factory=list)
    is_level: bool = False


class SessionLog:
    """The steps and node placements in the log of one session, whose creation took `seconds`."""

    def __init__(self, lines: Iterable[str], began: datetime.datetime, seconds: float) -> None:
        self.steps = [Step("load the model", Stage.LOAD, 0.0)]
        self.placed: dict[str, int] = {}  # nodes by provider
        self.provider_error: str | None = None  # its first warning or error about a provider
        self._open: Step | None = None
        self._level: str | None = None
        self._last = self._manager_last = 0.0
        for line in lines:
            if found := LINE.search(line):
                stamp = (datetime.datetime.fromisoformat(found[1]) - began).total_seconds()
                now = min(max(stamp, self._last), seconds)
                self._read(now, *found.groups()[1:])
                self._last = now
        self._end_transformer(self._last)
        self.steps[-1].end = seconds
        # A level consists only of its transformers, so those are shown as passes in its place.
        self.steps = [each for step in self.steps for each in (step.transformers if step.is_level else [step])]

    def _read(self, now: float, severity: str, source: str, text: str) -> None:
        if source == _MANAGER:
            # Only the manager's lines end a transformer, since one that changed the graph checks it after logging.
            self._end_transformer(now)
        if level := _LEVEL.match(text):
            self._begin_level(level[1], now)
        elif applying := _APPLYING.match(text):
            self._open = Step(applying[1], _stage(applying[1]), now)
        elif applied := _APPLIED.match(text):
            self._applied(applied[1], applied[2] == "1", now)
        elif text.startswith("Initializing session"):
            self._begin("prepare the graph", Stage.REQUIRED, now)
        elif text.startswith("Node placements"):
            self._begin("make kernels and pack weights", Stage.BACK_END, now)
        elif placed := _PLACED.search(text):
            self.placed[placed[1]] = int(placed[2])
        elif severity in "WEF" and "provider" in text.lower():
            self.provider_error = self.provider_error or text
        if source == _MANAGER:
            self._manager_last = now

    def _begin(self, name: str, stage: Stage, start: float) -> None:
        self._end_transformer(start)
        self.steps[-1].end = start
        self.steps.append(Step(name, stage, start))

    def _begin_level(self, level: str, now: float) -> None:
        if self._level is None:
            # This version logs when transformers start. Drop the few that ran earlier without such a line, which would
            # be charged for all the work before them.
            self.steps[-1].transformers.clear()
        # A provider that compiles, such as TensorRT's, does so here.
        if self._level in _BEFORE_PARTITIONING and level not in _BEFORE_PARTITIONING:
            self._begin("partition among providers", Stage.BUILD, self._manager_last)
        self._level = level
        self._begin(f"level {level}", Stage.OPTIMISE, now)
        self.steps[-1].is_level = True

    def _applied(self, name: str, changed: bool, now: float) -> None:
        if self._open and self._open.name == name:
            self._open.changed_graph = changed
        elif self._open is None and self._level is None:
            # Older versions log only a transformer's end, so it counts from the line before.
            self.steps[-1].transformers.append(Step(name, _stage(name), self._last, now, changed))

    def _end_transformer(self, now: float) -> None:
        if self._open:
            self._open.end = now
            self.steps[-1].transformers.append(self._open)
        self._open = None


def spans_of(steps: Sequence[Step], new_id: Callable[[], int], parent: int | None = None) -> Iterator[Span]:
    """Yields a span for each step and for each of its transformers."""
    for step in steps:
        span = Span(new_id(), parent, MAIN_LANE, step.name, step.stage, step.start, step.end)
        span.rewrites = {"changed the graph": 1} if step.changed_graph else {}
        yield span
        yield from spans_of(step.transformers, new_id, span.id)


def _stage(transformer: str) -> Stage:
    return Stage.FUSE if "Fusion" in transformer else Stage.OPTIMISE
