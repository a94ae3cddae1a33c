"""The problems that a compile tunes, and what became of their candidates."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from passlens.profile.record.figures import Amount, Count, Timing

UNNAMED = "unnamed #"  # begins the config of a candidate that a log counts but does not name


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


@dataclass
class Trial:
    """A candidate's turn in the linked model, in the place of the best config until then."""

    against: str
    before_us: Amount  # of a whole inference
    after_us: Amount


@dataclass
class Variant:
    """The whole model with one pass more or less, timed against the best form until then."""

    name: str  # of the pass
    is_added: bool
    kept: bool = False
    before_us: Amount | None = None  # of a whole inference, both tuned as in balanced mode
    after_us: Amount | None = None
    reason: str | None = None  # where the times do not explain the outcome

    @property
    def label(self) -> str:
        return f"{'with' if self.is_added else 'without'} {self.name}"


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
