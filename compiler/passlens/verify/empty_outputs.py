"""Detects comparisons that prove nothing, because the outputs are all NaN or have no elements."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.segments.part import is_numeric
from passlens.verify.compare import Outputs, is_float


@dataclass(frozen=True)
class Gap:
    """Something that a comparison has left unchecked."""

    message: str
    is_total: bool = False  # nothing at all was compared


def gap(inputs: Outputs, outputs: Outputs) -> Gap | None:
    """Returns what remains unchecked although the outputs agree with the reference's, or None."""
    finite = _finite_shares(outputs)
    if what := _nothing_but_nan(finite, inputs):
        return Gap(f"the {what} are nothing but NaN and infinity, for the reference too, so nothing was compared", True)
    if blank := [name for name, share in finite.items() if not share]:
        return Gap(f"'{blank[0]}' is nothing but NaN and infinity, for the reference too; the other outputs agree")
    if all(is_numeric(value) and not value.size for value in outputs.values()):
        return Gap("on these inputs no output has any element, for the reference too")
    return None


def sparseness(outputs: Outputs) -> str | None:
    """Returns a remark if most of an output is NaN or infinite."""
    sparse = ((name, share) for name, share in _finite_shares(outputs).items() if share < 0.5)
    return next((f"only {share:.0%} of '{name}' is finite, for the reference too" for name, share in sparse), None)


def _nothing_but_nan(finite: dict[str, float], inputs: Outputs) -> str | None:
    """Returns "outputs" or "inputs" if all of those are NaN or infinite.

    The inputs count for a model with only integer outputs, since integers computed from NaN prove nothing either.
    """
    if finite:
        return None if any(finite.values()) else "outputs"
    fed = _finite_shares(inputs)
    return "inputs" if fed and len(fed) == len(inputs) and not any(fed.values()) else None


def _finite_shares(values: Outputs) -> dict[str, float]:
    return {name: np.count_nonzero(np.isfinite(x)) / x.size for name, x in values.items() if is_float(x) and x.size}
