"""Joins a fused graph and its kernels' executables into the launches of one inference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Executable
from passlens.ir import ops
from passlens.ir.caches import caches_of
from passlens.ir.graph import Graph, Node
from passlens.ir.slices import byte_offsets, wholes
from passlens.linking.arena import Lifetime, plan_memory
from passlens.linking.weights import Weights
from passlens.linking.zero_fills import SharedZeroFill, cleared_by, shared_zero_fills
from passlens.runtime.linked_program import Argument, Cached, LaunchStep, LinkedProgram, Port, Temporary


class LinkedProgramWithGraph(LinkedProgram, frozen=True, eq=False):
    """A linked program that keeps its graph, so that verification can run it one kernel at a time."""

    graph: Graph
    offsets: Mapping[Hashable, int]  # where each of the graph's tensors lies in the arena
    step_numbers: Mapping[Node, range]  # the launches of each fused node
    lifetimes: Sequence[Lifetime]  # in positions of the graph


class Linker:
    """Links one graph, as often as needed. To swap a kernel, link again with another executable.

    All programs from one linker share their `Weight` objects, so that a loader uploads each weight once.
    """

    def __init__(self, graph: Graph, arch: Architecture, weights: Weights | None = None) -> None:
        self._graph, self._arch = graph, arch
        self.weights, self._caches = weights or Weights(), caches_of(graph)

    def link(self, executables: Mapping[Node, Executable]) -> LinkedProgramWithGraph:
        """Plans the arena and lists the launches. `executables` has an entry for each fused node."""
        graph, caches = self._graph, self._caches
        kernels = {node: executables[node] for node in graph.nodes if node in executables}
        zero_fills = shared_zero_fills(graph, kernels)
        offsets, arena_bytes, lifetimes = self._plan(kernels, zero_fills)
        # An empty output has no place in the arena.
        ports = {node: Port(node.type, offsets.get(node, 0)) for node in (*graph.inputs.values(), *graph.results)}

        def place(tensor: Node) -> Argument:
            if tensor in caches:
                return Cached(caches[tensor].offset)
            return ports.get(tensor) or Temporary(offsets[tensor])

        steps: list[LaunchStep] = []
        step_numbers = {}
        for node, executable in kernels.items():
            buffers = [
                self.weights.of(x, executable.packings.get(number)) if isinstance(x.op, ops.Constant) else place(x)
                for number, x in enumerate(node.inputs)
            ]
            buffers += map(place, graph.users[node])
            buffers += [Temporary(offsets[node, number]) for number in range(len(executable.workspaces))]
            first = len(steps)
            steps += [zero_fill.launch(offsets[zero_fill]) for zero_fill in zero_fills if zero_fill.kernel is node]
            own = (step for step in executable.steps if cleared_by(step, node, graph) is None)
            steps += [LaunchStep(step.binary, step.resolve(buffers)) for step in own]
            step_numbers[node] = range(first, len(steps))
        inputs = {name: ports[node] for name, node in graph.inputs.items() if node not in caches}
        outputs = {name: ports[node] for name, node in graph.outputs.items() if node not in caches}
        cache_bytes = max((cache.all_bytes for cache in caches.values()), default=0)
        return LinkedProgramWithGraph(
            self._arch, inputs, outputs, arena_bytes, tuple(steps), cache_bytes, graph, offsets, step_numbers, lifetimes
        )

    def _plan(
        self, kernels: Mapping[Node, Executable], zero_fills: Sequence[SharedZeroFill]
    ) -> tuple[dict[Hashable, int], int, list[Lifetime]]:
        """Returns each buffer's offset, the arena's size, and the time for which each buffer holds its place."""
        own = {lifetime.key: lifetime for lifetime in self._lifetimes(kernels)}
        lifetimes = dict(own)
        for zero_fill in zero_fills:
            lifetimes[zero_fill] = zero_fill.lifetime(map(lifetimes.pop, zero_fill.offsets))
        graph, assembled = self._graph, wholes(self._graph)
        for whole, within in assembled.items():
            parts = [lifetimes.pop(part) for part in whole.inputs]
            ends = [part.last for part in parts] + [graph.positions[user] for x in within for user in graph.users[x]]
            lifetimes[whole] = Lifetime(whole, whole.type.bytes, min(part.first for part in parts), max(ends))
        offsets, arena_bytes = plan_memory(list(lifetimes.values()))
        for zero_fill in zero_fills:
            offsets |= {buffer: offsets[zero_fill] + within for buffer, within in zero_fill.offsets.items()}
            shared = lifetimes[zero_fill]
            own |= {
                buffer: Lifetime(buffer, own[buffer].bytes, shared.first, shared.last) for buffer in zero_fill.offsets
            }
        for whole, within in assembled.items():
            offsets |= {part: offsets[whole] + start for part, start in byte_offsets(whole).items()}
            offsets |= {node: offsets[node.inputs[0]] for node in within}
            shared = lifetimes[whole]
            own |= {part: Lifetime(part, part.type.bytes, shared.first, shared.last) for part in whole.inputs}
        return offsets, arena_bytes, list(own.values())

    def _lifetimes(self, kernels: Mapping[Node, Executable]) -> list[Lifetime]:
        graph, end = self._graph, len(self._graph.nodes)
        # Inputs are kept, so that an inference can be replayed for timing.
        lifetimes = [Lifetime(node, node.type.bytes, 0, end) for node in graph.inputs.values()]
        for node, executable in kernels.items():
            step = graph.positions[node]
            for result in graph.users[node]:
                last = end if result in graph.results else max(graph.positions[user] for user in graph.users[result])
                lifetimes.append(Lifetime(result, result.type.bytes, step, last))
            lifetimes += [
                Lifetime((node, number), size, step, step) for number, size in enumerate(executable.workspaces)
            ]
        return [lifetime for lifetime in lifetimes if lifetime.key not in self._caches]
