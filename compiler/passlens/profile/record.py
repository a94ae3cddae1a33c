"""The schema of a profile. None always means "not measured"; all times of a run are seconds on one clock."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
import sys
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from passlens.profile.model_graph import ModelGraph
from passlens.profile.workload import Workload

MAIN_LANE = "main"
BENCHMARK_LANE = "benchmark"
SEGMENT_LANE = "segments"
MEASURE_LANE = "measure"  # what follows the compile: timing and verifying
BEFORE_LANE = "before the compile"  # work that another compiler counts as no part of its compile time
QUIET_ROUNDS = 7
UNNAMED = "unnamed #"  # begins the config of a candidate that a log counts but does not name

# The bounds are checked when a record is read. They keep out NaN and infinity too.
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Ratio = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Samples = Annotated[list[Amount], Meta(min_length=1)]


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
    MEASURE = "measure"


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
        return self not in _KEPT


_KEPT = (Outcome.MEASURED, Outcome.UNMEASURED, Outcome.CACHED)


class SkipKind(StrEnum):
    """Why a candidate was skipped, as a short label that is the same whatever the numbers."""

    SHARED_MEMORY = "too much shared memory"
    TENSOR_MEMORY = "too much tensor memory"
    REGISTERS = "too many registers"
    CANNOT_LAUNCH = "cannot be launched"
    TILE_TOO_LARGE = "tile larger than the problem"
    POOR_FIT = "tile fits the problem poorly"
    LITTLE_PARALLELISM = "too little parallelism"
    SPLIT_DOES_NOT_PAY = "split would not pay"
    DOES_NOT_APPLY = "feature does not apply"
    DUPLICATE = "same kernel as another"
    NOT_DETERMINISTIC = "not deterministic"
    # These say no more than the outcomes of the same names.
    PRUNED = "pruned"
    COMPILE_ERROR = "compile error"
    RESOURCE_LIMIT = "over a resource limit"
    TIMEOUT = "timed out"
    LAUNCH_ERROR = "launch error"
    WRONG_RESULT = "wrong result"
    OVER_BUDGET = "over the tuning budget"


class Objection(NamedTuple):
    """What speaks against a config."""

    kind: SkipKind
    reason: str  # with the numbers


class Origin(StrEnum):
    """Whether Passlens watched a run, or read of it afterwards."""

    LIVE = "live"
    LOG = "log"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"
    INCONCLUSIVE = "inconclusive"


class RunState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass
class Timing:
    """Raw samples of one measurement in microseconds, in rounds that were taken at different moments."""

    rounds: Annotated[list[Samples], Meta(min_length=1)]

    @property
    def quietest(self) -> list[float]:
        """The medians of the fastest rounds, in order. Whatever else a machine does can only slow a round."""
        return sorted(map(statistics.median, self.rounds))[:QUIET_ROUNDS]

    @property
    def median(self) -> float:
        """The figure that stands for the measurement."""
        return statistics.median(self.quietest)

    @property
    def noise(self) -> float | None:
        """The spread between the quietest rounds' medians: their interquartile range. Unknown with a single round."""
        medians = self.quietest
        if len(medians) < 2:
            return None
        low, _, high = statistics.quantiles(medians, n=4)
        return min(high, max(medians)) - max(low, min(medians))

    @property
    def usual(self) -> float:
        """The median of all rounds' medians."""
        return statistics.median(map(statistics.median, self.rounds))

    def percentile(self, percent: int) -> float | None:
        """Of all samples. Unknown unless they are so many that one lies beyond it."""
        samples = sorted(itertools.chain.from_iterable(self.rounds))
        beyond = len(samples) * (100 - percent) // 100
        return samples[-beyond - 1] if beyond else None


@dataclass
class Disturbance:
    """What else the machine did during a stretch of a run. Processor time is summed over the cores."""

    seconds: Annotated[float, Meta(gt=0, le=1e30)]  # of wall time
    own_s: Amount  # the run's processor time
    waited_s: Amount  # its threads were ready, and had no core
    other_s: Amount  # the processor time of other programs, on the cores that the run may use
    stolen_s: Amount  # a hypervisor gave to other machines, of each core
    pace_us: Amount | None = None  # of a fixed piece of work between the rounds: how fast the cores were
    gpu_users: Count | None = None  # other processes
    gpu_clock: Amount | None = None  # as a share of its highest; 1 unless it was throttled


@dataclass
class Span:
    """A stretch of work. Top-level spans of the main lane add up to the compile time; other lanes overlap them."""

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


@dataclass
class Trial:
    """A candidate's turn in the linked model, in the place of the best config until then."""

    against: str
    before_us: Amount  # of a whole inference
    after_us: Amount


@dataclass
class Candidate:
    """One perf config of one problem, and what became of it."""

    config: str
    outcome: Outcome
    reason: str | None = None
    message: str | None = None  # the tool chain's own words
    selected: bool = False
    heuristic: bool = False  # what eager mode picks
    compile_s: Amount | None = None
    benchmark_s: Amount | None = None
    stages: dict[str, Amount] = field(default_factory=dict)  # seconds by back-end stage
    timing: Timing | None = None
    finished_at: Amount | None = None
    grid: Count | None = None
    block: Count | None = None
    cluster: Count | None = None
    registers: Count | None = None
    shared_bytes: Count | None = None
    spill_bytes: Count | None = None
    artifacts: dict[str, str] = field(default_factory=dict)  # ids by kind: source, mlir, assembly
    obstacle: SkipKind | None = None  # where there is more to say of a skip than its outcome
    trial: Trial | None = None

    @property
    def skip_kind(self) -> SkipKind | None:
        if not self.outcome.skipped:
            return None
        return self.obstacle or SkipKind[self.outcome.name]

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
    uses: Count = 1
    ops: list[str] = field(default_factory=list)
    onnx_nodes: list[str] = field(default_factory=list)
    flops: Count | None = None
    bytes: Count | None = None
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
    time_us: Amount | None = None
    provider: str | None = None  # the execution provider that ran a node of ONNX Runtime
    anchors: list[str] = field(default_factory=list)  # those of its nodes that do the work, where the compiler says


