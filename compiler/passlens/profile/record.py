"""The schema of a profile. None always means "not measured"; all times of a run are seconds on one clock."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

MAIN_LANE = "main"
BENCHMARK_LANE = "benchmark"
UNNAMED = "unnamed #"  # begins the config of a candidate that a log counts but does not name


class Stage(StrEnum):
    """The part of a run that a span belongs to, in order."""

    START_UP = "start-up"
    LOAD = "load"
    REQUIRED = "required"
    OPTIMISE = "optimise"
    FUSE = "fuse"
    BUILD = "build"
    BENCHMARK = "benchmark"
    BACK_END = "back end"


class Outcome(StrEnum):
    """How a candidate ended."""

    MEASURED = "measured"
    UNMEASURED = "unmeasured"
    CACHED = "cached"
    PRUNED = "pruned"
    COMPILE_ERROR = "compile_error"
    RESOURCE_LIMIT = "resource_limit"
    TIMEOUT = "timeout"
    LAUNCH_ERROR = "launch_error"
    WRONG_RESULT = "wrong_result"
    OVER_BUDGET = "over_budget"

    @property
    def skipped(self) -> bool:
        return self not in (Outcome.MEASURED, Outcome.UNMEASURED, Outcome.CACHED)


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"


class RunState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass
class Timing:
    """Raw samples of one measurement in microseconds, in rounds that were taken at different moments."""

    rounds: list[list[float]]

    @property
    def median(self) -> float:
        return statistics.median(statistics.median(samples) for samples in self.rounds)

    @property
    def noise(self) -> float | None:
        """The spread between the rounds' medians: their interquartile range. Unknown with a single round."""
        medians = [statistics.median(samples) for samples in self.rounds]
        if len(medians) < 2:
            return None
        low, _, high = statistics.quantiles(medians, n=4)
        return min(high, max(medians)) - max(low, min(medians))


@dataclass
class Span:
    """A stretch of work. Top-level spans of the main lane add up to the compile time; other lanes overlap them."""

    id: int
    parent: int | None
    lane: str
    name: str
    stage: Stage
    start: float
    end: float | None = None
    nodes_before: int | None = None
    nodes_after: int | None = None
    ir_before: str | None = None  # artifact ids
    ir_after: str | None = None
    rewrites: dict[str, int] = field(default_factory=dict)  # hits by rule name
    problem: str | None = None
    config: str | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.end is None else self.end - self.start


@dataclass
class Candidate:
    """One perf config of one problem, and what became of it."""

    config: str
    outcome: Outcome
    reason: str | None = None
    message: str | None = None  # the tool chain's own words
    selected: bool = False
    heuristic: bool = False  # what eager mode picks
    compile_s: float | None = None
    benchmark_s: float | None = None
    stages: dict[str, float] = field(default_factory=dict)  # seconds by back-end stage
    timing: Timing | None = None
    finished_at: float | None = None
    grid: int | None = None
    block: int | None = None
    cluster: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None
    artifacts: dict[str, str] = field(default_factory=dict)  # ids by kind: source, mlir, assembly

    @property
    def time_us(self) -> float | None:
        return None if self.timing is None else self.timing.median

    @property
    def cost_s(self) -> float:
        """Worker time that the candidate took. Sums of it are not wall time."""
        return (self.compile_s or 0.0) + (self.benchmark_s or 0.0)


@dataclass
class Problem:
    """A distinct kernel to tune. Its id comes from its operations, shapes and types."""

    id: str
    name: str
    family: str
    kernel: str = ""
    uses: int = 1
    ops: list[str] = field(default_factory=list)
    onnx_nodes: list[str] = field(default_factory=list)
    flops: int | None = None
    bytes: int | None = None
    size_class: str | None = None  # the quick-tune list that applies
    ir: str | None = None  # artifact id
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def winner(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.selected), None)

    @property
    def eager_pick(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.heuristic), None)


@dataclass
class Launch:
    """One kernel launch of one inference."""

    name: str
    problem: str | None
    onnx_nodes: list[str] = field(default_factory=list)
    time_us: float | None = None


@dataclass
class OutputCheck:
    """One output against the reference. The errors are None where they are not finite."""

    name: str
    passed: bool
    relative_l2: float | None
    worst_element: float | None
    limit: float
    problem: str | None = None


@dataclass
class Divergence:
    """The first kernel whose result is not the reference's."""

    kernel: str
    problem: str | None
    onnx_nodes: list[str]
    message: str


@dataclass
class Verification:
    status: Verdict = Verdict.NOT_RUN
    reference: str | None = None
    message: str | None = None
    outputs: list[OutputCheck] = field(default_factory=list)
    divergence: Divergence | None = None


@dataclass
class TensorInfo:
    """A model input or output. A dimension is a size, a symbol's name, or None where the model names nothing."""

    name: str
    dtype: str
    dims: list[int | str | None] | None


@dataclass
class ModelInfo:
    name: str
    path: str | None = None
    sha256: str | None = None
    bytes: int | None = None
    nodes: int | None = None
    opset: int | None = None
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    operators: dict[str, int] = field(default_factory=dict)
    unsupported: dict[str, list[str]] = field(default_factory=dict)  # node names by operator


@dataclass
class Hardware:
    """Where a run was made. `device` is None when it was only compiled."""

    device: str | None = None
    units: int | None = None  # multiprocessors, or CPU threads
    memory_bytes: int | None = None
    driver: str | None = None
    host_cpu: str | None = None
    host_cores: int | None = None
    system: str | None = None
    remote: str | None = None  # the ssh destination, if the run was made on another machine
    # Measured ceilings, in the run's precision: of a large matrix product, and of a large copy.
    peak_flops: float | None = None
    peak_bytes_per_s: float | None = None


@dataclass
class Run:
    """One compile in one mode, with its measurements."""

    mode: str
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
    compile_s: float | None = None
    spans: list[Span] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    arena_bytes: int | None = None
    weight_bytes: int | None = None
    latency: Timing | None = None
    reference_latency: Timing | None = None  # optimised ONNX Runtime on the host's CPU
    verification: Verification = field(default_factory=Verification)
    source: str | None = None  # where the figures come from, if not from Passlens's own compiler
    unknown: dict[str, str] = field(default_factory=dict)  # what the source lacks, with what would have recorded it
    title: str | None = None  # of a run that its mode does not tell from others, such as a log's
    command_s: float | None = None  # of the whole command, where the source gives it

    @property
    def model_name(self) -> str | None:
        return self.model.name if self.model else None

    @property
    def label(self) -> str:
        """The title; or the mode, with the tuning budget if there was one."""
        if self.title:
            return self.title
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
