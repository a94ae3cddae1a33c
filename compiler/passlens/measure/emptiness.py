"""Keeps a check from passing on nothing: NaN in the same places shows nothing, nor does an output with no elements."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.ir.types import DType
from passlens.profile.record import Verdict, Verification
from passlens.segments.part import is_numeric


def unless_empty(verification: Verification, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Verification:
    """The verdict, lowered if it rests on too little."""
    if verification.status is Verdict.FAILED:
        return verification
    finite = _finite_shares(outputs)
    if what := _nothing_but_nan(finite, inputs):
        message = f"the {what} are nothing but NaN and infinity, for the reference too, so nothing was compared"
        return Verification(Verdict.NOT_RUN, verification.reference, message, empty=True)
    if blank := [name for name, share in finite.items() if not share]:
        message = f"'{blank[0]}' is nothing but NaN and infinity, for the reference too; the other outputs agree"
        return dataclasses.replace(verification, status=Verdict.INCONCLUSIVE, message=message)
    compared = {check.name for check in verification.outputs}  # a segment's own results, where that was checked
    if all(name in outputs and is_numeric(outputs[name]) and not outputs[name].size for name in compared):
        message = "on these inputs no output has any element, for the reference too"
        return dataclasses.replace(verification, status=Verdict.INCONCLUSIVE, message=message)
    if sparse := [name for name, share in finite.items() if share < 0.5]:
        remark = f"only {finite[sparse[0]]:.0%} of '{sparse[0]}' is finite, for the reference too"
        return dataclasses.replace(verification, message="; ".join(filter(None, [verification.message, remark])))
    return verification


def _nothing_but_nan(finite: Mapping[str, float], inputs: Mapping[str, Any]) -> str | None:
    """Which side is. Integers that a model makes of nothing but NaN show nothing either."""
    if finite:
        return None if any(finite.values()) else "outputs"
    fed = _finite_shares(inputs)
    return "inputs" if fed and len(fed) == len(inputs) and not any(fed.values()) else None


def _finite_shares(values: Mapping[str, Any]) -> dict[str, float]:
    """Of each array that has floats in it."""
    floats = {name: x for name, x in values.items() if is_numeric(x) and x.size and DType.of(x.dtype).is_float}
    return {name: np.count_nonzero(np.isfinite(x)) / x.size for name, x in floats.items()}
