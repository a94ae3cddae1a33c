"""Moves an activation's outlier channels into the weights, so that int8 has finer steps for the other channels.

    x @ w  =  (x / s) @ (s * w)

This is the method of SmoothQuant. ONNX Runtime has it only through another package, with one strength for all layers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.ir.types import Array
from passlens.quantising.calibration import Activation

# Only the widest tenth of the channels shrink. Widening the rest would clip them on inputs that calibration never saw.
_ORDINARY_PERCENTILE = 90
_STRENGTHS = (0.25, 0.5, 0.75)
_LEVELS = 12
_LEAST_GAIN = 1.5  # smoothing costs a multiplication, so it must divide the expected squared error by this


def smoothing_divisors(activation: Activation, matrices: Sequence[Array]) -> Array | None:
    """Returns the divisor of each channel, or None if smoothing gains little. The [K, N] matrices read the tensor."""
    largest = activation.largest
    if not (ordinary := np.percentile(largest, _ORDINARY_PERCENTILE)):
        return None
    excess = np.maximum(largest / ordinary, 1)
    magnitudes = np.abs(np.concatenate(matrices, axis=1), dtype=np.float32)
    row_squares, wide = np.einsum("kn,kn->k", magnitudes, magnitudes), excess > 1
    ordinary_largest, wide_rows = magnitudes[~wide].max(axis=0), magnitudes[wide]

    def expected_error(divisors: Array) -> float:
        """Returns a multiple of the mean squared error of a result's row, for evenly spread rounding errors."""
        step = ((activation.high / divisors).max() - (activation.low / divisors).min()) / 255
        steps = np.maximum(ordinary_largest, (wide_rows * divisors[wide, None]).max(axis=0, initial=0)) / 127
        from_activation = step**2 * (row_squares * divisors**2).sum()
        return float(from_activation + (steps**2).sum() * (activation.mean_square / divisors**2).sum())

    # Either every wide channel shrinks by a power of its excess, or only the widest do, down to a common level.
    levels = np.geomspace(1, excess.max(), _LEVELS, endpoint=False)
    choices = [*(excess**strength for strength in _STRENGTHS), *(np.maximum(excess / level, 1) for level in levels)]
    best: Array = min(choices, key=expected_error)
    return best if expected_error(best) * _LEAST_GAIN < expected_error(np.ones_like(excess)) else None
