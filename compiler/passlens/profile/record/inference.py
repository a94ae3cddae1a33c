"""The kernel launches and segments that make up one inference."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.counters import Counters
from passlens.profile.record.figures import Amount, Count
from passlens.profile.record.memory import LiveTensor

TIMESTAMPS = "device timestamps"  # the entry of `Run.unknown` that says why a run on NVIDIA has none


@dataclass
class Launch:
    """One kernel launch of one inference."""

    name: str
    problem: str | None
    onnx_nodes: list[str] = field(default_factory=list)
    time_us: Amount | None = None
    provider: str | None = None  # the execution provider that ran a node of ONNX Runtime
    anchors: list[str] = field(default_factory=list)  # the nodes that do the main work, if the compiler says
    # On the device's own clock, from the start of one traced replay. Tracing slows it, so `time_us` is the figure.
    start_us: Amount | None = None
    end_us: Amount | None = None
    counters: Counters | None = None
    live: list[LiveTensor] | None = None  # only for the launch at which a segment needs the most memory


class Engine(StrEnum):
    """What runs a segment: Passlens's kernels, or ONNX Runtime on the host."""

    PASSLENS = "passlens"
    ONNX_RUNTIME = "onnxruntime"


@dataclass
class Segment:
    """A part of a model that one engine runs in one call."""

    engine: Engine
    nodes: list[str] = field(default_factory=list)
    # Why each node is on the host. Host nodes without a reason are cheap ones that follow those with one.
    reasons: dict[str, str] = field(default_factory=dict)
    guards: list[str] = field(default_factory=list)  # the tensors whose values it is compiled for
    shapes_from_data: bool = False  # its input shapes depend on the data
    time_us: Amount | None = None
    transfer_us: Amount | None = None  # for copying a compiled segment's inputs to the device, and its results back
    transfer_bytes: Count | None = None
    padded: bool = False  # it is compiled once, for all the shapes that its inputs can have within any bound
    data_bound: Count | None = None  # the user's bound on sizes from the data, if it limits those shapes
    needs_bound: str | None = None  # if only a bound keeps it from being padded, the node whose size needs one
    unpadded: str | None = None  # any other reason why it is not padded although its shapes vary, as a sentence

    @property
    def title(self) -> str:
        """The segment's name in messages."""
        first, others = next(iter(self.reasons or self.nodes), "none"), len(self.nodes) - 1
        return f"the node '{first}'" + (f" with {others:,} more" if others > 0 else "")

    @property
    def depends_on_data(self) -> bool:
        """Whether it is compiled for values or shapes that can differ between model inputs of one shape."""
        return self.engine is Engine.PASSLENS and ((self.shapes_from_data and not self.padded) or bool(self.guards))

    def within(self, outer: Segment) -> Segment:
        """Returns this segment as part of `outer`, a compiled segment that was split further, with its guards."""
        if self.engine is not Engine.PASSLENS:
            return self
        guarded = dataclasses.replace(self, guards=[*outer.guards, *self.guards])
        return dataclasses.replace(guarded, shapes_from_data=True, padded=False) if outer.shapes_from_data else guarded
