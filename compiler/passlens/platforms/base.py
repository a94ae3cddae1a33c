"""What the compiler asks of a platform.

A back end imports its generator and its tool chain when they are first used: a cold compile leaves the tool chain to
its builders, and the device process must be unable to compile a kernel.
"""

from __future__ import annotations

import importlib.metadata
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from passlens.architecture import Architecture
from passlens.codegen.artifacts import BinaryCache, Generated, Source
from passlens.ir.ops import Anchor
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Buffer, Kernel
from passlens.kernels.spaces import AnySpace
from passlens.passes.base import Traits
from passlens.runtime import targets
from passlens.runtime.device import Device


class BackEnd(ABC):
    """A platform's config spaces, cost model, source generator, tool chain and device, for one architecture."""

    spaces: ClassVar[Mapping[Anchor, type[AnySpace]]]
    tool_chain: ClassVar[str]  # the module whose `compile_source` makes a binary
    tool_package: ClassVar[str]  # the distribution that has its compiler
    unit: ClassVar[str]  # what `arch.units` counts
    builds: ClassVar[bool] = True  # False where a kernel's source is its binary, so that there is nothing to cache
    # Whether kernels run on the cores that build them, so that a build would disturb a timing.
    shares_host_cores: ClassVar[bool] = False
    # Whether a config decides how its kernel's weights are laid out.
    packs_weights: ClassVar[bool] = False
    # Whether large weights reach the device fast enough as the file has them, to get their type and order there.
    converts_weights: ClassVar[bool] = False

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch

    def space(self, kernel: Kernel) -> AnySpace:
        return self.spaces[kernel.family](kernel, kernel.core, self.arch, self.costs)

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    @abstractmethod
    def costs(self) -> object:
        """The constants by which its spaces rank configs."""

    @abstractmethod
    def generate(self, kernel: Kernel, config: PerfConfig) -> Source: ...

    def generate_multi_launch(self, kernel: Kernel, config: PerfConfig) -> Generated | None:
        """All the launches, for a kernel that works in rounds. None for any other."""
        return None

    @abstractmethod
    def generate_zero_fill(self, buffer: Buffer) -> Source:
        """The kernel that fills an accumulated buffer. It takes the count and the value's bits as scalars."""

    def check_tools(self) -> None:  # noqa: B027
        """Raises TargetError if the tool chain is missing, or cannot build for the architecture."""

    def tools(self) -> tuple[object, ...]:
        """All that decides a binary, apart from its source and its options."""
        try:
            return self.tool_package, importlib.metadata.version(self.tool_package)
        except importlib.metadata.PackageNotFoundError:
            return self.tool_package, "missing"

    def start_device(self, cache: BinaryCache | None) -> None:
        """The part of `open_device` that is worth doing while the model is still being read."""
        self.open_device(cache)

    def open_device(self, cache: BinaryCache | None = None) -> Device:
        return targets.open_device(self.arch)
