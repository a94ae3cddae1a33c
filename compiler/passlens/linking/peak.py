"""Finds the launch at which a linked program's live tensors take the most memory, and lists them."""

from __future__ import annotations

from collections import Counter

from passlens.ir.graph import Node
from passlens.linking.arena import Lifetime
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.profile.record.memory import LiveTensor, TensorRole


def live_at_peak(linked: LinkedProgramWithGraph) -> dict[int, list[LiveTensor]]:
    """Returns the peak's launch number with its live tensors, the largest first. It is empty if nothing is launched."""
    graph, changes = linked.graph, Counter[int]()
    for lifetime in linked.lifetimes:
        changes[lifetime.first] += lifetime.bytes
        changes[lifetime.last + 1] -= lifetime.bytes
    launches = {graph.positions[node]: numbers[-1] for node, numbers in linked.step_numbers.items() if numbers}
    live_bytes, total = {}, 0
    for position in range(len(graph.nodes)):
        live_bytes[position] = total = total + changes[position]
    if (peak := max(launches, key=live_bytes.__getitem__, default=None)) is None:
        return {}
    names = {node: name for name, node in (*graph.outputs.items(), *graph.inputs.items())}

    def from_peak(position: int) -> int | None:
        return launches[position] - launches[peak] if position in launches else None

    def described(lifetime: Lifetime) -> LiveTensor:
        key, size = lifetime.key, lifetime.bytes
        if not isinstance(key, Node):
            assert isinstance(key, tuple)
            own = from_peak(graph.positions[key[0]])
            return LiveTensor(TensorRole.WORKSPACE, size, writer=own, last_reader=own)
        if not key.inputs:
            return LiveTensor(TensorRole.INPUT, size, str(key.type), names.get(key))
        writer = from_peak(graph.positions[key.inputs[0]])
        if key in graph.results:
            return LiveTensor(TensorRole.OUTPUT, size, str(key.type), names.get(key), writer)
        reader = from_peak(max(graph.positions[user] for user in graph.users[key]))
        return LiveTensor(TensorRole.INTERMEDIATE, size, str(key.type), None, writer, reader)

    live = (each for each in linked.lifetimes if each.first <= peak <= each.last and each.bytes)
    return {launches[peak]: sorted(map(described, live), key=lambda tensor: -tensor.bytes)}
