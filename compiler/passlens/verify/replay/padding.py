"""Says where the model's tensors lie within those of a padded program, so that a replay can compare the two."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from passlens.ir.types import Array, Shape
from passlens.runtime.ranged_program import Binding


class Placement(Struct, frozen=True):
    """The part of a padded tensor that holds a tensor of the model: the start of each axis of `capacities`."""

    capacities: Shape
    lengths: Shape

    @property
    def size(self) -> int:
        return math.prod(self.capacities)

    def read(self, padded: Array) -> Array:
        return padded.reshape(self.capacities)[tuple(map(slice, self.lengths))]

    def written(self, padded: Array, value: Array) -> Array:
        """Returns a copy of the padded tensor that holds this value."""
        result = np.array(padded, order="C")
        result.reshape(self.capacities)[tuple(map(slice, self.lengths))] = value.reshape(self.lengths)
        return result


class Padding(Struct, frozen=True):
    """A program's padding at one size. It is empty for a program that has none."""

    lengths: Mapping[str, Array] = {}  # the input of lengths
    inner: Mapping[str, Placement] = {}  # by ONNX name, for the tensors whose size varies
    outputs: Mapping[str, tuple[Placement, Shape]] = {}

    @classmethod
    def of(cls, binding: Binding) -> Padding:
        inner = {
            name: Placement(tuple(capacity for capacity, _ in digits), tuple(x.at(binding.point) for _, x in digits))
            for name, digits in binding.capacity.layouts.items()
        }
        outputs = {
            name: (Placement((binding.program.outputs[name].size,), (tensor.size,)), tensor.shape)
            for name, tensor in binding.outputs.items()
        }
        return cls(binding.lengths, inner, outputs)

    def output(self, name: str, padded: Array) -> Array:
        """Returns an output as `run` does."""
        if name not in self.outputs:
            return padded
        placement, shape = self.outputs[name]
        return placement.read(padded).reshape(shape)
