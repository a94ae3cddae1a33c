"""The layout in which the CPU's products read their weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.ir.types import Array


@dataclass(frozen=True)
class Panels:
    """A constant [batch, n, k] as [batch, n / width, k, width], padded with zeros."""

    batch: int
    n: int
    k: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.batch, -(-self.n // self.width), self.k, self.width

    def pack(self, matrix: Array) -> Array:
        batch, n, k, width = self.batch, self.n, self.k, self.width
        matrix, whole = matrix.reshape(batch, n, k), n // width
        panels = np.zeros(self.shape, matrix.dtype)
        panels[:, :whole] = matrix[:, : whole * width].reshape(batch, whole, width, k).swapaxes(2, 3)
        if n % width:
            panels[:, whole, :, : n % width] = matrix[:, whole * width :].swapaxes(1, 2)
        return panels

    def unpack(self, panels: Array) -> Array:
        rows = panels.reshape(self.shape).swapaxes(2, 3).reshape(self.batch, -1, self.k)
        return np.ascontiguousarray(rows[:, : self.n])
