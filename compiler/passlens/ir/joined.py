"""Weight matrices that act as one merged matrix, and are copied together only when that is needed."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct

from passlens.ir.types import Array, Shape


class JoinedWeights(Struct, frozen=True, eq=False):
    """Several matrices whose columns are concatenated, or interleaved in runs of `run` columns.

    A part may also be a batch of matrices, such as those of all experts. With `axis`, another axis is concatenated.

    No pass has to copy them, so a large model's weights are read only once, by the threads that upload them.
    """

    parts: tuple[Array, ...]
    run: int | None = None
    axis: int = -1

    @property
    def shape(self) -> Shape:
        sizes = list(self.parts[0].shape)
        sizes[self.axis] = sum(part.shape[self.axis] for part in self.parts)
        return tuple(sizes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0].dtype

    def places(self, matrix: Array) -> list[tuple[Array, Array]]:
        """Returns, for each part, the view of `matrix` that it fills and the part in that view's shape."""
        if self.run is None:
            ends = np.cumsum([part.shape[self.axis] for part in self.parts[:-1]])
            return list(zip(np.split(matrix, ends, axis=self.axis), self.parts, strict=True))
        rows = matrix.shape[:-1]
        turns = matrix.reshape(*rows, -1, len(self.parts), self.run)
        return [(turns[..., at, :], part.reshape(*rows, -1, self.run)) for at, part in enumerate(self.parts)]

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        matrix = np.empty(self.shape, self.dtype)
        for place, part in self.places(matrix):
            place[...] = part
        return matrix
