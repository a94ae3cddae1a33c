"""The results of verification."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Count, Ratio


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"
    INCONCLUSIVE = "inconclusive"


@dataclass
class OutputCheck:
    """The comparison of one output with the reference. An error that is not finite is None."""

    name: str
    passed: bool
    relative_l2: Ratio | None
    worst_element: Ratio | None
    limit: Ratio
    problem: str | None = None


@dataclass
class Divergence:
    """The first kernel whose result differs from the reference."""

    kernel: str
    problem: str | None
    onnx_nodes: list[str]
    message: str


@dataclass
class Verification:
    """The verdict on a run's results, with its evidence."""

    status: Verdict = Verdict.NOT_RUN
    reference: str | None = None
    message: str | None = None
    outputs: list[OutputCheck] = field(default_factory=list)
    divergence: Divergence | None = None
    empty: bool = False  # the check was tried, and compared nothing
    of_parts: bool = False  # the errors cover only kernels or segments, as in some profiles of formats 1 and 2
    steps: Count | None = None  # with a KV cache: the steps that were followed; each output's error is its largest

    @property
    def error(self) -> float | None:
        """The whole model's error: the relative L2 error of the worst output that `run` returned, if it is known."""
        if self.of_parts or any(check.relative_l2 is None and not check.passed for check in self.outputs):
            return None
        return max((check.relative_l2 for check in self.outputs if check.relative_l2 is not None), default=None)
