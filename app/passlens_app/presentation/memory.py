"""Builds the chart of the tensors that are live when an inference needs the most memory."""

from __future__ import annotations

from passlens.profile.analysis.layers import LayerTree, layer_tree
from passlens.profile.analysis.memory import HeldTensor, memory_peak
from passlens.profile.record import Run
from passlens.profile.record.memory import TensorRole
from passlens.profile.text import units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Swatch, lines_of
from passlens_app.presentation.selection import Selection

_TITLE = "Memory at the peak"
_UNITS = ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("bytes", 1)
_IN_USE = Swatch("written or last read here", colours.BLUE)
_WAITING = Swatch("kept for a later layer", colours.ORANGE)
_ROLES = {
    TensorRole.INPUT: Swatch("input", colours.GREY),
    TensorRole.OUTPUT: Swatch("output", colours.GREEN),
    TensorRole.WORKSPACE: Swatch("workspace", colours.SKY),
}


def peak_memory(run: Run) -> Bars:
    """Returns a bar for each tensor that is live at the peak, named for the layer that writes it."""
    if (peak := memory_peak(run)) is None:
        return Bars(_TITLE, notice="This run has no record of its tensors' lifetimes.")
    tree, total = layer_tree(run), peak.bytes or 1
    unit, scale = next((each for each in _UNITS if peak.tensors[0].tensor.bytes >= each[1]), _UNITS[-1])
    where = f" in {tree.short_name(peak.layer)}" if peak.layer else ""
    caption = f"The tensors that are live during launch {peak.launch + 1:,} of {len(run.launches):,}{where}, "
    caption += "by the layer that writes them."
    if run.segments:
        caption += " Each segment has tensors of its own, and this is the one that needs the most."
    if run.arena_bytes:
        caption += f" With alignment and gaps, the program's workspace is {units.size(run.arena_bytes)}."
    if run.weight_bytes:
        caption += f" The weights take another {units.size(run.weight_bytes)}."
    bars = [_bar(tree, each, scale, total) for each in peak.tensors]
    return Bars(f"{_TITLE}: {units.size(peak.bytes)}{where}", f"size ({unit})", bars, caption=caption)


def _bar(tree: LayerTree, held: HeldTensor, scale: int, total: int) -> Bar:
    tensor = held.tensor
    writer, reader = (tree.short_name(layer) if layer else None for layer in (held.writer, held.last_reader))
    caption = f"{units.size(tensor.bytes)} · {units.percent(tensor.bytes / total)}"
    swatch = _ROLES.get(tensor.role) or (_IN_USE if 0 in (tensor.writer, tensor.last_reader) else _WAITING)
    tip = lines_of(
        " ".join(filter(None, [tensor.role, tensor.name, tensor.type])),
        caption,
        writer and f"written by {writer}",
        f"last read by {reader}" if reader else "kept to the end",
    )
    key = Selection(layer=held.writer.path) if held.writer else None
    return Bar(key, writer or tensor.name or tensor.role, tensor.bytes / scale, swatch, caption, tip=tip)
