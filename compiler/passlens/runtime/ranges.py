"""The sizes that a program compiled for ranges takes, as plain data, and how a request's lengths follow from them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from passlens.errors import InputError, UnsupportedError
from passlens.ir.types import Array, Shape

Shapes = Mapping[str, Shape]
Point = Sequence[int]  # for each of a capacity's dimensions, the number of a size in its list


class Factor(Struct, frozen=True, eq=False):
    """A table with an axis for each of some dimensions, which are given by their numbers."""

    dimensions: tuple[int, ...]
    values: Array


class Formula(Struct, frozen=True):
    """A size as a function of the dimensions: a coefficient times some factors."""

    coefficient: int
    factors: tuple[Factor, ...] = ()

    def at(self, point: Point) -> int:
        size = self.coefficient
        for factor in self.factors:
            size *= int(factor.values[tuple(point[number] for number in factor.dimensions)])
        return size


class Capacity(Struct, frozen=True, eq=False):
    """The sizes that one padded program takes, and its shapes and lengths at each."""

    dimensions: Mapping[str, Array]  # the sizes of each, in ascending order
    inputs: Mapping[str, tuple[Formula, ...]]
    outputs: Mapping[str, tuple[Formula, ...]]
    lengths_input: str  # the program has this input only if there are lengths
    lengths: tuple[Formula, ...]
    # For each ONNX tensor whose size varies, the capacity and the length of each of its digits. It is not saved.
    layouts: Mapping[str, tuple[tuple[int, Formula], ...]] = {}

    @property
    def largest(self) -> dict[str, int]:
        return {name: int(sizes[-1]) for name, sizes in self.dimensions.items()}

    @property
    def last_point(self) -> Point:
        return [len(sizes) - 1 for sizes in self.dimensions.values()]

    def point_at(self, sizes: Mapping[str, int]) -> Point | None:
        """Returns the point at which the dimensions have these sizes, or None if there is none."""
        found = [np.flatnonzero(own == sizes[name]) for name, own in self.dimensions.items()]
        return [int(at[0]) for at in found] if all(at.size for at in found) else None

    def point_of(self, shapes: Shapes) -> Point | None:
        """Returns the point at which the inputs have these shapes, or None if there is none. The ranks must fit."""
        axes = [pair for name, formulas in self.inputs.items() for pair in zip(formulas, shapes[name], strict=True)]
        fitting = [np.ones(len(sizes), bool) for sizes in self.dimensions.values()]
        for formula, size in axes:
            match formula.factors:
                case (Factor((number,), values),):
                    fitting[number] &= values * formula.coefficient == size
        points = itertools.product(*(np.flatnonzero(fits).tolist() for fits in fitting))
        return next((point for point in points if all(formula.at(point) == size for formula, size in axes)), None)


def shapes_at(formulas: Mapping[str, tuple[Formula, ...]], point: Point) -> dict[str, Shape]:
    return {name: tuple(formula.at(point) for formula in shape) for name, shape in formulas.items()}


class Ranges(Struct, frozen=True):
    """The shapes that a program was asked to take. A saved program stores this, so its field names must not change."""

    inputs: dict[str, tuple[int | str, ...]]  # each axis has a size, or the name of a dimension that varies
    limits: dict[str, tuple[int, int]]  # the least and the largest size of a dimension
    ties: dict[str, str]  # for a dimension that must equal another, the other's name
    unpadded: str | None = None  # why some sizes in the ranges have no padded program, as a sentence

    def signature(self, name: str) -> str:
        """Formats an input's shape, as in `[batch 1..32, 3]`."""
        spans = {label: f"{label} {least}..{largest}" for label, (least, largest) in self.limits.items()}
        return f"[{', '.join(spans.get(str(axis), str(axis)) for axis in self.inputs[name])}]"

    @property
    def largest(self) -> dict[str, Shape]:
        """The inputs' shapes at the end of every range."""
        return {
            name: tuple(self.limits[axis][1] if isinstance(axis, str) else axis for axis in axes)
            for name, axes in self.inputs.items()
        }

    def cannot_be_saved(self) -> UnsupportedError:
        """Returns the error for saving a program that is compiled for each size."""
        return UnsupportedError(
            f"A saved program cannot take these ranges. {self.unpadded} "
            "Build it for a list of sizes, such as 16,32,64, or serve it with passlens.compile."
        )

    def sizes_of(self, shapes: Shapes) -> dict[str, int]:
        """Returns the size of each dimension that varies, in shapes that have been checked."""
        axes = (pair for name, axes in self.inputs.items() for pair in zip(axes, shapes[name], strict=True))
        return {self.ties.get(label, label): size for label, size in axes if isinstance(label, str)}

    def check(self, shapes: Shapes) -> None:
        """Raises InputError unless the shapes lie within the ranges."""
        seen: dict[str, tuple[int, str]] = {}
        for name, axes in self.inputs.items():
            shape, has = shapes[name], f"The input '{name}' has the shape {list(shapes[name])}"
            if len(shape) != len(axes) or any(
                isinstance(x, int) and x != at for x, at in zip(axes, shape, strict=True)
            ):
                raise InputError(
                    f"{has}, but the program was compiled for {self.signature(name)}. Compile again with those sizes."
                )
            for label, size in ((x, at) for x, at in zip(axes, shape, strict=True) if isinstance(x, str)):
                least, largest = self.limits.get(label, (size, size))
                if not least <= size <= largest:
                    raise InputError(
                        f"{has}: {label} is {size}, outside the program's range of {least}..{largest}. "
                        "Compile again with a range that includes it."
                    )
                other, where = seen.setdefault(self.ties.get(label, label), (size, f"{label} is {size} in '{name}'"))
                if other != size:
                    raise InputError(f"{has}: {label} is {size}, but {where}, and the two must be equal.")
