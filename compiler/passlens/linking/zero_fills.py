"""Merges the zero-fills of several kernels into one launch. Their buffers then lie side by side in the arena."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from passlens.codegen.artifacts import Executable, Step
from passlens.ir.graph import Graph, Node
from passlens.linking.arena import Lifetime
from passlens.runtime.device import aligned
from passlens.runtime.linked_program import LaunchStep, Temporary

_MOST_BYTES = 8 << 20  # that one launch clears; all its buffers take up arena space from that launch on
_SMALL_BYTES = _MOST_BYTES // 8


@dataclass(eq=False)
class SharedZeroFill:
    """One launch that clears the buffers which several kernels add to atomically."""

    kernel: Node  # the zero-fill runs just before this kernel
    step: Step  # that kernel's own zero-fill, whose binary is used for all the buffers
    offsets: dict[Hashable, int] = field(default_factory=dict)  # each buffer's distance from the first
    bytes: int = 0

    def add(self, buffer: Hashable, size: int) -> None:
        self.offsets[buffer] = self.bytes
        self.bytes += aligned(size)

    def lifetime(self, of_buffers: Iterable[Lifetime]) -> Lifetime:
        firsts, lasts = zip(*((each.first, each.last) for each in of_buffers), strict=True)
        return Lifetime(self, self.bytes, min(firsts), max(lasts))

    def launch(self, offset: int) -> LaunchStep:
        binary = self.step.binary
        count = self.bytes // binary.arguments[0].size
        wider = dataclasses.replace(binary, grid=-(-count // self.step.zeros_per_block))
        return LaunchStep(wider, (Temporary(offset), count, 0))


def shared_zero_fills(graph: Graph, kernels: Mapping[Node, Executable]) -> list[SharedZeroFill]:
    """Groups the kernels' zero-fills, in launch order, into as few launches as the size limit allows."""
    zero_fills: list[SharedZeroFill] = []
    for kernel, executable in kernels.items():
        for step in executable.steps:
            if (buffer := cleared_by(step, kernel, graph)) is None:
                continue
            size = _cleared_bytes(step)
            if not zero_fills or zero_fills[-1].bytes + size > _MOST_BYTES:
                zero_fills.append(SharedZeroFill(kernel, step))
            zero_fills[-1].add(buffer, size)
    return zero_fills


def without_small_zero_fills(executable: Executable) -> Executable:
    """Returns the executable without its small zero-fills, for timing only: its results are wrong.

    In a model those share one launch with many others, so they add almost nothing to its latency.
    """
    steps = (step for step in executable.steps if not step.zeros_per_block or _cleared_bytes(step) > _SMALL_BYTES)
    return replace(executable, steps=tuple(steps))


def _cleared_bytes(zero_fill: Step) -> int:
    return zero_fill.scalars[0] * zero_fill.binary.arguments[0].size


def cleared_by(step: Step, kernel: Node, graph: Graph) -> Hashable | None:
    """Returns the tensor or workspace that a step zero-fills, or None if the step cannot join a shared zero-fill.

    The zero-fill of a model's output cannot, since the caller may place that outside the arena.
    """
    if not step.zeros_per_block:
        return None
    results, number = graph.users[kernel], step.arguments[0] - len(kernel.inputs)
    if number >= len(results):
        return kernel, number - len(results)
    return None if results[number] in graph.results else results[number]
