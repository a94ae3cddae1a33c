"""Writes tile loads and stores that use TMA. It reads zeros beyond a view's edges, and writes nothing there."""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter, converted, type_name
from passlens.ir.index import Index, Var
from passlens.kernels.description import Store
from passlens.kernels.tma_views import StridedArray, view_of
from passlens.runtime.binary import TensorMap

_MAX_SIDE = 256  # the longest side of a TMA box


def load(out: TritonEmitter, name: str, view: StridedArray | None, tile: tuple[Var, Var]) -> str | None:
    """Returns a TMA load of the current tile, in the buffer's own type, or None if the tile must use pointers."""
    if view is None or not _fits(out, tile):
        return None
    tiles, position, box = describe(out, name, view, tile)
    text = f"{tiles}.load({position})"
    if len(box) > 2:
        text += f".reshape{box[-2:]}"
    return text if view.axes[-1] == tile[1] else f"{text}.T"


def give_loads(out: TritonEmitter, views: dict[int, StridedArray], tile: tuple[Var, Var]) -> None:
    """Loads the current tile of each view with TMA, and supplies it as the value of that number."""
    for number, view in views.items():
        buffer = out.kernel.buffers[view.buffer]
        if text := load(out, buffer.name, view, tile):
            name = out.fresh(buffer.name)
            out.line(f"{name} = {converted(text, buffer.dtype, buffer.dtype.stored.compute)}")
            out.give(number, name, *(out.tile_ranges[variable].name for variable in tile))


def store(out: TritonEmitter, store: Store, batch: Var, tile: tuple[Var, Var]) -> None:
    """Stores the current tile with TMA, or through pointers if TMA cannot do it."""
    view = view_of(out.kernel, store, batch, tile)
    if view is None or view.axes[-1] != tile[1] or not _fits(out, tile):
        out.store_all([store])
        return
    buffer = out.kernel.buffers[store.buffer]
    tiles, position, box = describe(out, buffer.name, view, tile)
    value = f"{out.spread(out.value(store.value), (box[-2], box[-1]))}.to({type_name(buffer.dtype)})"
    if len(box) > 2:
        value += f".reshape{box}"
    out.line(f"{tiles}.store({position}, {value})")


def _fits(out: TritonEmitter, tile: tuple[Var, Var]) -> bool:
    return all(out.tile_ranges[variable].size <= _MAX_SIDE for variable in tile)


def describe(
    out: TritonEmitter, name: str, view: StridedArray, tile: tuple[Var, Var]
) -> tuple[str, str, tuple[int, ...]]:
    """Adds a tensor map for the view. Returns its argument's name, the current tile's coordinates, and the box."""
    tile_ranges = [out.tile_ranges[variable] for variable in (tile if view.axes[-1] == tile[1] else tile[::-1])]
    starts = [
        *(out.bound(Index.of(axis)) for axis in view.axes[:-2]),
        *(tile_range.start for tile_range in tile_ranges),
    ]
    box = (*[1] * (len(view.axes) - 2), *(tile_range.size for tile_range in tile_ranges))
    tensor_map = TensorMap(view.buffer, view.offset, tuple(axis.extent for axis in view.axes), view.strides, box)
    return out.map_argument(name, tensor_map), f"[{', '.join(out.index(start).text for start in starts)}]", box
