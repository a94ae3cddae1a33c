"""The inputs and outputs of a build: its options, the generated source, the executable, the log and failures."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, field

from passlens.architecture import Architecture
from passlens.codegen.cache_folder import CacheFolder
from passlens.errors import Error
from passlens.ir.dtypes import DType
from passlens.profile.machine_code import MainLoop, Occupancy
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.runtime.binary import Binary, TensorMap

if TYPE_CHECKING:
    from passlens.runtime.panels import Panels

T = TypeVar("T")


class BinaryCache(Struct, frozen=True):
    """The place where built binaries are cached, with the tool versions that they must match."""

    folder: CacheFolder
    tools: str  # identifies the versions of all tools that build a binary
    read_only: bool = False  # if set, a binary that the cache lacks is not built


class BuildOptions(Struct, frozen=True):
    """The settings with which one candidate is built."""

    arch: Architecture
    config: str
    opt_level: int = 3
    small_buffers: bool = False  # promises that each buffer is under 2 GiB, which AMD's buffer instructions need
    cache: BinaryCache | None = None


class Source(Struct, frozen=True):
    """A generated kernel. Its arguments are pointers, then any `scalars`, which are int64, then any `maps`."""

    name: str
    text: str
    arguments: Mapping[str, DType]
    grid: int  # blocks on a GPU, tasks on a CPU
    warps: int = 0
    stages: int = 1
    cluster: int = 1  # blocks that work on one tile together; `grid` counts tiles
    scalars: tuple[str, ...] = ()
    scratch_bytes: int = 0  # for each CPU thread
    packings: Mapping[int, Panels] = field(default_factory=dict)  # by buffer
    maps: Mapping[str, TensorMap] = field(default_factory=dict)
    is_gluon: bool = False
    # With warp specialisation: the groups of `warps` warps that run the text, and the shared memory that it allocates.
    warp_groups: int = 1
    shared_bytes: int = 0
    fills_per_block: int = 0  # for a zero-fill kernel, the elements that one block fills
    read_once: tuple[int, ...] = ()  # the arguments whose cache lines should be evicted first
    loads_half_lines: bool = False  # those arguments are loaded half a line at a time, so L2 should fetch whole lines
    options: Mapping[str, int] = field(default_factory=dict)  # further options of Triton's back end


class SourceStep(Struct, frozen=True):
    """A `Step` that is still to be compiled."""

    source: Source
    arguments: tuple[int, ...]
    scalars: tuple[int, ...] = ()


class Generated(Struct, frozen=True):
    """All the source of a candidate: any zero-fills, its main kernel, and any tail kernel."""

    steps: tuple[SourceStep, ...]
    workspaces: tuple[int, ...]  # bytes
    main: int  # the number of the main kernel's step

    @property
    def sources(self) -> list[Source]:
        """The distinct sources, with the main kernel's first. The rounds of a sort share one source."""
        distinct: dict[str, Source] = {}
        for step in (self.steps[self.main], *self.steps):
            distinct.setdefault(step.source.text, step.source)
        return list(distinct.values())

    @property
    def text(self) -> str:
        return "\n\n".join(source.text for source in self.sources)


class Step(Struct, frozen=True):
    """One launch of an executable. `arguments` are numbers of the kernel's buffers, followed by its workspaces."""

    binary: Binary
    arguments: tuple[int, ...]
    scalars: tuple[int, ...] = ()
    # For a zero-fill, the elements that one block clears. Its scalars are the count and the value's bits.
    zeros_per_block: int = 0

    def resolve(self, buffers: Sequence[T]) -> tuple[T | int, ...]:
        """Returns the launch's arguments, given an object for each buffer, such as its address."""
        return *(buffers[number] for number in self.arguments), *self.scalars


class Executable(Struct, frozen=True):
    """A built candidate: the small program that computes one kernel description."""

    steps: tuple[Step, ...]
    workspaces: tuple[int, ...] = ()  # bytes
    packings: Mapping[int, Panels] = field(default_factory=dict)
    main: int = 0  # the number of the main kernel's step, as opposed to a zero-fill or a tail


class Analysis(Struct, frozen=True):
    """What a GPU kernel's machine code tells about it."""

    occupancy: Occupancy | None
    main_loop: MainLoop


class BuildLog(Struct):
    """The stage times and intermediate texts that a build leaves for the profile, whether it succeeds or not."""

    stages: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # source, mlir, assembly
    analysis: Analysis | None = None

    @property
    def all_cached(self) -> bool:
        """Returns whether the binary cache had every kernel, so that no tool chain ran."""
        return self.stages.keys() == {"generate", "cache"}

    def add(self, other: BuildLog) -> None:
        self.texts.update(other.texts)
        self.analysis = other.analysis or self.analysis
        for name, seconds in other.stages.items():
            self.stages[name] = round(self.stages.get(name, 0.0) + seconds, 6)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Times a block of code, and adds the time to the stage of this name."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.stages[name] = round(self.stages.get(name, 0.0) + time.perf_counter() - start, 6)


class BuildFailure(Exception):
    """The error for a config that cannot be built. `message` holds the tool chain's own output."""

    def __init__(
        self, outcome: Outcome, reason: str, message: str | None = None, skip_kind: SkipKind | None = None
    ) -> None:
        super().__init__(outcome, reason, message, skip_kind)
        self.outcome, self.reason, self.message, self.skip_kind = outcome, reason, message, skip_kind

    @classmethod
    def over_limit(cls, skip_kind: SkipKind, reason: str) -> BuildFailure:
        """Returns the failure of a config that exceeds a hardware limit."""
        return cls(Outcome.RESOURCE_LIMIT, reason, skip_kind=skip_kind)

    @classmethod
    def caused_by(cls, error: Exception) -> BuildFailure:
        """Wraps any exception as a BuildFailure, so that it fails only its own candidate and not the compile."""
        if isinstance(error, BuildFailure):
            return error
        if isinstance(error, Error):
            return cls(Outcome.COMPILE_ERROR, str(error))
        last_line = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        trace = "".join(traceback.format_exception(error))
        return cls(Outcome.COMPILE_ERROR, f"the compiler stopped: {last_line}", trace)

    def __str__(self) -> str:
        return self.reason
