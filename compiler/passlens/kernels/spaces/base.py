"""The interface between a space of perf configs and the tuner, and the skip reasons that several spaces share."""

from __future__ import annotations

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from passlens.architecture import Architecture
from passlens.ir.index import Var
from passlens.kernels.code_size import CodeSize
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Core, Kernel, Matmul
from passlens.kernels.split_k import sums_whole_rows
from passlens.profile.outcomes import SkipKind, SkipReason

CoreT = TypeVar("CoreT", bound=Core)
ConfigT = TypeVar("ConfigT", bound=PerfConfig)
CostsT = TypeVar("CostsT")

MAX_CODE_SIZE = 12_000  # estimated instructions of a thread
# What a runner-up saves on an H100, on average. The rules that prefer one schedule to another are seldom wrong.
_USUAL_GAIN, UNLIKELY_GAIN = 0.03, 0.006
_LEAST_SHARE = 0.4  # of a capacity; only the smallest capacity of a range serves less


class Space(ABC, Generic[CoreT, ConfigT, CostsT]):
    """All perf configs of one kernel on one architecture, with the heuristic that ranks and prunes them."""

    config_type: type[ConfigT]

    def __init__(self, kernel: Kernel, core: CoreT, arch: Architecture, costs: CostsT) -> None:
        self.kernel, self.core, self.arch, self.costs = kernel, core, arch, costs

    @abstractmethod
    def configs(self) -> Iterable[ConfigT]:
        """Returns every config of the space, before pruning."""

    @abstractmethod
    def estimate(self, config: ConfigT) -> float:
        """Returns a cost by which to rank configs without running them. It is never shown as a time."""

    def precedence(self, config: ConfigT) -> int:
        """Returns the place of the config's schedule, the lowest first. Estimates only order configs of one place."""
        return 0

    def expected_gain(self, config: ConfigT, pick: ConfigT) -> float:
        """Returns the share of the pick's time that trying this config saves on average, with fitted costs."""
        return _USUAL_GAIN if self.precedence(config) == self.precedence(pick) else UNLIKELY_GAIN

    def _over_lengths(self, variables: Iterable[Var], estimate: Callable[[float], float]) -> float:
        """Returns `estimate(1)`, unless a padded graph's length limits one of these variables.

        The kernel then serves short and long inputs, so the estimates for both shares of its capacity are averaged.
        """
        if not (limits := [limit for variable in variables for limit in self.kernel.limits_of(variable)]):
            return estimate(1)
        least = math.prod(limit.least / limit.extent for limit in limits if limit.variable == limits[0].variable)
        return math.sqrt(estimate(min(max(least, _LEAST_SHARE), 1)) * estimate(1))

    def why_pruned(self, config: ConfigT) -> SkipReason | None:
        """Returns why the config is not worth building for this kernel, with the figures, or None."""
        return None

    def code_size(self, config: ConfigT) -> int:
        """Estimates the instructions that the config writes out. It is 0 where no config multiplies the code."""
        return 0

    @functools.cached_property
    def _code(self) -> CodeSize:
        return CodeSize.in_one_block(self.kernel)

    def skip_reason(self, config: ConfigT) -> SkipReason | None:
        """Returns why the tuner skips the config, or None. Besides `why_pruned`, it checks the code's size."""
        if why_pruned := self.why_pruned(config):
            return why_pruned
        if (size := self.code_size(config)) > MAX_CODE_SIZE:
            reason = f"each thread would have an estimated {size:,} instructions; the limit is {MAX_CODE_SIZE:,}"
            return SkipReason(SkipKind.TOO_MUCH_CODE, reason)
        return None

    def why_invalid(self, config: ConfigT) -> SkipReason | None:
        """Returns why the config cannot compute this kernel at all, even if a user pins it, or None."""
        return None

    def may_not_fit(self, config: ConfigT) -> bool:
        """Returns whether the config probably exceeds a hardware limit or spills, which only a build can show."""
        return False

    def is_atomic(self, config: ConfigT) -> bool:
        """Returns whether the config sums atomically (split-K), so that its rounding varies from run to run."""
        return False

    def peeled_rows(self, config: ConfigT) -> int:
        """Returns how many of a matmul's last rows the config leaves to a second launch."""
        return 0

    def kv_splits(self, config: ConfigT) -> int:
        """Returns how many blocks share an attention's keys (split-KV). More than one needs a tail kernel."""
        return 1

    def maxima_kernel(self, config: ConfigT) -> Kernel | None:
        """Returns the kernel that must run before an attention that skips keys under a finite mask, if there is one."""
        return None

    @property
    def runners_up(self) -> int:
        """The number of the heuristic's next picks that balanced mode tries, where no quick-tune list fits."""
        return 0

    def other_picks(self) -> list[ConfigT]:
        """Returns the best configs of a schedule other than the heuristic's pick. Balanced mode tries these too."""
        return []

    def leaner_picks(self, ranked: Sequence[ConfigT]) -> list[ConfigT]:
        """Returns configs that need ever fewer registers than the first. Eager mode tries them if that one spills."""
        return []

    def pdl_configs(self, config: ConfigT) -> list[ConfigT]:
        """Returns the config with each useful setting of programmatic dependent launch, the most promising first."""
        return []

    def effect(self, config: ConfigT) -> object:
        """Returns a key that is equal for configs which generate the same kernel."""
        return config

    @property
    def size_class(self) -> str:
        """The name of the quick-tune list that applies to this kernel."""
        return "any"

    def ranked(self) -> list[ConfigT]:
        """Returns all configs from the heuristic's pick down, with the pruned ones last."""
        return sorted(self._by_estimate, key=self._drawbacks)

    def best(self, count: int) -> list[ConfigT]:
        """Returns at least the first `count` configs of `ranked`, without checking every config against every limit."""
        found = self.best_where(lambda config: True, count)
        return found if len(found) == count else self.ranked()

    def best_where(self, is_wanted: Callable[[ConfigT], object], count: int = 1) -> list[ConfigT]:
        """Returns up to `count` of the wanted configs that are likely to work, the best first."""
        return list(itertools.islice(self._sound(filter(is_wanted, self._by_estimate)), count))

    def best_of_each(self, kind: Callable[[ConfigT], Hashable], count: int) -> list[ConfigT]:
        """Returns the best config of up to `count` kinds, the best first. Those of the kind None are left out."""
        seen: set[Hashable] = {None}
        found = []
        for config in itertools.islice(self._sound(x for x in self._by_estimate if kind(x) not in seen), count):
            seen.add(kind(config))
            found.append(config)
        return found

    @functools.cached_property
    def _by_estimate(self) -> list[ConfigT]:
        return sorted(self.configs(), key=lambda config: (self.precedence(config), self.estimate(config)))

    def _sound(self, configs: Iterable[ConfigT]) -> Iterator[ConfigT]:
        return (config for config in configs if not (self.skip_reason(config) or self.may_not_fit(config)))

    def best_single(self) -> ConfigT:
        """Returns the heuristic's pick among the configs that need only one launch."""

        def is_single(config: ConfigT) -> bool:
            return not (self.is_atomic(config) or self.peeled_rows(config))

        return (self.best_where(is_single) or list(filter(is_single, self.ranked())))[0]

    def _drawbacks(self, config: ConfigT) -> tuple[bool, int, bool]:
        """Returns what outweighs a config's estimate. If all have too much code, the least code comes first."""
        excess = max(self.code_size(config) - MAX_CODE_SIZE, 0)
        is_pruned = self.why_pruned(config) is not None
        return is_pruned, excess, self.may_not_fit(config)


