"""The compiler's interface to the record: a clock, nested spans, and one sink for all events."""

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
    """Returns an empty Passlens run with these options."""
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
        self.value_shapes: dict[str, tuple[int, ...]] = {}  # what imports have found, for the graph's edges
        self._after_compile: list[Callable[[], Event]] = []
        self._deferred: list[Callable[[], Event]] = []

    def aside(self) -> Recorder:
        """Returns a recorder for work whose results are not part of the run.

        It passes on only progress and the top-level spans of tracks other than the main one, which show how busy the
        helper processes are.
        """

        def pass_on(event: Event) -> None:
            if isinstance(event, Progress):
                self.emit(event)
            elif isinstance(event, SpanUpdated) and (span := event.span).lane != MAIN_LANE and span.parent is None:
                self.emit(SpanUpdated(dataclasses.replace(span, id=self.span_id(), problem=None)))

        other = Recorder(Options(), pass_on)
        other._zero = self._zero
        return other

    def restart_clock(self) -> None:
        """Sets the clock to zero, to leave out what came before the compile. Call it before the first span."""
        self._zero = time.perf_counter()

    def now(self) -> float:
        """Returns the seconds on the run's clock."""
        return round(time.perf_counter() - self._zero, 6)

    def emit(self, event: Event) -> None:
        """Applies an event to the run, and passes it to the listener."""
        with self._lock:
            self._builder.apply(event)
            if self._listener:
                self._listener(event)

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, timing_cpu: bool = False
    ) -> None:
        """Reports the current activity. While candidates are benchmarked on the CPU, `timing_cpu` is implied."""
        benchmarking = any(span.stage is Stage.BENCHMARK for span in self._open.get(MAIN_LANE, ()))
        self.emit(Progress(activity, done, total, timing_cpu or (benchmarking and self.run.on_cpu)))

    def warn(self, message: str) -> None:
        self.emit(Warned(message))

    @contextlib.contextmanager
    def span(self, name: str, stage: Stage, lane: str = MAIN_LANE, **details: Any) -> Iterator[Span]:
        """Times a `with` block. Spans on one track (`lane`) nest, and the block may set the span's other fields."""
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
        """Returns a fresh id, for a span that another program has timed."""
        return next(self._ids)

    def artifact(self, text: str) -> str:
        """Stores a text once, and returns its id."""
        artifact_id = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]
        if artifact_id not in self.profile.artifacts:
            self.emit(ArtifactStored(artifact_id, text))
        return artifact_id

    def defer(self, make_event: Callable[[], Event]) -> None:
        """Postpones making an event until `finish`, so that the work does not slow the compile."""
        self._after_compile.append(make_event)

    def defer_artifact(self, render: Callable[[], str]) -> str:
        """Reserves an id for a text that `flush` renders, at a moment when the compile is waiting anyway."""
        artifact_id = uuid.uuid4().hex[:20]
        self._deferred.append(lambda: ArtifactStored(artifact_id, render()))
        return artifact_id

    def flush(self) -> None:
        """Renders and stores the deferred artifacts."""
        while self._deferred:
            self.emit(self._deferred.pop()())

    def finish(self) -> None:
        """Does all deferred work. Call it when the compile has ended, even if it failed."""
        self.flush()
        while self._after_compile:
            self.emit(self._after_compile.pop()())
