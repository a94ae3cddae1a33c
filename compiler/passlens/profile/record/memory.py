"""The tensors that are live when an inference needs the most memory."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from passlens.profile.record.figures import Count


class TensorRole(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    INTERMEDIATE = "intermediate"
    WORKSPACE = "workspace"  # such as split-K's partial sums


@dataclass
class LiveTensor:
    """A buffer in the arena during one launch. Other launches are counted from that one, so segments can be joined."""

    role: TensorRole
    bytes: Count
    type: str | None = None  # such as f16[8,64]; a workspace has none
    name: str | None = None  # of an input or an output
    writer: int | None = None  # the launch that writes it; negative if earlier
    last_reader: int | None = None  # None if it is kept to the end