def why_launch_too_large(blocks: int, threads: int, arch: Architecture) -> SkipReason | None:
    if arch.max_launch_threads and blocks * threads > arch.max_launch_threads:
        size = f"{blocks:,} blocks of {threads} are {blocks * threads:,} threads"
        return SkipReason(SkipKind.CANNOT_LAUNCH, f"{size}; the limit for one launch is {arch.max_launch_threads:,}")
    return None


def why_split_invalid(kernel: Kernel, parts: int, takes_row_sums: bool = False) -> SkipReason | None:
    """Returns why split-K cannot compute this kernel, or None. `takes_row_sums` says that a tail can sum rows."""
    if parts > 1 and kernel.accumulates and not (takes_row_sums and sums_whole_rows(kernel)):
        return SkipReason(
            SkipKind.DOES_NOT_APPLY,
            "split-K gives partial sums, but the epilogue needs complete ones for its own atomic sum",
        )
    return None


def why_split_pruned(core: Matmul, parts: int) -> SkipReason | None:
    """Prunes a split-K with unequal parts, since those would start off the alignment that vector loads need."""
    return (
        SkipReason(SkipKind.DOES_NOT_APPLY, f"k = {core.k.extent} does not split into {parts} equal parts")
        if core.k.extent % parts
        else None
    )
