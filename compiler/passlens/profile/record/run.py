"""A run, which is one compile with its measurements, and a profile, which holds several runs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from passlens.profile.record.attempts import Attempt
from passlens.profile.record.capabilities import PASSLENS, Capabilities
from passlens.profile.record.figures import Amount, Count, Disturbance, Timing
from passlens.profile.record.frames import Frame
from passlens.profile.record.generation import Generation
from passlens.profile.record.inference import Launch, Segment
from passlens.profile.record.model_graph import ModelGraph
from passlens.profile.record.precision import KeptFloat32, LayerErrors
from passlens.profile.record.ranges import RangeInfo, SizeResult
from passlens.profile.record.setting import Compiler, Hardware, InputSummary, ModelInfo, Origin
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
    unknown: dict[str, str] = field(default_factory=dict)  # each figure that is missing, with how to record it
    title: str | None = None  # names a run whose mode does not identify it, such as a log's
    command_s: Amount | None = None  # the duration of the whole command, if the log gives it
    segments: list[Segment] = field(default_factory=list)  # empty if the model is compiled whole
    compiler: Compiler = field(default_factory=Compiler)
    shapes: dict[str, list[Count]] | None = None  # the input shapes, as they were bound
    warnings: list[str] = field(default_factory=list)  # those raised during the run; `run_warnings` adds more
    latency_with_copies: Timing | None = None  # `Program.run` from and to host arrays, on the host's clock
    compile_disturbance: Disturbance | None = None
    timing_disturbance: Disturbance | None = None
    name: str | None = None  # given by the user
    note: str | None = None
    graph: ModelGraph | None = None
    inputs: list[InputSummary] = field(default_factory=list)  # empty if the model was not run
    input_values: dict[str, list[int | float]] = field(default_factory=dict)  # those of --input-value
    declared_work: Workload | None = None  # for a log: the workload that the user says it is of
    variants: list[Variant] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # the compiles of a compiler that traces Python
    latency_without_graph: Timing | None = None  # of plain calls from Python, where `latency` is a CUDA graph's
    tracing_s: Amount | None = None  # the part of the compile time that the compiler spent on writing its trace
    capabilities: Capabilities = PASSLENS
    arguments: list[str] = field(default_factory=list)  # those of `passlens profile` that repeat it from any folder
    attempt: Attempt | None = None  # the action of another run that this one tried
    compile_only: bool = False  # the user asked for neither verifying nor timing
    ranges: RangeInfo | None = None  # set if it was compiled for ranges of sizes; `shapes` is then one of those sizes
    by_size: list[SizeResult] = field(default_factory=list)
    generation: Generation | None = None  # set if it has a KV cache; an inference is then one step
    layer_errors: LayerErrors | None = None
    kept_float32: KeptFloat32 | None = None

    @property
    def identity(self) -> str:
        """A name by which another run can refer to this one, once it has ended. Saving and renaming keep it."""
        return hashlib.sha256(ascii((self.started, self.command, self.source, self.compile_s)).encode()).hexdigest()[
            :16
        ]

    @property
    def origin(self) -> Origin:
        return Origin.LIVE if self.source is None else Origin.LOG

    @property
    def reports_tuning(self) -> bool:
        """Whether the run reports skipped configs, so that a count of zero really means none."""
        return self.capabilities.always_counts_skips or "tuning problems" not in self.unknown

    @property
    def engine(self) -> str:
        """The compiler as `--compiler` names it. That includes ONNX Runtime's provider, unless it is the CPU's."""
        provider = self.options.get("provider", "cpu")
        return self.compiler.name if provider == "cpu" else f"{self.compiler.name}:{provider}"

    @property
    def engine_label(self) -> str | None:
        """The engine's name for labels, or None for the default engine."""
        return None if self.engine == Compiler().name else self.engine

    @property
    def workload(self) -> Workload:
        if self.declared_work:
            return self.declared_work
        sha256 = self.model.sha256 if self.model else None
        batch, until = self.options.get("batch"), self.options.get("until")
        ranges = {name: size for name, size in (self.options.get("dim_params") or {}).items() if ".." in str(size)}
        tokens = self.generation.tokens if self.generation else {}
        return Workload(self.model_name, sha256, self.shapes, batch, until, self.input_values, ranges, tokens)

    @property
    def device_bytes(self) -> int | None:
        """The device memory that the program allocates: its weights, one arena, and one sequence's KV cache."""
        cache_bytes = self.generation.cache_bytes if self.generation else 0
        return None if self.arena_bytes is None else self.arena_bytes + (self.weight_bytes or 0) + cache_bytes

    @property
    def variants_ratio(self) -> float | None:
        """The latency with the kept variants, divided by that without them. Each had its own A/B timing."""
        kept = [variant for variant in self.variants if variant.kept]
        ratios = [each.after_us / each.before_us for each in kept if each.after_us and each.before_us]
        return math.prod(ratios) if ratios else None

    @property
    def only_compiled(self) -> bool:
        """Whether the model was neither verified nor timed, on request or for lack of a device."""
        lacks_device = self.origin is Origin.LIVE and self.hardware is not None and self.hardware.device is None
        return self.compile_only or lacks_device

    @property
    def on_cpu(self) -> bool:
        return self.target == "cpu"

    @property
    def on_nvidia(self) -> bool:
        return self.target.startswith("cuda:")

    @property
    def precision(self) -> str | None:
        return self.options.get("precision")

    @property
    def model_name(self) -> str | None:
        return self.model.name if self.model else None

    @property
    def label(self) -> str:
        """The run's name or title if it has one, and otherwise its mode and any tuning budget."""
        if given := self.name or self.title:
            return given
        budget = None if self.mode == "eager" else self.options.get("tuning_budget")  # eager mode tunes nothing
        return self.mode if budget is None else f"{self.mode}, {budget:g} s budget"

    @property
    def latency_us(self) -> float | None:
        return None if self.latency is None else self.latency.median

    def problem(self, problem_id: str | None) -> Problem | None:
        return next((problem for problem in self.problems if problem.id == problem_id), None)

    def candidates(self) -> Iterator[tuple[Problem, Candidate]]:
        """Yields every candidate of the run, with its problem."""
        for problem in self.problems:
            for candidate in problem.candidates:
                yield problem, candidate


@dataclass
class Profile:
    """A list of runs, and the artifacts (IR, source, assembly) that they refer to by id."""

    runs: list[Run] = field(default_factory=list)
    artifacts: MutableMapping[str, str] = field(default_factory=dict)
