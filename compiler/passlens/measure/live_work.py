"""Counts the work of a padded program's kernels at the lengths of one inference, in place of their capacities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.lengths import Bounded
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.profile.record import Problem, ProblemWork
from passlens.runtime.compiled_program import CompiledProgram


def live_work(
    programs: Sequence[CompiledProgram], lengths: Sequence[int] | None, problems: Mapping[str, Problem]
) -> dict[str, ProblemWork]:
    """Returns the uses and the work of each problem that these inferences launch.

    `problems` have their counts at the capacities. Without `lengths`, the work is unknown.
    """
    work: dict[str, ProblemWork] = {}
    for program in programs:
        linked, launches = program.linked, program.profile.runs[0].launches
        assert isinstance(linked, LinkedProgramWithGraph)
        for node, steps in linked.step_numbers.items():
            problem = problems[launches[steps[-1]].problem or ""]
            if problem.id not in work:
                work[problem.id] = ProblemWork(0) if lengths is None else _within(node, problem, lengths)
            work[problem.id].uses += 1
    return work


def _within(node: Node, problem: Problem, lengths: Sequence[int]) -> ProblemWork:
    """Scales a problem's counts by the share of its results that is needed, and of the axes that it sums over."""
    op = node.op
    assert isinstance(op, ops.Fused)
    needed = [{(x.slot, x.extent) for x in limits} for limits in op.limits]
    results = max((_share(own, lengths) for own in needed), default=1.0)
    bounds = {(x.op.slot, x.op.extent) for x in op.body.nodes if isinstance(x.op, Bounded) and x.op.fill is not None}
    is_attention = op.anchor is ops.Anchor.ATTENTION
    summed = _share(bounds if is_attention else bounds.difference(*needed), lengths)
    # Attention reads its queries and its keys once each, and stores nothing for a pair of them.
    moving = (summed if bounds else results) if is_attention else results * summed
    weights = min(sum(x.type.bytes for x in node.inputs if isinstance(x.op, ops.Constant)), problem.bytes or 0)
    flops = problem.flops and round(problem.flops * results * summed)
    return ProblemWork(0, flops, problem.bytes and round(weights + (problem.bytes - weights) * moving))


def _share(bounds: set[tuple[int, int]], lengths: Sequence[int]) -> float:
    return math.prod(min(lengths[slot] / extent, 1.0) for slot, extent in bounds)
