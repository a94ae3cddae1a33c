"""Reads and writes the model's tensors within a kernel's result, as real numbers.

A result may be padded or quantised, and that of merged matmuls holds several tensors side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.ir import ops
from passlens.ir.codes import largest
from passlens.ir.graph import Node
from passlens.ir.types import Array, DType
from passlens.verify.example import Example
from passlens.verify.replay.counterparts import Counterparts, as_stored
from passlens.verify.replay.padding import Placement


@dataclass(frozen=True)
class Quantisation:
    """The scale and the zero point of a quantised tensor, and the names of the float tensors that it stands for."""

    dtype: DType
    scale: float
    zero: float
    float_names: tuple[str, ...]

    def real(self, codes: Array, stored: DType) -> Array:
        zero, one = (as_stored(np.array([self.zero + x]).astype(self.dtype.numpy), self.dtype, stored) for x in (0, -1))
        step = abs(float(one[0])) if stored.is_float else 1.0  # a float8 may be stored at half its value
        return np.asarray((codes.astype(np.float32) - float(zero[0])) * (self.scale / step))

    def codes(self, real: Array, stored: DType) -> Array:
        steps = real / np.float32(self.scale)
        steps = steps if self.dtype.is_float else np.rint(steps) + self.zero
        return as_stored(np.clip(steps, *_limits(self.dtype)).astype(self.dtype.numpy), self.dtype, stored)

    @property
    def range(self) -> float:
        return self.scale * max(abs(limit - self.zero) for limit in _limits(self.dtype))


@dataclass(frozen=True)
class Comparable:
    """A tensor of the model, and where it would lie in a kernel's result."""

    result: Node
    name: str
    placement: Placement | None
    quantisation: Quantisation | None = None
    columns: tuple[int, int] | None = None  # its part of the last axis, if the result holds several tensors

    @property
    def range(self) -> float:
        """The largest magnitude that the result can hold."""
        return self.quantisation.range if self.quantisation else largest(self.result.dtype)

    def read(self, whole: Array) -> Array:
        """Returns the tensor's values, flattened."""
        part = self._columns(whole)
        part = (self.placement.read(part) if self.placement else part).reshape(-1)
        return self.quantisation.real(part, self.result.dtype) if self.quantisation else part

    def written(self, whole: Array, real: Array) -> Array:
        """Returns a copy of the result that holds these values."""
        stored = self.result.dtype
        value = self.quantisation.codes(real, stored) if self.quantisation else real.astype(stored.numpy)
        part = self._columns(changed := np.array(whole, order="C"))
        part[...] = (self.placement.written(part, value) if self.placement else value).reshape(part.shape)
        return changed

    def _columns(self, whole: Array) -> Array:
        return whole[..., slice(*self.columns)] if self.columns else whole


def _limits(dtype: DType) -> tuple[float, float]:
    return (-largest(dtype), largest(dtype)) if dtype.is_float else dtype.limits


def quantisations(example: Example) -> dict[str, Quantisation]:
    """Returns the quantisation of each tensor that Q/DQ nodes give one constant scale."""
    values, found = example.values, dict[str, Quantisation]()
    for node in example.model.proto.graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear") or node.output[0] not in values:
            continue
        real, name = (node.input[0], node.output[0])[:: 1 if node.op_type == "QuantizeLinear" else -1]
        constants = [ops.value_of(values[operand]) for operand in node.input[1:] if operand]
        numbers = [float(x.item()) for x in constants if x is not None and x.size == 1]
        if len(numbers) == len(constants) and numbers[0] > 0:
            names = (*found[name].float_names, real) if name in found else (real,)
            found[name] = Quantisation(values[name].dtype, numbers[0], (*numbers, 0.0)[1], names)
    return found


def candidates(
    result: Node, counterparts: Counterparts, example: Example, quantised: Mapping[str, Quantisation]
) -> Iterator[Sequence[Comparable]]:
    """Yields the readings of a result, the likeliest first. Each is one tensor, or several side by side."""
    is_real = result.dtype.is_float and result.dtype.size > 1
    for name in counterparts.names[result]:
        own = example.values[name].dtype
        if is_real and own.is_float and own.size > 1:
            yield [Comparable(result, name, counterparts.placement(result, name))]
        elif name in quantised and (own.size, own.is_float) == (result.dtype.size, result.dtype.is_float):
            yield [Comparable(result, name, counterparts.placement(result, name), quantised[name])]
    if is_real and result.rank > 1 and not counterparts.names[result]:
        yield from _side_by_side(result, counterparts, example)


def _side_by_side(result: Node, counterparts: Counterparts, example: Example) -> Iterator[Sequence[Comparable]]:
    """Yields the reading of a result as the concatenated results of merged matmuls, if their sizes add up to it."""
    names, rows = counterparts.computed[result.inputs[0]], result.type.size // max(result.shape[-1], 1)
    own = [node for node in example.model.proto.graph.node if not set(names).isdisjoint(node.output)]
    read = {name for node in own for name in node.input}
    last = [name for name in names if name not in read and example.values[name].dtype.is_float]
    placements = [counterparts.placement(result, name) for name in last]
    sizes = [(placement or example.values[name].type).size for name, placement in zip(last, placements, strict=True)]
    if len(last) > 1 and rows and sum(sizes) == result.type.size and not any(size % rows for size in sizes):
        edges = itertools.pairwise([0, *itertools.accumulate(size // rows for size in sizes)])
        yield [
            Comparable(result, name, placement, columns=columns)
            for name, placement, columns in zip(last, placements, edges, strict=True)
        ]
