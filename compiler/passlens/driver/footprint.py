"""Refuses a model that cannot fit into the device's memory, before any kernel is built."""

from __future__ import annotations

from passlens.errors import InputError
from passlens.ir import ops
from passlens.ir.caches import caches_of
from passlens.ir.graph import Graph
from passlens.ir.slices import wholes
from passlens.runtime.host_memory import physical_bytes
from passlens.runtime.targets import Target


def least_bytes(graph: Graph) -> int:
    """Returns a lower bound on a fused graph's memory: its weights, its inputs and its peak of live tensors."""
    alive = peak = sum(node.type.bytes for node in graph.nodes if not node.inputs)
    readers = {node: len(graph.users[node]) for node in graph.nodes if isinstance(node.op, ops.Get)}
    caches = caches_of(graph)  # they are written in place
    assembled = wholes(graph)
    for node in graph.nodes:
        if node in assembled:  # this keeps its parts alive for longer, which a lower bound may ignore
            alive -= sum(part.type.bytes for part in node.inputs)
        elif isinstance(node.op, ops.Fused):
            alive += sum(result.type.bytes for result in graph.users[node] if result not in caches)
            peak = max(peak, alive)
            for operand in readers.keys() & node.inputs:
                readers[operand] -= 1
                alive -= 0 if readers[operand] or operand in graph.results else operand.type.bytes
    return peak


def check_memory(graph: Graph, target: Target) -> None:
    if target.compile_only:
        return
    needed, present = least_bytes(graph), target.hardware.memory_bytes or physical_bytes()
    if needed > present:
        raise InputError(
            f"The model needs at least {needed / 2**30:,.1f} GiB of memory, and the {target.name} device has "
            f"{present / 2**30:,.1f} GiB. Use a smaller batch or smaller dimensions."
        )
