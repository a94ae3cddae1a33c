"""Applies the error limit to a program's outputs, and measures how far rounding moves their small values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from passlens.ir.types import Array, DType
from passlens.options import Precision
from passlens.profile.record import OutputCheck
from passlens.verify.compare import Outputs, arrays_of, compare, default_limit, is_float, problems
from passlens.verify.reference.answers import References
from passlens.verify.reference.perturbation import RoundingNoise
from passlens.verify.reference.session import Answer, NoReference

AS_FAR = 3  # one right result can be this many times as far from the reference as another
# The relative error of one operation. For float32 it is a few roundings, since a sum may be in any order.
_FLOAT32_ERROR, _FP16_ERROR, _BF16_ERROR = 2.0**-21, 2.0**-11, 2.0**-8
_FLOAT32_UNDERFLOW, _FP16_UNDERFLOW = 2.0**-126, 2.0**-24


class PerturbedRuns:
    """The outputs of perturbed runs of the reference, computed on demand. They end if a run fails."""

    def __init__(self, runs: Iterator[Outputs]) -> None:
        self._runs = runs
        self.done: list[dict[str, Array]] = []

    def __iter__(self) -> Iterator[dict[str, Array]]:
        yield from list(self.done)
        with contextlib.suppress(NoReference):
            for outputs in self._runs:
                self.done.append(arrays_of(outputs))
                yield self.done[-1]


@dataclass(frozen=True)
class ErrorLimit:
    """The limit on the error for one example and precision. `tolerance` is the user's own limit, if any."""

    references: References
    precision: Precision
    tolerance: float | None

    @cached_property
    def limit(self) -> float:
        return self.tolerance or default_limit(self.precision, self.references.example.dtypes)

    def check(self, outputs: Outputs, answer: Answer) -> list[OutputCheck]:
        """Compares the outputs with an answer.

        A small part may differ as far as rounding noise moves it in the reference. A whole output gets no such
        allowance. The noisy runs are made only if small parts are all that differs, and stop as soon as they explain
        it.
        """
        checks = compare(outputs, answer.outputs, self.limit)
        if problems(checks) and not problems(compare(outputs, answer.outputs, self.limit, small=False)):
            for count, _ in enumerate(self._rounding):
                if count:
                    plain, *runs = self._rounding.done[: count + 1]
                    allowed = {name: np.maximum(x, self._underflow) for name, x in reach(plain, runs).items()}
                    if not problems(checks := compare(outputs, answer.outputs, self.limit, allowed)):
                        break
        return checks

    @cached_property
    def _rounding(self) -> PerturbedRuns:
        """The runs of the reference: first without noise, then with noise as large as the precision's rounding."""
        if self.precision is Precision.BF16 or DType.BF16 in self.references.example.dtypes:
            error = _BF16_ERROR
        else:
            error = _FP16_ERROR if self._has_fp16 or self.precision is Precision.TF32 else _FLOAT32_ERROR
        noise = RoundingNoise(self.references.canonical_copy())
        return PerturbedRuns(noise.runs(self.references.example.inputs, error, self._underflow))

    @cached_property
    def _has_fp16(self) -> bool:
        return self.precision is Precision.FP16 or DType.F16 in self.references.example.dtypes

    @property
    def _underflow(self) -> float:
        return _FP16_UNDERFLOW if self._has_fp16 else _FLOAT32_UNDERFLOW


def reach(plain: Mapping[str, Array], runs: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Returns, for each float element, `AS_FAR` times the farthest that a perturbed run has moved it."""
    farthest = {name: np.zeros(x.shape) for name, x in plain.items() if is_float(x)}
    for perturbed in runs:
        for name in (name for name in farthest if name in perturbed and perturbed[name].shape == plain[name].shape):
            with np.errstate(invalid="ignore", over="ignore"):
                moved = np.abs(perturbed[name].astype(np.float64) - plain[name].astype(np.float64))
            farthest[name] = np.maximum(farthest[name], np.where(np.isfinite(moved), moved, 0))
    return {name: AS_FAR * x for name, x in farthest.items()}
