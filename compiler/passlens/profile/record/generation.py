"""What a run with a KV cache generated, and what it measured of the prompt and of the steps.

The run's own latency, launches and problems' uses are those of one step, halfway through the new tokens.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from passlens.profile.record.figures import Count, Timing
from passlens.profile.record.inference import Launch


@dataclass
class StepTime:
    """The time of the step that follows `position` tokens."""

    position: Count
    latency: Timing


@dataclass
class ProblemWork:
    """How often the prompt uses a problem, and the work of each use."""

    uses: Count
    flops: Count | None = None
    bytes: Count | None = None


@dataclass
class Generation:
    """One prompt, and the steps that follow it. The counts of tokens are those of each text in the batch."""

    capacity: Count
    batch: Count
    prompt_tokens: Count
    new_tokens: Count
    cache_bytes: Count = 0  # the KV cache of one sequence, at its capacity
    prompt_launches: list[Launch] = field(default_factory=list)
    prompt_work: dict[str, ProblemWork] = field(default_factory=dict)  # by problem id
    prompt_latency: Timing | None = None
    steps: list[StepTime] = field(default_factory=list)  # by rising position
    prompt_with_copies: Timing | None = None  # from and to host arrays, on the host's clock

    @property
    def tokens(self) -> dict[str, int]:
        """The three counts of tokens that define the work, by the names that users see."""
        return {"KV cache": self.capacity, "prompt": self.prompt_tokens, "new tokens": self.new_tokens}

    @property
    def position(self) -> int:
        """The number of tokens before the step that the run's own figures are of."""
        return self.prompt_tokens + self.new_tokens // 2

    @property
    def first_token_us(self) -> float | None:
        return self.prompt_latency.median if self.prompt_latency else None
