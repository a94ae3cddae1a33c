"""The perf configs of the CPU's sort and scatter schedules."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.descriptions.configs import CPU_TASKS
from passlens.kernels.config import PerfConfig, ceil_div
from passlens.kernels.description import Scattering, Sorting
from passlens.kernels.spaces.base import Space
from passlens.kernels.spaces.cpu import CpuCosts

# The costs of writing an update, and of skipping one that belongs to another task. The unit is one copied element.
_UPDATE_COST, _SKIP_COST = 4, 30
_WAKING_COST = 20_000  # the cost of waking a second thread


class TasksConfig(PerfConfig, frozen=True):
    meanings = CPU_TASKS

    tasks: int  # the most tasks that share the work


class SortSpace(Space[Sorting, TasksConfig, CpuCosts]):
    config_type = TasksConfig

    def configs(self) -> Iterator[TasksConfig]:
        return map(TasksConfig, sorted({1, self.arch.units, 8 * self.arch.units}))

    def estimate(self, config: TasksConfig) -> float:
        rows = ceil_div(self.core.row.extent, config.tasks)
        rounds = ceil_div(ceil_div(self.core.row.extent, rows), self.arch.units)
        return rounds * (rows * self.core.column.extent + self.costs.task_elements)

    def effect(self, config: TasksConfig) -> object:
        return ceil_div(self.core.row.extent, config.tasks)


def scatter_shares(core: Scattering, config: TasksConfig) -> tuple[int, int]:
    """Returns how many outer positions and how many rows one task covers."""
    parts = max(config.tasks // core.outer.extent, 1)
    return ceil_div(core.outer.extent, config.tasks), ceil_div(core.row.extent, parts)


class ScatterSpace(Space[Scattering, TasksConfig, CpuCosts]):
    config_type = TasksConfig

    def configs(self) -> Iterator[TasksConfig]:
        return map(TasksConfig, sorted({1, self.arch.units}))

    def estimate(self, config: TasksConfig) -> float:
        core = self.core
        outers, rows = scatter_shares(core, config)
        share, places = rows / core.row.extent, core.number.extent * (core.inner.extent if core.place_varies else 1)
        own = (core.row.extent + _UPDATE_COST * core.number.extent) * core.inner.extent * share
        return outers * (own + _SKIP_COST * places * (1 - share)) + (_WAKING_COST if config.tasks > 1 else 0)

    def effect(self, config: TasksConfig) -> object:
        return scatter_shares(self.core, config)
