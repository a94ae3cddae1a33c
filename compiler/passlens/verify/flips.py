"""Measures how far the reference moves when near ties and quantisation round the other way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from passlens.ir.types import Array
from passlens.profile.record import OutputCheck
from passlens.segments.part import is_numeric
from passlens.verify.compare import (
    WORST_ELEMENT_FACTOR,
    Outputs,
    arrays_of,
    check_output,
    compare,
    far_elements,
    is_float,
    problems,
)
from passlens.verify.distance import distance
from passlens.verify.error_limit import AS_FAR, ErrorLimit, PerturbedRuns, reach
from passlens.verify.reference.answers import References
from passlens.verify.reference.perturbation import NearTies
from passlens.verify.reference.session import Answer
from passlens.verify.small_values import mask_of, worst_small_part


class Flips:
    """Compares a program's difference from the reference with the differences that flips cause in the reference."""

    def __init__(self, error_limit: ErrorLimit, outputs: Outputs, answer: Answer) -> None:
        self._error_limit, self._limit, self._reference = error_limit, error_limit.limit, answer.reference
        self._ours, self._theirs = arrays_of(outputs), arrays_of(answer.outputs)
        references = error_limit.references
        self._ties = NearTies(references.canonical_copy())
        self._runs = PerturbedRuns(self._perturbed(references) if self._ties.choices else iter(()))

    def _perturbed(self, references: References) -> Iterator[Outputs]:
        yield from self._ties.runs(references.canonical_copy(), references.example.inputs, self._limit)

    def describe(self, checks: Sequence[OutputCheck]) -> str:
        """Returns the message for a difference that flips explain."""
        first, *others = self._ties.choices
        where = f"'{first}' or {len(others)} more" if others else f"'{first}'"
        return f"{problems(checks)}. Rounding flips near ties at {where}, and such flips move the reference as far"

    def move_at_all(self) -> bool:
        """Returns whether any perturbed run moves an output beyond the limit."""
        return any(problems(compare(perturbed, self._theirs, self._limit)) for perturbed in self._runs)

    def move_as_far(self, in_every_part: bool) -> bool:
        """Returns whether perturbed runs move each differing output about as far as the program does.

        With `in_every_part`, this must also hold for the output's worst element and for each of its small parts.
        """
        unmatched = [check for check in compare(self._ours, self._theirs, self._limit) if not check.passed]
        for count, perturbed in enumerate(self._runs, 1):
            unmatched = [check for check in unmatched if not self._is_matched(check, perturbed, count, in_every_part)]
            if not unmatched:
                return True
        return False

    def flipped_share(self) -> float | None:
        """Returns the largest share of an output's elements that differ, if perturbed runs move those elements as far.

        Returns None if some difference is left unexplained.
        """
        if self._ours.keys() != self._theirs.keys():
            return None
        expected = dict(self._theirs)  # gradually takes the program's elements, where a run has moved them
        for perturbed in self._runs:
            for name, original in self._theirs.items():
                if name in perturbed and is_numeric(original):
                    expected[name] = _excused(self._ours[name], expected[name], original, perturbed[name], self._limit)
            if not problems(self._error_limit.check(self._ours, Answer(self._reference, expected))):
                return max(self._share_that_differs(name) for name in expected)
        return None

    def _share_that_differs(self, name: str) -> float:
        ours, theirs = self._ours[name], self._theirs[name]
        if ours.shape != theirs.shape:
            return 1.0
        return np.count_nonzero(far_elements(ours, theirs, self._limit)) / max(ours.size, 1)

    def _is_matched(self, check: OutputCheck, perturbed: dict[str, Array], count: int, in_every_part: bool) -> bool:
        """Returns whether this perturbed run, the last of `count`, moves one output as far as the program does."""
        if check.relative_l2 is None or check.worst_element is None or check.name not in perturbed:
            return False
        ours, theirs = self._ours[check.name], self._theirs[check.name]
        if not is_float(theirs) and (theirs.dtype.kind == "b" or theirs.itemsize > 2):
            # The distance between two indices means nothing, so a perturbed run must move each one that differs.
            return self._each_is_reached(check.name, count)
        moved = check_output(check.name, perturbed[check.name], theirs, self._limit, small=False)
        if check.relative_l2 > max(AS_FAR * (moved.relative_l2 or 0), self._limit):
            return False
        if not in_every_part and check.relative_l2 > self._limit:
            return True
        if check.worst_element > max(AS_FAR * (moved.worst_element or 0), WORST_ELEMENT_FACTOR * self._limit):
            return False
        if not is_float(theirs):
            return moved.problem is not None
        allowed = reach({check.name: theirs}, self._runs.done[:count])[check.name]
        if (mask := mask_of(theirs)) is not None:
            theirs = np.where(mask, np.nan, theirs.astype(np.float64))
        return worst_small_part(ours, theirs, distance(ours, theirs).typical, self._limit, allowed) is None

    def _each_is_reached(self, name: str, count: int) -> bool:
        ours, theirs = self._ours[name], self._theirs[name]
        expected = theirs
        for perturbed in self._runs.done[:count]:
            expected = _excused(ours, expected, theirs, perturbed.get(name, theirs), self._limit)
        return np.array_equal(ours, expected)


def _excused(ours: Array, expected: Array, original: Array, perturbed: Array, limit: float) -> Array:
    """Returns `expected` with the program's elements wherever the perturbed run moved `original` about as far."""
    if ours.dtype != original.dtype:
        return expected
    if ours.shape == original.shape == perturbed.shape:
        with np.errstate(all="ignore"):
            own, reached = (x.astype(np.float64) - original.astype(np.float64) for x in (ours, perturbed))
            if is_float(original):
                within_reach = np.abs(own) <= AS_FAR * np.abs(reached)
            else:
                within_reach = (own * reached >= 0) & (np.abs(own) <= np.abs(reached))
            return np.where(far_elements(perturbed, original, limit) & within_reach, ours, expected)
    moves_as_many = abs(perturbed.size - original.size) >= abs(ours.size - original.size)
    return ours if ours.shape != original.shape != perturbed.shape and moves_as_many else expected
