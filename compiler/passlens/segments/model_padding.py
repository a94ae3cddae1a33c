"""Pads the compiled parts of one model, and keeps track of the sizes in its ranges that they all take."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from passlens.frontend.describe import tensor_info
from passlens.frontend.dims import GivenSizes
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.capacities import Region, capacities_of, divided
from passlens.frontend.ranges.plan import range_record, ranges_of, whole_region
from passlens.ir.types import Shape
from passlens.profile.record import RangeInfo
from passlens.runtime.ranges import Ranges
from passlens.segments.forecast import Forecast, forecast_shapes
from passlens.segments.part import Part
from passlens.segments.part_padding import PartPadding, pad_part


class ModelPadding:
    """Pads each part whose shapes vary. A model with fixed shapes throughout is never forecast."""

    def __init__(self, model: ModelFile, sizes: GivenSizes, data_bound: int | None) -> None:
        self._forecast_once = functools.cache(lambda: forecast_shapes(model, sizes, data_bound))
        self.sizes = self._forecast.sizes if sizes.ranges else sizes  # with the ties that the model needs
        self.shapes = self.sizes.shapes()
        self._taken = dict(whole_region(self.sizes))
        self._is_padded = True
        self._reason: str | None = None  # why some or all sizes in the ranges are not padded

    @classmethod
    def at(cls, model: ModelFile, shapes: Mapping[str, Shape], data_bound: int | None) -> ModelPadding:
        """Returns the padding of a model whose inputs have these fixed shapes."""
        return cls(model, GivenSizes([tensor_info(value) for value in model.inputs], shapes, {}, {}, {}), data_bound)

    @property
    def _forecast(self) -> Forecast:
        return self._forecast_once()

    @property
    def varying_inputs(self) -> list[str]:
        axes = self.sizes.axes() if self.sizes.ranges else {}
        return [name for name, own in axes.items() if any(isinstance(axis, str) for axis in own)]

    def pad(self, part: Part) -> PartPadding:
        """Pads a compiled part if its shapes vary, and writes the outcome into its record."""
        if not (self.sizes.ranges or part.record.shapes_from_data):
            return PartPadding()
        padding = pad_part(part, self._forecast)
        padding.describe(part.record)
        if padding.follows_ranges and not padding.padded and padding.reason:
            self.give_up(padding.reason)
        for name, sizes in self._taken.items():
            if own := [x.capacity.dimensions[name] for x in padding.padded if name in x.capacity.dimensions]:
                self._taken[name] = np.intersect1d(sizes, np.concatenate(own))
                if len(self._taken[name]) < len(sizes):
                    self._reason = self._reason or padding.reason
        return padding

    def give_up(self, reason: str) -> None:
        """Records that a part must be compiled for each size in the ranges."""
        if self._is_padded:
            self._is_padded, self._reason = False, reason

    def ranges(self) -> Ranges | None:
        return ranges_of(self.sizes, self._reason) if self.sizes.ranges else None

    def regions(self) -> list[Region]:
        """Returns the sizes of each capacity of the ranges, largest first. There are none unless all is padded."""
        if not (self.sizes.ranges and self._is_padded):
            return []
        return list(divided(self._taken, capacities_of(whole_region(self.sizes))))[::-1]

    def record(self) -> RangeInfo | None:
        if (ranges := self.ranges()) is None:
            return None
        return range_record(self.sizes, ranges, self.shapes, self.regions())
