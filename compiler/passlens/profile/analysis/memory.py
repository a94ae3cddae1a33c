"""Attributes the tensors that are live at a run's peak of memory to the layers that write and read them."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.profile.analysis.layers import Layer, layer_tree
from passlens.profile.record import Run
from passlens.profile.record.memory import LiveTensor


@dataclass(frozen=True)
class HeldTensor:
    """A live tensor with its layers. An input has no writer, and an input or an output has no last reader."""

    tensor: LiveTensor
    writer: Layer | None
    last_reader: Layer | None


@dataclass(frozen=True)
class MemoryPeak:
    launch: int  # its index in the run's launches
    layer: Layer | None
    tensors: list[HeldTensor]

    @property
    def bytes(self) -> int:
        return sum(each.tensor.bytes for each in self.tensors)


def memory_peak(run: Run) -> MemoryPeak | None:
    """Returns the peak, or None if the run has no record of it. Of several segments' peaks, it is the highest."""
    sizes = {number: sum(x.bytes for x in launch.live) for number, launch in enumerate(run.launches) if launch.live}
    if not sizes:
        return None
    peak, tree = max(sizes, key=sizes.__getitem__), layer_tree(run)
    uses = {number: use for use in tree.uses for number in use.launches}

    def layer_at(distance: int | None) -> Layer | None:
        use = None if distance is None else uses.get(peak + distance)
        return tree.owners(use)[0] if use else None

    tensors = [HeldTensor(x, layer_at(x.writer), layer_at(x.last_reader)) for x in run.launches[peak].live or ()]
    return MemoryPeak(peak, layer_at(0), tensors)
