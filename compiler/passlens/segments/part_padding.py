"""Pads a compiled segment for the shapes that a forecast gives its inputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlens.frontend.dims import GivenSizes
from passlens.frontend.ranges.capacities import PaddedModel, Region, capacities_of, divided
from passlens.frontend.ranges.plan import pad_regions, whole_region
from passlens.ir import symbolic
from passlens.ir.types import Shape
from passlens.profile.record import Segment
from passlens.runtime.ranges import Ranges
from passlens.segments.forecast import DataSize, Forecast
from passlens.segments.part import Part

# A bound that the model shows may be far above any real size, as for NonZero of a sparse image.
_MOST_UNASKED_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class PartPadding:
    """The padded graphs of a part, largest first. There are none if its shapes are fixed, or it cannot be padded."""

    padded: list[PaddedModel] = field(default_factory=list)
    ranges: Ranges | None = None
    data_bound: int | None = None  # the user's, if it is what limits a size
    needs_bound: str | None = None  # describes a node whose size has no usable bound
    reason: str | None = None  # why some or all sizes have no padded graph, as a sentence
    follows_ranges: bool = False  # its shapes may follow a dimension that the user gave a range
    follows_data: bool = False

    def describe(self, record: Segment) -> None:
        """Writes the outcome into the part's record."""
        record.shapes_from_data = self.follows_data
        record.padded, record.data_bound, record.needs_bound = bool(self.padded), self.data_bound, self.needs_bound
        record.unpadded = None if self.padded else self.reason


@dataclass(frozen=True)
class _PartSizes(GivenSizes):
    """The sizes of a part, whose inputs have forecast shapes in place of declared ones."""

    forecast: Mapping[str, Shape]

    def shapes_for(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        return {
            name: tuple(symbolic.maximum(symbolic.substituted(size, sizes), 0) for size in shape)
            for name, shape in self.forecast.items()
        }


def pad_part(part: Part, forecast: Forecast) -> PartPadding:
    """Pads a part for every size that the ranges and the data can give its inputs, or says why it cannot."""
    has_ranges = bool(forecast.sizes.ranges)
    reason: str | None
    inputs = [name for name in part.inputs if name not in part.record.guards]
    if lost := [name for name in inputs if name not in forecast.shapes]:
        source = forecast.unknown.get(lost[0], f"'{lost[0]}'")
        reason = f"The shapes that follow from {source} are not known before the model runs."
        return PartPadding(reason=reason, follows_ranges=has_ranges, follows_data=part.record.shapes_from_data)
    shapes = {name: forecast.shapes[name] for name in inputs}
    symbols = symbolic.symbols_of(*(size for shape in shapes.values() for size in shape))
    from_data = {x.name: forecast.from_data[x.name] for x in symbols if x.name in forecast.from_data}
    result = PartPadding(follows_ranges=len(from_data) < len(symbols), follows_data=bool(from_data))
    if not symbols:
        return result
    if part.record.guards:
        reason = f"The segment of {part.record.title} is compiled for the value of '{part.record.guards[0]}'."
        return dataclasses.replace(result, reason=reason)
    if unbounded := _unbounded(part, forecast, from_data):
        return dataclasses.replace(result, needs_bound=unbounded.node)
    for least in (0, 1) if from_data else (0,):  # some operators are valid only on a tensor that is not empty
        ranges = {x.name: range(least if x.name in from_data else x.values[0], x.values[-1] + 1) for x in symbols}
        sizes = _PartSizes((), {}, {}, ranges, {}, shapes)
        padded, reason = pad_regions(part.model, sizes, _Capacities(whole_region(sizes), from_data))
        if padded:
            bound = next((size.stated for size in from_data.values() if size.stated), None)
            result = dataclasses.replace(result, padded=padded, ranges=_ranges(shapes, reason), data_bound=bound)
            break
    return dataclasses.replace(result, reason=reason)


def _unbounded(part: Part, forecast: Forecast, from_data: Mapping[str, DataSize]) -> DataSize | None:
    """Returns a size that needs a bound from the user: the model shows none, or one that takes too much memory."""
    if missing := [size for size in from_data.values() if size.bound is None]:
        return missing[0]
    unasked = {name: size for name, size in from_data.items() if size.stated is None}
    for name in (*part.inputs, *(name for node in part.model.proto.graph.node for name in node.output)):
        shape = forecast.shapes.get(name, ())
        if math.prod(map(symbolic.largest, shape)) > _MOST_UNASKED_ELEMENTS:
            for symbol in symbolic.symbols_of(*shape):
                if symbol.name in unasked:
                    return unasked[symbol.name]
    return None


class _Capacities:
    """Divides a part's sizes among capacities.

    A size from the data gets several capacities, as a range does, if it is the only one. The sizes of many experts, or
    one whose bound follows a range, have the bound as their capacity.
    """

    def __init__(self, whole: Region, from_data: Mapping[str, DataSize]) -> None:
        self._following = {
            name: size.shown
            for name, size in from_data.items()
            if len(from_data) > 1 or any(symbol.name in whole for symbol in symbolic.symbols_of(size.shown))
        }
        self._capacities = capacities_of({name: x for name, x in whole.items() if name not in self._following})

    def __call__(self, region: Region) -> Iterator[Region]:
        for piece in divided({name: region[name] for name in self._capacities}, self._capacities):
            own = {name: _within(region[name], shown, piece) for name, shown in self._following.items()}
            if all(sizes.size for sizes in own.values()):
                yield {**piece, **own}


def _within(sizes: Any, shown: Any, piece: Region) -> Any:
    """Returns those of a symbol's sizes that its bound allows in this part of the ranges."""
    if shown is None:
        return sizes
    pieces = {x.name: symbolic.Symbol(x.name, piece.get(x.name, x.values)).size() for x in symbolic.symbols_of(shown)}
    return sizes[: np.searchsorted(sizes, symbolic.largest(symbolic.substituted(shown, pieces)), "right")]


def _ranges(shapes: Mapping[str, Shape], unpadded: str | None) -> Ranges:
    """Describes the shapes to the runtime. An axis is named after its symbol, or else after its place."""
    limits: dict[str, tuple[int, int]] = {}

    def axis(size: Any, place: str) -> int | str:
        if not symbolic.varies(size):
            return int(size)
        label = repr(size) if repr(size) in (symbol.name for symbol in size.symbols) else place
        limits[label] = max(size.least, 0), size.largest
        return label

    inputs = {
        name: tuple(axis(size, f"axis {at} of '{name}'") for at, size in enumerate(shape))
        for name, shape in shapes.items()
    }
    return Ranges(inputs, limits, {}, unpadded)
