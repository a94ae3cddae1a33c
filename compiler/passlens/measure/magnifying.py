"""For a model that magnifies rounding errors beyond any limit, as one does that takes the phase of a silent signal.

Its outputs say nothing on whether a program is right, but its kernels can still be checked one at a time.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np

from passlens.frontend.describe import node_label
from passlens.ir.types import Array
from passlens.measure.compare import verify
from passlens.measure.divergence import Walk
from passlens.measure.near_ties import NearTies
from passlens.measure.reference import NoReference
from passlens.measure.references import References
from passlens.measure.widening import widen
from passlens.profile.record import Verdict, Verification

_TRIALS = 4  # those with the least noise
_AS_FAR = 4  # the factor by which two such differences can differ
_ANGLE_ERROR = 4 * 2.0**-24  # relative: a few roundings in float32


def moves_as_far(references: References, failed: Verification, limit: float) -> bool:
    """Whether noise below the limit, on what the reference's choices read, moves each failed output about as far."""
    model = references.restated_copy()
    ties = NearTies(model)
    ours = {check.name: check.relative_l2 for check in failed.outputs if not check.passed}
    if not ties.choices or None in ours.values():
        return False
    widen(model, to_double=False)
    usual = references.first.outputs
    with contextlib.suppress(NoReference):
        for trial in itertools.islice(ties.trials(references.example.inputs, limit), _TRIALS):
            moved = verify({name: trial[name] for name in usual}, usual, limit, "").outputs
            if all(_AS_FAR * (check.relative_l2 or 0) >= (ours.get(check.name) or 0) for check in moved):
                return True
    return False


def by_kernel(walk: Walk, references: References, failed: Verification, limit: float) -> Verification:
    """Each result that agrees with the reference's is replaced by it, and the outputs must then be within the limit."""
    stepped, matched = walk.follow_reference(_limits_of_sines(references))
    verification = verify(stepped, references.first.outputs, limit, references.first.reference)
    if verification.status is not Verdict.PASSED:
        return failed
    difference = max(check.relative_l2 or 0 for check in failed.outputs)
    verification.message = (
        f"the model magnifies rounding errors, so checked kernel by kernel, restarting from {matched} of the "
        f"reference's tensors; run whole, it differs by {difference:.2g}, as the reference does under slight noise"
    )
    return verification


def _limits_of_sines(references: References) -> Mapping[str, float]:
    """By node. A sine is off by its angle's error in radians, which grows with the angle."""
    sines = [node for node in references.example.model.proto.graph.node if node.op_type in ("Sin", "Cos")]
    angles = references.inner_values(node.input[0] for node in sines) if sines else {}
    return {node_label(x): _ANGLE_ERROR * _largest(angles[x.input[0]]) for x in sines if x.input[0] in angles}


def _largest(angles: Array) -> float:
    return float(np.abs(angles).max(initial=0, where=np.isfinite(angles)))
