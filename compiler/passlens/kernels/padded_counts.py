"""Scales a padded kernel's arithmetic and traffic from its capacity to the lengths at which it is timed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.ir import ops
from passlens.ir.lengths import Bounded
from passlens.kernels.counts import Counts
from passlens.kernels.problems import KernelProblem


def at_lengths(problem: KernelProblem, whole: Counts, lengths: Sequence[int]) -> Counts:
    """Returns the counts of the part of a kernel's work that these lengths need. Weights are read whole, or not."""
    fused = problem.fused
    share = max((math.prod(lengths[x.slot] / x.extent for x in own) for own in fused.limits), default=1.0)
    bounds = {node.op for node in fused.body.nodes if isinstance(node.op, Bounded) and node.op.fill == -math.inf}
    keys = math.prod(lengths[x.slot] / x.extent for x in bounds) if fused.anchor is ops.Anchor.ATTENTION else 1.0
    weights = min(sum(buffer.bytes for buffer in problem.kernel.buffers if buffer.constant), whole.bytes)
    return Counts(round(whole.flops * share * keys), round(weights + (whole.bytes - weights) * share) if share else 0)
