"""The packed layout in which the CPU's matmul kernels read their weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.ir.types import Array


@dataclass(frozen=True)
class Panels:
    """A constant [batch, n, k], packed as [batch, n / width, k / terms, width, terms] and padded with zeros.

    A panel is `width` columns of the matmul's result. `terms` neighbouring steps of the sum are stored together, for
    dot-product instructions.
    """

    batch: int
    n: int
    k: int
    width: int
    terms: int = 1
    unsigned: bool = False  # int8 with 128 added

    @property
    def depth(self) -> int:
        """The extent of k, padded to a multiple of `terms`."""
        return -(-self.k // self.terms) * self.terms

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.batch, -(-self.n // self.width), self.depth // self.terms, self.width * self.terms

    def pack(self, matrix: Array) -> Array:
        batch, n, width = self.batch, self.n, self.width
        matrix, whole = matrix.reshape(batch, n, self.k), n // width
        if self.depth > self.k:
            matrix = np.pad(matrix, [(0, 0), (0, 0), (0, self.depth - self.k)])
        steps = self.depth // self.terms, self.terms
        panels = np.zeros((*self.shape[:3], width, self.terms), matrix.dtype)
        panels[:, :whole] = matrix[:, : whole * width].reshape(batch, whole, width, *steps).swapaxes(2, 3)
        if n % width:
            panels[:, whole, :, : n % width] = matrix[:, whole * width :].reshape(batch, -1, *steps).swapaxes(1, 2)
        return self._shifted(panels).reshape(self.shape)

    def unpack(self, panels: Array) -> Array:
        steps = self._shifted(panels).reshape(*self.shape[:3], self.width, self.terms)
        return np.ascontiguousarray(steps.swapaxes(2, 3).reshape(self.batch, -1, self.depth)[:, : self.n, : self.k])

    def _shifted(self, panels: Array) -> Array:
        return (panels.view(np.uint8) ^ 128).view(panels.dtype) if self.unsigned else panels
