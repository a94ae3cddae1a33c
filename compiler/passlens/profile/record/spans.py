"""Spans: timed pieces of work on the tracks of a timeline. The stored name of a track is `lane`."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Count

MAIN_LANE = "main"
BENCHMARK_LANE = "benchmark"
SEGMENT_LANE = "segments"
CAPACITY_LANE = "capacities"
MEASURE_LANE = "measure"  # what follows the compile: timing and verifying
BEFORE_LANE = "before the compile"  # work that is left out of the compile time, such as an export


class Stage(StrEnum):
    """The part of a run that a span belongs to. The members are in the order in which they happen."""

    PRECISION = "precision"
    START_UP = "start-up"
    LOAD = "load"
    REQUIRED = "required"
    OPTIMISE = "optimise"
    FUSE = "fuse"
    BUILD = "build"
    BENCHMARK = "benchmark"
    BACK_END = "back end"
    MEASURE = "measure"


@dataclass
class Span:
    """A timed piece of work. The main track's top-level spans add up to the compile time; other tracks overlap them."""

    id: int
    parent: int | None
    lane: str
    name: str
    stage: Stage
    start: Amount
    end: Amount | None = None
    nodes_before: Count | None = None
    nodes_after: Count | None = None
    ir_before: str | None = None  # artifact ids
    ir_after: str | None = None
    rewrites: dict[str, Count] = field(default_factory=dict)  # hits by rule name
    problem: str | None = None
    config: str | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.end is None else self.end - self.start
