"""The interface through which the compiler uses a platform.

A back end imports its generator and its tool chain on first use. A cold compile leaves the tool chain to its builder
processes, and the device process must be unable to compile a kernel.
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
    tool_package: ClassVar[str]  # the Python distribution that contains the compiler
    unit: ClassVar[str]  # what `arch.units` counts
    builds: ClassVar[bool] = True  # False where a kernel's source is its binary, so that there is nothing to cache
    # Whether kernels run on the cores that build them, so that a build would disturb a timing.
    shares_host_cores: ClassVar[bool] = False
    # Whether a config decides the memory layout of its kernel's weights.
    packs_weights: ClassVar[bool] = False
    # Whether large weights are uploaded as the file has them, and get their type and layout from a kernel on the
    # device. That pays only where uploads are fast.
    converts_weights: ClassVar[bool] = False

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch

    def space(self, kernel: Kernel) -> AnySpace:
        """Returns the perf configs that this back end has for a kernel."""
        return self.spaces[kernel.family](kernel, kernel.core, self.arch, self.costs)

    @property
    @abstractmethod
    def traits(self) -> Traits:
        """The facts about the platform that passes depend on."""

    @property
    @abstractmethod
    def costs(self) -> object:
        """The cost model's constants, by which the spaces rank configs."""

    @property
    def has_fitted_costs(self) -> bool:
        """Whether the cost model was fitted to timings on this very architecture."""
        return False

    @abstractmethod
    def generate(self, kernel: Kernel, config: PerfConfig) -> Source:
        """Generates the source of one launch."""

    def generate_multi_launch(self, kernel: Kernel, config: PerfConfig) -> Generated | None:
        """Generates all launches of a kernel that runs in rounds, as a merge sort does. Returns None for any other."""
        return None

    @abstractmethod
    def generate_zero_fill(self, buffer: Buffer) -> Source:
        """Generates the kernel that initialises a buffer before another kernel adds to it atomically.

        Its scalar arguments are the number of elements and the bits of the value.
        """

    def check_tools(self) -> None:  # noqa: B027
        """Raises TargetError if the tool chain is missing, or cannot build for the architecture."""

    def tools(self) -> tuple[object, ...]:
        """Returns everything that affects a binary besides its source and options, for the cache key."""
        try:
            return self.tool_package, importlib.metadata.version(self.tool_package)
        except importlib.metadata.PackageNotFoundError:
            return self.tool_package, "missing"

    def start_device(self, cache: BinaryCache | None) -> None:
        """Does the part of `open_device` that is worth doing while the model is still being read."""
        self.open_device(cache)

    def open_device(self, cache: BinaryCache | None = None) -> Device:
        return targets.open_device(self.arch)
