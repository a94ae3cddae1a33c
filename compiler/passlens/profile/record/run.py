"""A run, and a profile of runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from passlens.profile.record.capabilities import PASSLENS, Capabilities
from passlens.profile.record.figures import Amount, Count, Disturbance, Timing
from passlens.profile.record.inference import Launch, Segment
from passlens.profile.record.model_graph import ModelGraph
from passlens.profile.record.setting import Compiler, Hardware, ModelInfo, Origin
from passlens.profile.record.spans import (
    Span,
)
from passlens.profile.record.tuning import Candidate, Problem, Variant
from passlens.profile.record.verdicts import Verification
from passlens.profile.record.workload import Workload


class RunState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass
class Run:
    """One compile in one mode, with its measurements."""

    mode: str  # eager, balanced or max for every compiler; unknown where a log does not say
    target: str
    options: dict[str, Any] = field(default_factory=dict)
    state: RunState = RunState.RUNNING
    error: str | None = None
    started: str | None = None  # ISO 8601
    command: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    hardware: Hardware | None = None
    model: ModelInfo | None = None
    cache: str = "cold"
    builders_reused: bool = False
    compile_s: Amount | None = None
    spans: list[Span] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    arena_bytes: Count | None = None
    weight_bytes: Count | None = None
    latency: Timing | None = None
    reference_latency: Timing | None = None  # optimised ONNX Runtime on the host's CPU
    verification: Verification = field(default_factory=Verification)
    source: str | None = None  # names the log that the run was read from
    unknown: dict[str, str] = field(default_factory=dict)  # what the source lacks, with what would have recorded it
    title: str | None = None  # of a run that its mode does not tell from others, such as a log's
    command_s: Amount | None = None  # of the whole command, where the source gives it
    segments: list[Segment] = field(default_factory=list)  # none where the model is compiled whole
    compiler: Compiler = field(default_factory=Compiler)
    shapes: dict[str, list[Count]] | None = None  # of the inputs, as they were bound
    warnings: list[str] = field(default_factory=list)  # those met while it ran; `trust.warnings` has all
    latency_with_copies: Timing | None = None  # of `Program.run` from and to the host's arrays, on its clock
    compile_disturbance: Disturbance | None = None
    timing_disturbance: Disturbance | None = None
    name: str | None = None  # the user's own
    note: str | None = None
    graph: ModelGraph | None = None
    declared_work: Workload | None = None  # of a log, by the user's word
    variants: list[Variant] = field(default_factory=list)
    capabilities: Capabilities = PASSLENS

    @property
    def origin(self) -> Origin:
        return Origin.LIVE if self.source is None else Origin.LOG

    @property
    def reports_tuning(self) -> bool:
        """Whether its count of skipped configs means something."""
        return self.capabilities.always_counts_skips or "tuning problems" not in self.unknown

    @property
    def engine(self) -> str:
        """The compiler as `--compiler` names it: with ONNX Runtime's provider, unless that is the CPU's."""
        provider = self.options.get("provider", "cpu")
        return self.compiler.name if provider == "cpu" else f"{self.compiler.name}:{provider}"

    @property
    def engine_label(self) -> str | None:
        """The engine as labels show it. They leave out the default one."""
        return None if self.engine == Compiler().name else self.engine

    @property
    def workload(self) -> Workload:
        if self.declared_work:
            return self.declared_work
        sha256 = self.model.sha256 if self.model else None
        return Workload(self.model_name, sha256, self.shapes, self.options.get("batch"), self.options.get("until"))

    @property
    def device_bytes(self) -> int | None:
        """What the program allocates: its weights, and one arena for inputs, outputs and all between."""
        return None if self.arena_bytes is None else self.arena_bytes + (self.weight_bytes or 0)

    @property
    def variants_ratio(self) -> float | None:
        """The latency with the variants that were kept, over that without them. Each was timed in a race of its own."""
        kept = [variant for variant in self.variants if variant.kept]
        ratios = [each.after_us / each.before_us for each in kept if each.after_us and each.before_us]
        return math.prod(ratios) if ratios else None

    @property
    def on_cpu(self) -> bool:
        return self.target == "cpu"

    @property
    def precision(self) -> str | None:
        return self.options.get("precision")

    @property
    def model_name(self) -> str | None:
        return self.model.name if self.model else None

    @property
    def label(self) -> str:
        """The name or the title; else the mode, with the tuning budget if there was one."""
        if given := self.name or self.title:
            return given
        budget = self.options.get("tuning_budget")
        return self.mode if budget is None else f"{self.mode}, {budget:g} s budget"

    @property
    def latency_us(self) -> float | None:
        return None if self.latency is None else self.latency.median

    def problem(self, problem_id: str | None) -> Problem | None:
        return next((problem for problem in self.problems if problem.id == problem_id), None)

    def candidates(self) -> Iterator[tuple[Problem, Candidate]]:
        for problem in self.problems:
            for candidate in problem.candidates:
                yield problem, candidate


@dataclass
class Profile:
    """Runs, and the texts (IR, source, assembly) that they name by id."""

    runs: list[Run] = field(default_factory=list)
    artifacts: MutableMapping[str, str] = field(default_factory=dict)
