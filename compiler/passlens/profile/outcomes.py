"""The ways in which a tuning candidate can end. It is separate from `record`, so that builders need not import that."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    """How a candidate ended."""

    MEASURED = "measured"
    UNMEASURED = "unmeasured"
    CACHED = "cached"
    PRUNED = "pruned"
    COMPILE_ERROR = "compile_error"
    RESOURCE_LIMIT = "resource_limit"
    TIMEOUT = "timeout"
    LAUNCH_ERROR = "launch_error"
    WRONG_RESULT = "wrong_result"
    OVER_BUDGET = "over_budget"
    UNPROMISING = "unpromising"

    @property
    def skipped(self) -> bool:
        """Whether the candidate was ruled out, and so cannot win."""
        return self not in _KEPT

    @property
    def left_out(self) -> bool:
        """Whether a search ended before the candidate's turn. Nothing is known against it, and runs differ in these."""
        return self in (Outcome.OVER_BUDGET, Outcome.UNPROMISING)


_KEPT = (Outcome.MEASURED, Outcome.UNMEASURED, Outcome.CACHED)


class SkipKind(StrEnum):
    """The category of a skip reason: a short label without numbers, by which skips are grouped."""

    SHARED_MEMORY = "too much shared memory"
    TENSOR_MEMORY = "too much tensor memory"
    REGISTERS = "too many registers"
    TOO_MUCH_CODE = "too much code"
    CANNOT_LAUNCH = "cannot be launched"
    TILE_TOO_LARGE = "tile larger than the problem"
    POOR_FIT = "tile fits the problem poorly"
    LITTLE_PARALLELISM = "too little parallelism"
    SPLIT_DOES_NOT_PAY = "split would not pay"
    DOES_NOT_APPLY = "feature does not apply"
    DUPLICATE = "same kernel as another"
    NOT_DETERMINISTIC = "not deterministic"
    MANY_MATMULS = "too many products to tune"  # only in profiles of 0.2.0
    # These are the defaults for the outcomes of the same names.
    PRUNED = "pruned"
    COMPILE_ERROR = "compile error"
    RESOURCE_LIMIT = "over a resource limit"
    TIMEOUT = "timed out"
    LAUNCH_ERROR = "launch error"
    WRONG_RESULT = "wrong result"
    OVER_BUDGET = "over the tuning budget"
    UNPROMISING = "too little to gain"


class SkipReason(NamedTuple):
    """The reason why a config is skipped."""

    kind: SkipKind
    reason: str  # a phrase that includes the figures
