"""The perf config of a GPU matmul, and the lists of configs that make up its space."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from enum import IntEnum

from msgspec.structs import replace

from passlens.descriptions.configs import GPU_MATMUL
from passlens.kernels.config import power_of_two
from passlens.kernels.spaces.gpu.matrix_config import MatrixConfig
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, Tma, why_tma_malformed

LOADED_LINES, LOADED_TERMS = 8, 32  # the shape of one warp's load in sliced-K: 16 bytes for each thread
_CONSUMER_AREA = 128 * 128  # the most accumulators that a warp group has registers for


class Schedule(IntEnum):
    """The order in which a matmul's schedules rank. Each has costs of its own, and rules say when it is preferred."""

    PREFERRED_SLICED_K = -3
    PREFERRED_CONVOLUTION = -2
    GEMV = -1
    PIPELINED = 0
    IM2COL = 1
    SLICED_K = 2


class MatmulConfig(MatrixConfig, frozen=True):
    """A matmul in which a block computes an m x n tile in steps of k, with loads issued `stages` - 1 steps ahead.

    With `split`, that many blocks share the tile's sum (split-K). With `cluster`, that many share its area. With
    `persist`, that many blocks stay on each multiprocessor and take tile after tile. With `peel`, the rows of a partial
    last wave of blocks go to a second launch.

    `teams` selects warp specialisation. One warp group of a persistent block only loads, and that many consumer warp
    groups of `warps` warps take alternate tiles, or half of each large tile.

    With `im2col`, TMA loads a convolution's image, and a step takes up to k channels of one tap.

    `sliced` selects sliced-K. Each warp computes the whole tile over its own slice of every step, and `stages` steps
    are loaded ahead.

    `m=1` selects the GEMV schedule, which uses no tensor cores. A block takes every row, and loads the weights of
    `stages` steps at once.
    """

    meanings = GPU_MATMUL

    m: int
    n: int
    k: int
    warps: int
    stages: int
    split: int = 1
    cluster: int = 1
    tma: int = Tma.NONE
    persist: int = 0
    peel: int = 0
    teams: int = 0
    sliced: int = 0
    im2col: int = 0

    @property
    def is_gemv(self) -> bool:
        return self.m == 1

    @property
    def is_unrolled(self) -> bool:
        """Returns whether the K loop is unrolled, and loads its first weights before waiting for its inputs."""
        return self.is_gemv or bool(self.sliced)

    @property
    def takes_turns(self) -> bool:
        """Returns whether two consumers take alternate tiles (ping-pong)."""
        return self.teams == 2 and not self.is_cooperative

    @property
    def all_warps(self) -> int:
        """The warps that share a tile."""
        return self.warps * (self.teams if self.is_cooperative else 1)

    @property
    def unspecialised(self) -> MatmulConfig:
        """The persistent config that is most like a warp-specialised one."""
        warps = 8 if self.m * self.n >= _CONSUMER_AREA else 4
        stages, persist = (self.stages, 1) if self.is_cooperative else (3, 2)
        return MatmulConfig(self.m, self.n, self.k, warps, stages, tma=self.tma, persist=persist, peel=self.peel)

    @property
    def tiling(self) -> tuple[int, ...]:
        """The fields that say how the result is divided among blocks. Configs that share them are about as fast."""
        return self.m, self.n, self.split, self.persist, self.peel, self.teams

    @property
    def is_cooperative(self) -> bool:
        """Returns whether two consumers share each tile, because it is too large for one."""
        return self.teams == 2 and self.m * self.n > _CONSUMER_AREA

    def why_malformed(self) -> str | None:
        if self.is_gemv:
            if self != MatmulConfig(1, self.n, self.k, self.warps, self.stages):
                return "m=1 (a GEMV) takes no split, and no other field but n, k, warps and stages"
            return self._not_a_power_of_two(1, "n", "warps") or self._not_a_power_of_two(MIN_TILE, "k")
        if self.sliced:
            return self._why_sliced_k_malformed()
        if self.im2col > 1 or (self.im2col and (not self.tma or self.split > 1 or max(self.m, self.n, self.k) > 256)):
            return "im2col must be 0 or 1, and needs tma, no split, and m, n and k of at most 256"
        if self.teams:
            return self._why_warp_specialisation_malformed()
        third = power_of_two(self.n // 3)
        in_thirds = self.n == 3 * third and third >= MIN_TILE
        if self.cluster > 1 and (self.tma or self.persist or in_thirds):
            return "a cluster takes no tma or persist, and its tile sizes must be powers of two"
        if self.peel > 1 or (self.peel and self.split != 1):
            return "peel must be 0 or 1, and takes no split"
        sides = ("m", "k") if in_thirds else ("m", "k", "n")
        tiles = self._not_a_power_of_two(MIN_TILE, *sides)
        counts = self._not_a_power_of_two(1, "warps", "split", "cluster")
        return super().why_malformed() or tiles or counts or why_tma_malformed(self.tma) or self.why_pdl_malformed()

    def _why_sliced_k_malformed(self) -> str | None:
        if self != MatmulConfig(self.m, self.n, self.k, self.warps, self.stages, sliced=1):
            return "sliced must be 0 or 1, and takes no split, and no other field but m, n, k, warps and stages"
        return (
            super().why_malformed()
            or self._not_a_power_of_two(LOADED_LINES, "m", "n")
            or self._not_a_power_of_two(2, "warps")
            or self._not_a_power_of_two(LOADED_TERMS * self.warps, "k")
        )

    def _why_warp_specialisation_malformed(self) -> str | None:
        plain = MatmulConfig(self.m, self.n, self.k, self.warps, self.stages, tma=Tma.ALL)
        if replace(self, teams=0, im2col=0, peel=0) != plain or self.peel > 1:
            return "teams needs tma=2, and takes no split, and no field but m, n, k, warps, stages, peel and im2col"
        if self.teams > 2 or self.warps != 4 or self.m < 64 or self.stages < 2:
            return "teams must be 1 or 2, and needs warps=4, m of 64 or more, and 2 stages or more"
        if max(self.m, self.n, self.k) > 256:
            return "teams needs m, n and k of at most 256"
        return self._not_a_power_of_two(32, "m", "n", "k")

    def is_pipelined(self, steps: int) -> bool:
        """Returns whether the loads are in a loop, over these steps or over tiles, which can be software-pipelined."""
        return self.persist > 0 or self.teams > 0 or steps > 1


def _pointer_configs() -> Iterator[MatmulConfig]:
    tiles = (
        *((16, 16, 2), (16, 32, 4), (16, 64, 4), (32, 16, 4), (32, 32, 4), (32, 64, 4), (64, 16, 4), (64, 32, 4)),
        *((64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 64, 8), (128, 128, 4), (128, 128, 8)),
        *((128, 256, 8), (256, 128, 8)),
    )  # fmt: skip
    pipelines = (32, 2), (32, 4), (64, 3), (64, 4), (64, 6), (128, 3), (128, 5), (256, 3)
    for (m, n, warps), (k, stages) in itertools.product(tiles, pipelines):
        yield MatmulConfig(m, n, k, warps, stages)
    for (m, n), split in itertools.product(((16, 64), (32, 32), (64, 32), (64, 64)), (2, 4, 8, 32)):
        yield MatmulConfig(m, n, 128, 4, 3, split)
    for m, n, warps in ((128, 128, 4), (256, 128, 8), (256, 256, 8)):
        yield MatmulConfig(m, n, 64, warps, 4, cluster=2)


def _tma_configs() -> Iterator[MatmulConfig]:
    small = (32, 32), (64, 16), (64, 32), (64, 64), (64, 128)
    for (m, n), (k, stages) in itertools.product(small, ((64, 6), (128, 3), (128, 5), (256, 3), (256, 4))):
        yield MatmulConfig(m, n, k, 4, stages, tma=Tma.OPERANDS)
    for (m, n), split in itertools.product(((64, 32), (64, 64)), (2, 4, 8)):
        yield MatmulConfig(m, n, 128, 4, 3, split, tma=Tma.OPERANDS)
    large = (
        *((64, 64, 4), (64, 128, 4), (64, 192, 4), (128, 64, 4), (128, 96, 4), (128, 128, 4), (128, 128, 8)),
        *((128, 192, 8), (128, 256, 8), (256, 128, 8), (256, 192, 8)),
    )  # fmt: skip
    for (m, n, warps), (k, stages) in itertools.product(large, ((64, 3), (64, 4), (64, 5), (128, 3))):
        yield MatmulConfig(m, n, k, warps, stages, tma=Tma.ALL)
    persistent = (
        *((64, 64, 4, 4, 2), (64, 128, 4, 3, 2), (64, 128, 4, 4, 2), (128, 64, 4, 3, 2), (128, 128, 4, 3, 2)),
        *((128, 128, 8, 3, 2), (128, 128, 4, 5, 1), (128, 256, 8, 3, 1), (128, 256, 8, 4, 1), (256, 128, 8, 3, 1)),
    )  # fmt: skip
    for m, n, warps, stages, persist in persistent:
        yield MatmulConfig(m, n, 64, warps, stages, tma=Tma.ALL, persist=persist)
    peeled = (128, 128, 8, 3, 0), (128, 192, 8, 4, 0), (128, 256, 8, 4, 0), (128, 128, 4, 3, 2), (128, 256, 8, 4, 1)
    for m, n, warps, stages, persist in peeled:
        yield MatmulConfig(m, n, 64, warps, stages, tma=Tma.ALL, persist=persist, peel=1)


def _warp_specialised_configs() -> Iterator[MatmulConfig]:
    """Yields configs that each have as many stages as fit in shared memory beside their results."""
    for m, n, k, stages in ((128, 128, 64, 5), (256, 64, 64, 4), (128, 64, 64, 8), (64, 128, 128, 4)):
        yield MatmulConfig(m, n, k, 4, stages, tma=Tma.ALL, teams=2)
    for peel in (0, 1):
        yield MatmulConfig(128, 256, 64, 4, 4, tma=Tma.ALL, peel=peel, teams=2)


def _few_filter_configs() -> Iterator[MatmulConfig]:
    """Yields tall tiles, which reload the filters less often. A step of 32 stays within one tap of 32 channels."""
    for m, n, warps in ((128, 32, 4), (256, 32, 4), (256, 64, 8)):
        yield MatmulConfig(m, n, 32, warps, 4)
        yield MatmulConfig(m, n, 64, warps, 3)


def _im2col_configs() -> Iterator[MatmulConfig]:
    config = functools.partial(MatmulConfig, tma=Tma.ALL, im2col=1)
    small = (64, 16, 4), (64, 32, 4), (64, 64, 4), (64, 128, 4), (128, 32, 4), (128, 64, 4)
    large = (128, 96, 4), (128, 128, 4), (128, 192, 8), (128, 256, 8), (256, 32, 4), (256, 64, 4), (256, 128, 8)
    for (m, n, warps), (k, stages) in itertools.product(small + large, ((32, 4), (32, 6), (64, 3), (64, 4), (64, 6))):
        yield config(m, n, k, warps, stages)
    for (m, n, warps), (k, stages) in itertools.product(small, ((128, 3), (128, 4), (256, 3))):
        yield config(m, n, k, warps, stages)
    persistent = (
        *((64, 128, 64, 4, 4, 2), (128, 64, 64, 4, 4, 2), (128, 128, 64, 4, 3, 2), (128, 128, 64, 4, 5, 1)),
        *((128, 256, 64, 8, 4, 1), (256, 64, 64, 4, 4, 1), (256, 64, 32, 4, 5, 1)),
    )  # fmt: skip
    for *fields, persist in persistent:
        yield config(*fields, persist=persist)
    for *fields, persist in ((128, 64, 64, 4, 3, 0), (128, 128, 64, 4, 3, 0), (128, 128, 64, 4, 3, 2)):
        yield config(*fields, persist=persist, peel=1)
    yield config(128, 256, 64, 8, 4, peel=1)
    for m, n, k, stages in ((128, 128, 64, 5), (256, 64, 64, 4), (128, 64, 64, 8), (256, 64, 32, 7), (256, 32, 32, 8)):
        yield config(m, n, k, 4, stages, teams=2)
    for peel in (0, 1):
        yield config(128, 256, 64, 4, 4, peel=peel, teams=2)
    for m, n, k, stages in ((64, 64, 64, 8), (64, 128, 64, 8), (128, 64, 64, 8), (128, 64, 32, 8)):
        yield config(m, n, k, 4, stages, teams=1)


@functools.cache
def for_8_bit_operands(configs: tuple[MatmulConfig, ...]) -> tuple[MatmulConfig, ...]:
    """Doubles each config's k, since 8-bit tiles take half the memory. Configs with k=64 also stay, for a short K."""
    deeper = (replace(config, k=2 * config.k) for config in configs)
    return tuple(dict.fromkeys([*deeper, *(config for config in configs if config.k == 64)]))


WARP_SPECIALISED_CONFIGS, FEW_FILTER_CONFIGS = tuple(_warp_specialised_configs()), tuple(_few_filter_configs())
POINTER_CONFIGS, TMA_CONFIGS = tuple(_pointer_configs()), tuple(_tma_configs())
IM2COL_CONFIGS = tuple(_im2col_configs())
