"""One part of a model, as the planner cut it. Each part becomes a segment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from passlens.frontend import parts
from passlens.frontend.exporter_notes import remove_exporter_notes
from passlens.frontend.model_file import ModelFile
from passlens.frontend.running_statistics import copy_running_statistics
from passlens.ir.types import Shape
from passlens.profile.record import Segment
from passlens.runtime.segments import HostSegment, Values


@dataclass(frozen=True, eq=False)
class Part:
    """A planned segment: its nodes as an ONNX model of their own, and its record for the profile."""

    model: ModelFile
    record: Segment
    is_last: bool

    @property
    def inputs(self) -> list[str]:
        return [value.name for value in self.model.inputs]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.proto.graph.output]

    def on_the_host(self, threads: int | None = None) -> HostSegment:
        """Returns this part as a segment that ONNX Runtime runs."""
        proto, names = self.model.self_contained(), set()
        for node in proto.graph.node:  # ONNX Runtime refuses two nodes of one name
            node.name = "" if node.name in names else node.name
            names.add(node.name)
        copy_running_statistics(proto)
        remove_exporter_notes(proto)  # a saved program holds these bytes
        return HostSegment(self.record, self.inputs, proto.SerializeToString(), threads)

    def specialisation(self, inputs: Values) -> tuple[ModelFile, Values]:
        """Returns the model with its guards replaced by these values, and the remaining inputs."""
        guarded = {name: inputs[name] for name in self.record.guards}
        return parts.with_constants(self.model, guarded), {x: y for x, y in inputs.items() if x not in guarded}


def shapes_of(values: Mapping[str, object]) -> dict[str, Shape]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"
