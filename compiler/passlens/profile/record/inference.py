"""What one inference runs: its launches and its segments."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Count


@dataclass
class Launch:
    """One kernel launch of one inference."""

    name: str
    problem: str | None
    onnx_nodes: list[str] = field(default_factory=list)
    time_us: Amount | None = None
    provider: str | None = None  # the execution provider that ran a node of ONNX Runtime
    anchors: list[str] = field(default_factory=list)  # those of its nodes that do the work, where the compiler says


class Engine(StrEnum):
    PASSLENS = "passlens"
    ONNX_RUNTIME = "onnxruntime"


@dataclass
class Segment:
    """A part of a model that one engine runs in one go."""

    engine: Engine
    nodes: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by node. Other nodes on the host are light work after these
    guards: list[str] = field(default_factory=list)  # the tensors whose values it is compiled for
    shapes_from_data: bool = False  # of its inputs
    time_us: Amount | None = None
    transfer_us: Amount | None = None  # of copying a compiled segment's inputs to the device, and its results back
    transfer_bytes: Count | None = None

    @property
    def title(self) -> str:
        """For messages."""
        first, others = next(iter(self.reasons or self.nodes), "none"), len(self.nodes) - 1
        return f"the node '{first}'" + (f" with {others:,} more" if others > 0 else "")

    @property
    def depends_on_data(self) -> bool:
        """Whether it is compiled for values or shapes that other inputs of the same shapes may change."""
        return self.engine is Engine.PASSLENS and (self.shapes_from_data or bool(self.guards))

    def within(self, outer: Segment) -> Segment:
        """As a part of a compiled segment that had to be cut further."""
        if self.engine is not Engine.PASSLENS:
            return self
        from_data = self.shapes_from_data or outer.shapes_from_data
        return dataclasses.replace(self, guards=[*outer.guards, *self.guards], shapes_from_data=from_data)
