"""Compares two candidates' results on a sample of their elements, since a result may have hundreds of megabytes."""

from __future__ import annotations

import numpy as np

from passlens.ir.types import Array, DType, TensorType
from passlens.runtime.device import Device
from passlens.runtime.pinned import PinnedArrays

_SPREAD_ELEMENTS, _LAST_ELEMENTS = 1 << 16, 4096
_PIECE_BYTES = 8 << 20
_TOLERANCE = 0.03
_FLIPPED_SHARE = 0.005  # this share of quantised results may differ, since the order of a sum changes their rounding


def sampled_numbers(tensor: TensorType) -> Array:
    """Returns the sampled elements' numbers in memory order: an even spread, and the last, where tiles overhang."""
    last = max(tensor.size - _LAST_ELEMENTS, 0)
    return np.concatenate([np.arange(0, last, tensor.size // _SPREAD_ELEMENTS | 1), np.arange(last, tensor.size)])


def sampled_offsets(tensor: TensorType) -> Array:
    """Returns where the sampled elements lie. A slice of a larger tensor has gaps."""
    numbers = sampled_numbers(tensor)
    if tensor.strides == TensorType(tensor.dtype, tensor.shape, tensor.order).strides:
        return numbers
    indices = np.unravel_index(numbers, [tensor.shape[axis] for axis in tensor.axes])
    return np.asarray(np.dot([tensor.strides[axis] for axis in tensor.axes], indices))


class SampleReader:
    """Reads samples from a device. It downloads a tensor piece by piece, into the same pinned memory."""

    def __init__(self, device: Device) -> None:
        self._device, self._pinned = device, PinnedArrays(device)
        self._piece = self._pinned.empty(TensorType(DType.U8, (_PIECE_BYTES,)))

    def read(self, address: int, tensor: TensorType) -> Array:
        offsets, piece = sampled_offsets(tensor), self._piece.view(tensor.dtype.numpy)
        sample, done = np.empty(len(offsets), piece.dtype), 0
        while done < len(offsets):
            first = int(offsets[done])
            end = int(np.searchsorted(offsets, first + len(piece)))
            self._device.download(address + first * piece.itemsize, piece[: offsets[end - 1] - first + 1])
            sample[done:end] = piece[offsets[done:end] - first]
            done = end
        return sample


def are_close(actual: Array, expected: Array) -> bool:
    """Returns whether two samples agree."""
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.abs(b[np.isfinite(b)])
    scale = float(finite.mean()) if finite.size else 0.0
    differing = ~np.isclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
    is_quantised = actual.itemsize == 1 and actual.dtype != np.bool_
    return bool(differing.sum() <= (_FLIPPED_SHARE * len(a) if is_quantised else 0))
