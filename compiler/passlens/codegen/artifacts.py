"""What goes into a back end, and what comes out."""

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
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.runtime.binary import Binary, TensorMap

if TYPE_CHECKING:
    from passlens.runtime.panels import Panels

T = TypeVar("T")


class BinaryCache(Struct, frozen=True):
    folder: CacheFolder
    tools: str  # stands for the versions of all that builds a binary
    read_only: bool = False  # a binary that it lacks is not built


class BuildOptions(Struct, frozen=True):
    arch: Architecture
    config: str
    opt_level: int = 3
    small_buffers: bool = False  # promises that each is under 2 GiB, which AMD's buffer instructions need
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
    fills_per_block: int = 0  # elements, if it is a prefill
    read_once: tuple[int, ...] = ()  # the arguments whose lines should be the first to leave the cache
    loads_half_lines: bool = False  # of those, so that the cache had better fetch both halves at once


class SourceStep(Struct, frozen=True):
    """A `Step` that is still to be compiled."""

    source: Source
    arguments: tuple[int, ...]
    scalars: tuple[int, ...] = ()


class Generated(Struct, frozen=True):
    """All the source of a candidate: its prefills, its kernel, and any tail."""

    steps: tuple[SourceStep, ...]
    workspaces: tuple[int, ...]  # bytes
    main: int  # the step that is the kernel itself

    @property
    def sources(self) -> list[Source]:
        """The kernel's own first, and each of the others once: rounds share theirs."""
        distinct: dict[str, Source] = {}
        for step in (self.steps[self.main], *self.steps):
            distinct.setdefault(step.source.text, step.source)
        return list(distinct.values())

    @property
    def text(self) -> str:
        return "\n\n".join(source.text for source in self.sources)


class Step(Struct, frozen=True):
    """One launch. `arguments` numbers the kernel's buffers, and after them the executable's workspaces."""

    binary: Binary
    arguments: tuple[int, ...]
    scalars: tuple[int, ...] = ()
    zeros_per_block: int = 0  # of a prefill with zeros. Its scalars are its count of elements, and their bits.

    def resolve(self, buffers: Sequence[T]) -> tuple[T | int, ...]:
        """The launch's arguments, given what stands for each buffer."""
        return *(buffers[number] for number in self.arguments), *self.scalars


class Executable(Struct, frozen=True):
    """A built candidate: the small program that computes one kernel description."""

    steps: tuple[Step, ...]
    workspaces: tuple[int, ...] = ()  # bytes
    packings: Mapping[int, Panels] = field(default_factory=dict)
    main: int = 0  # the step that is the kernel itself, and no prefill or tail


class BuildLog(Struct):
    """What a build leaves for the profile, whether it succeeds or not."""

    stages: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # source, mlir, assembly

    @property
    def all_cached(self) -> bool:
        """Whether the binary cache had every kernel, so that no tool chain ran."""
        return self.stages.keys() == {"generate", "cache"}

    def add(self, other: BuildLog) -> None:
        self.texts.update(other.texts)
        for name, seconds in other.stages.items():
            self.stages[name] = round(self.stages.get(name, 0.0) + seconds, 6)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.stages[name] = round(self.stages.get(name, 0.0) + time.perf_counter() - start, 6)


class BuildFailure(Exception):
    """A config that cannot be built. `message` has the tool chain's own words."""

    def __init__(
        self, outcome: Outcome, reason: str, message: str | None = None, skip_kind: SkipKind | None = None
    ) -> None:
        super().__init__(outcome, reason, message, skip_kind)
        self.outcome, self.reason, self.message, self.skip_kind = outcome, reason, message, skip_kind

    @classmethod
    def over_limit(cls, skip_kind: SkipKind, reason: str) -> BuildFailure:
        return cls(Outcome.RESOURCE_LIMIT, reason, skip_kind=skip_kind)

    @classmethod
    def caused_by(cls, error: Exception) -> BuildFailure:
        """Whatever stops one build costs its candidate and nothing else."""
        if isinstance(error, BuildFailure):
            return error
        if isinstance(error, Error):
            return cls(Outcome.COMPILE_ERROR, str(error))
        last_line = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        trace = "".join(traceback.format_exception(error))
        return cls(Outcome.COMPILE_ERROR, f"the compiler stopped: {last_line}", trace)

    def __str__(self) -> str:
        return self.reason
