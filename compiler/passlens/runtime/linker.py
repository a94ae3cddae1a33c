"""Joins a fused graph and its kernels' executables into the launches of one inference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from passlens.codegen.artifacts import Executable
from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.passes.memory import Lifetime, plan_memory
from passlens.runtime.device import Call, Holdings
from passlens.runtime.program import Loaded
from passlens.runtime.weights import Weights


class Linker:
    """Plans memory when it is made. `executables` has an entry for each fused node."""

    def __init__(self, graph: Graph, executables: Mapping[Node, Executable]) -> None:
        self._graph = graph
        self._kernels = [(node, executables[node]) for node in graph.nodes if node in executables]
        self._offsets, self.arena_bytes = plan_memory(self._lifetimes())

    def _lifetimes(self) -> list[Lifetime]:
        graph, end = self._graph, len(self._graph.nodes)
        # Inputs are kept, so that an inference can be replayed for timing.
        lifetimes = [Lifetime(node, node.type.bytes, 0, end) for node in graph.inputs.values()]
        for node, executable in self._kernels:
            step = graph.positions[node]
            for result in graph.users[node]:
                last = end if result in graph.results else max(graph.positions[user] for user in graph.users[result])
                lifetimes.append(Lifetime(result, result.type.bytes, step, last))
            lifetimes += [
                Lifetime((node, number), size, step, step) for number, size in enumerate(executable.workspaces)
            ]
        return lifetimes

    def upload(self, weights: Weights) -> dict[Hashable, int]:
        """The address of each constant operand, by its kernel and its position."""
        pending = {
            (node, number): weights.request(operand, executable.packings.get(number))
            for node, executable in self._kernels
            for number, operand in enumerate(node.inputs)
            if isinstance(operand.op, ops.Constant)
        }
        return {key: address.result() for key, address in pending.items()}

    def load(self, holdings: Holdings, constants: Mapping[Hashable, int]) -> Loaded:
        graph, offsets = self._graph, self._offsets
        arena = holdings.allocate(self.arena_bytes)
        calls: dict[Node, list[Call]] = {}
        for node, executable in self._kernels:
            addresses = [constants.get((node, number)) or arena + offsets[x] for number, x in enumerate(node.inputs)]
            addresses += [arena + offsets[result] for result in graph.users[node]]
            addresses += [arena + offsets[node, number] for number in range(len(executable.workspaces))]
            calls[node] = [holdings.call(step.binary, step.resolve(addresses)) for step in executable.steps]
        inputs, outputs = (
            {name: offsets.get(node, 0) for name, node in ends.items()} for ends in (graph.inputs, graph.outputs)
        )
        replay = holdings.record([call for steps in calls.values() for call in steps])
        return Loaded(holdings, replay, arena, self.arena_bytes, inputs, outputs, graph, offsets, calls)
