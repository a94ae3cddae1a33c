"""The problems (distinct kernels) that a compile tunes, and their candidates."""

from __future__ import annotations

from dataclasses import dataclass, field

from passlens.profile.machine_code import MainLoop, Occupancy, Waves
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.profile.record.figures import Amount, Count, Timing

UNNAMED = "unnamed #"  # the prefix of a config that a log counts but does not name


@dataclass
class Trial:
    """The A/B timing of a runner-up inside the whole model, against the best config so far."""

    against: str  # the best config so far
    before_us: Amount  # the time of a whole inference
    after_us: Amount
    companions: Count = 0  # how many candidates of other problems were swapped in at the same time


@dataclass
class Variant:
    """The model compiled with one pass added or left out, and timed against the best version so far."""

    name: str  # the pass
    is_added: bool
    kept: bool = False
    before_us: Amount | None = None  # a whole inference; both sides are tuned as in balanced mode
    after_us: Amount | None = None
    reason: str | None = None  # set if the times do not explain the outcome

    @property
    def label(self) -> str:
        return f"{'with' if self.is_added else 'without'} {self.name}"


@dataclass
class Candidate:
    """One perf config of one problem, with its outcome and measurements."""

    config: str
    outcome: Outcome
    reason: str | None = None
    message: str | None = None  # the tool chain's error message
    selected: bool = False
    heuristic: bool = False  # what eager mode picks
    compile_s: Amount | None = None
    benchmark_s: Amount | None = None
    stages: dict[str, Amount] = field(default_factory=dict)  # seconds by build step
    timing: Timing | None = None
    finished_at: Amount | None = None
    grid: Count | None = None
    block: Count | None = None
    cluster: Count | None = None
    registers: Count | None = None
    shared_bytes: Count | None = None
    spill_bytes: Count | None = None
    artifacts: dict[str, str] = field(default_factory=dict)  # ids by kind: source, mlir, assembly
    obstacle: SkipKind | None = None  # the kind of skip, if the outcome alone does not give it
    trial: Trial | None = None
    # Set if balanced mode tries it: its place in the quick-tune list from 1, or 0 if the heuristic proposes it.
    quick_place: Count | None = None
    # What the build of its main kernel tells, on a GPU.
    occupancy: Occupancy | None = None
    waves: Waves | None = None
    main_loop: MainLoop | None = None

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
        """The worker time spent on building and benchmarking it. A sum of these is not wall time."""
        return (self.compile_s or 0.0) + (self.benchmark_s or 0.0)


@dataclass
class Problem:
    """A distinct kernel to tune. Its id is derived from its operations, shapes and types."""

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
    operands: str | None = None  # for a matmul or attention: the operand type, such as f16 or i8

    @property
    def winner(self) -> Candidate | None:
        """The candidate that the program uses."""
        return next((candidate for candidate in self.candidates if candidate.selected), None)

    @property
    def eager_pick(self) -> Candidate | None:
        """The heuristic's candidate, which eager mode uses."""
        return next((candidate for candidate in self.candidates if candidate.heuristic), None)
