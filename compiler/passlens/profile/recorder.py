"""The compiler's side of the record: a clock, nested spans, and one sink for all events."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from passlens.options import Options
from passlens.profile.events import ArtifactStored, Event, Progress, RunBuilder, SpanUpdated, Warned
from passlens.profile.record import MAIN_LANE, MEASURE_LANE, Compiler, Profile, Run, Span, Stage
from passlens.version import __version__


def new_run(options: Options) -> Run:
    """A run that has not begun."""
    return Run(options.mode.value, options.target, options.to_dict(), compiler=Compiler("passlens", __version__))


class Recorder:
    """Records one run, and passes each event on to a listener. Any thread may use it."""

    def __init__(self, options: Options, listener: Callable[[Event], None] | None = None) -> None:
        self._zero = time.perf_counter()
        self.profile = Profile()
        self.run = new_run(options)
        self._builder = RunBuilder(self.profile, self.run)
        self._listener = listener
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._open: dict[str, list[Span]] = {}
        self._after_compile: list[Callable[[], Event]] = []
        self._deferred: list[Callable[[], Event]] = []

    def aside(self) -> Recorder:
        """For work whose results are no part of the run. Only how busy it keeps the helpers' lanes is passed on."""

        def pass_on(event: Event) -> None:
            if isinstance(event, Progress):
                self.emit(event)
            elif isinstance(event, SpanUpdated) and (span := event.span).lane != MAIN_LANE and span.parent is None:
                self.emit(SpanUpdated(dataclasses.replace(span, id=self.span_id(), problem=None)))

        other = Recorder(Options(), pass_on)
        other._zero = self._zero
        return other

    def restart_clock(self) -> None:
        """Call it before the first span, to leave out what came before the compile."""
        self._zero = time.perf_counter()

    def now(self) -> float:
        return round(time.perf_counter() - self._zero, 6)

    def emit(self, event: Event) -> None:
        with self._lock:
            self._builder.apply(event)
            if self._listener:
                self._listener(event)

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, timing_cpu: bool = False
    ) -> None:
        """While candidates are benchmarked on the CPU, `timing_cpu` is implied."""
        benchmarking = any(span.stage is Stage.BENCHMARK for span in self._open.get(MAIN_LANE, ()))
        self.emit(Progress(activity, done, total, timing_cpu or (benchmarking and self.run.on_cpu)))

    def warn(self, message: str) -> None:
        self.emit(Warned(message))

    @contextlib.contextmanager
    def span(self, name: str, stage: Stage, lane: str = MAIN_LANE, **details: Any) -> Iterator[Span]:
        """Times a block. Spans of one lane nest; the block may fill in the span's other fields."""
        stack = self._open.setdefault(lane, [])
        span = Span(next(self._ids), stack[-1].id if stack else None, lane, name, stage, self.now(), **details)
        stack.append(span)
        if lane == MAIN_LANE:
            self.emit(SpanUpdated(span))
            self.progress(name.replace("_", " "))
        elif lane == MEASURE_LANE:
            self.emit(SpanUpdated(span))
        try:
            yield span
        finally:
            stack.pop()
            span.end = self.now()
            self.emit(SpanUpdated(span))

    def span_id(self) -> int:
        """For a span that another program has timed."""
        return next(self._ids)

    def artifact(self, text: str) -> str:
        """Stores a text once, and returns its id."""
        artifact_id = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]
        if artifact_id not in self.profile.artifacts:
            self.emit(ArtifactStored(artifact_id, text))
        return artifact_id

    def defer(self, make_event: Callable[[], Event]) -> None:
        """Leaves work to `finish`, so that it takes no core from the compile."""
        self._after_compile.append(make_event)

    def defer_artifact(self, render: Callable[[], str]) -> str:
        """Reserves an id for a text that `flush` renders, at a moment when the compile is waiting anyway."""
        artifact_id = uuid.uuid4().hex[:20]
        self._deferred.append(lambda: ArtifactStored(artifact_id, render()))
        return artifact_id

    def flush(self) -> None:
        while self._deferred:
            self.emit(self._deferred.pop()())

    def finish(self) -> None:
        """Does all that was deferred. Call it once the compile has ended, well or not."""
        self.flush()
        while self._after_compile:
            self.emit(self._after_compile.pop()())