class Engine(StrEnum):
    PASSLENS = "passlens"
    ONNX_RUNTIME = "onnxruntime"


@dataclass
class Segment:
    """A part of a model that one engine runs in one go."""

    engine: Engine
    nodes: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by node. Other nodes on the host are light work after these
    guards: list[str] = field(default_factory=list)  # the tensors whose values it is compiled for
    shapes_from_data: bool = False  # of its inputs
    time_us: Amount | None = None
    transfer_us: Amount | None = None  # of copying a compiled segment's inputs to the device, and its results back
    transfer_bytes: Count | None = None

    @property
    def title(self) -> str:
        """For messages."""
        first, others = next(iter(self.reasons or self.nodes), "none"), len(self.nodes) - 1
        return f"the node '{first}'" + (f" with {others:,} more" if others > 0 else "")

    def within(self, outer: Segment) -> Segment:
        """As a part of a compiled segment that had to be cut further."""
        if self.engine is not Engine.PASSLENS:
            return self
        from_data = self.shapes_from_data or outer.shapes_from_data
        return dataclasses.replace(self, guards=[*outer.guards, *self.guards], shapes_from_data=from_data)


@dataclass
class OutputCheck:
    """One output against the reference. The errors are None where they are not finite."""

    name: str
    passed: bool
    relative_l2: Ratio | None
    worst_element: Ratio | None
    limit: Ratio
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
    empty: bool = False  # the check was tried, and compared nothing


@dataclass
class TensorInfo:
    """A model input or output. A dimension is a size, a symbol's name, or None where the model names nothing."""

    name: str
    dtype: str
    dims: list[int | str | None] | None

    @property
    def is_tensor(self) -> bool:
        return self.dtype not in ("sequence", "map", "optional", "sparse_tensor")


@dataclass
class ModelInfo:
    name: str
    path: str | None = None
    sha256: str | None = None
    bytes: Count | None = None
    nodes: Count | None = None
    opset: Count | None = None
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    operators: dict[str, Count] = field(default_factory=dict)
    unsupported: dict[str, list[str]] = field(default_factory=dict)  # node names by operator
    at_fault: dict[str, str] = field(default_factory=dict)  # by node, why the model cannot run


@dataclass
class Hardware:
    """Where a run was made. `device` is None when it was only compiled."""

    device: str | None = None
    units: Count | None = None  # multiprocessors, or CPU threads
    memory_bytes: Count | None = None
    driver: str | None = None
    host_cpu: str | None = None
    host_cores: Count | None = None
    system: str | None = None
    remote: str | None = None  # the ssh destination, if the run was made on another machine
    # Measured ceilings, in the run's precision: of a large matrix product, and of a large copy.
    peak_flops: Amount | None = None
    peak_bytes_per_s: Amount | None = None


@dataclass(frozen=True)
class Compiler:
    """The compiler whose run this is."""

    name: str = "passlens"  # or migraphx, onnxruntime, tensorrt
    version: str | None = None
    setting: str | None = None  # what the run's mode means to another compiler, in that compiler's words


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
    compile_s: Amount | None = None
    spans: list[Span] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)  # none where the model is compiled whole
    arena_bytes: Count | None = None
    weight_bytes: Count | None = None
    latency: Timing | None = None
    reference_latency: Timing | None = None  # optimised ONNX Runtime on the host's CPU
    verification: Verification = field(default_factory=Verification)
    source: str | None = None  # names the log that the run was read from
    unknown: dict[str, str] = field(default_factory=dict)  # what the source lacks, with what would have recorded it
    title: str | None = None  # of a run that its mode does not tell from others, such as a log's
    command_s: Amount | None = None  # of the whole command, where the source gives it
    compiler: Compiler = Compiler()
    shapes: dict[str, list[Count]] | None = None  # of the inputs, as they were bound
    warnings: list[str] = field(default_factory=list)  # those met while it ran; `trust.warnings` has all
    latency_with_copies: Timing | None = None  # of `Program.run` from and to the host's arrays, on its clock
    compile_disturbance: Disturbance | None = None
    timing_disturbance: Disturbance | None = None
    name: str | None = None  # the user's own
    note: str | None = None
    graph: ModelGraph | None = None
    declared_work: Workload | None = None  # of a log, by the user's word

    @property
    def origin(self) -> Origin:
        return Origin.LIVE if self.source is None else Origin.LOG

    @property
    def is_own(self) -> bool:
        """Whether Passlens's own compiler made it. The others tell less, and of their tuning least."""
        return self.compiler.name == "passlens"

    @property
    def reports_tuning(self) -> bool:
        """Whether its count of skipped configs means something. MIGraphX prints that even with no trace."""
        return self.compiler.name == "migraphx" or "tuning problems" not in self.unknown

    @property
    def engine(self) -> str:
        """The compiler as `--compiler` names it: with ONNX Runtime's provider, unless that is the CPU's."""
        provider = self.options.get("provider", "cpu")
        return self.compiler.name if provider == "cpu" else f"{self.compiler.name}:{provider}"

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
