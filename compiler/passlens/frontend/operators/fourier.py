"""Imports DFT and STFT as a float64 matmul with the DFT matrix, which suits the short frames of audio models."""

from __future__ import annotations

import numpy as np

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.statics import check_foldable
from passlens.ir import build, views
from passlens.ir.build import cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import require
from passlens.ir.types import DType


def _transform(x: Node, length: int, inverse: bool, onesided: bool) -> Node:
    """Returns the DFT of `x`, which is [..., samples, 1 or 2] with real and imaginary parts in its last axis."""
    require(x.shape[-1] in (1, 2) and length > 0, "the last axis must hold real, or real and imaginary, parts", x.type)
    half = length // 2 + 1
    samples = min(x.shape[-2], half if inverse and onesided else length)
    bins = half if onesided and not inverse else length
    check_foldable(4 * samples * bins)
    turns = np.outer(np.arange(samples), np.arange(bins)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if inverse and onesided:
        waves[1 : (length + 1) // 2] *= 2  # these bins also stand for their complex conjugates
    waves = np.stack([waves, 1j * waves][: x.shape[-1]], axis=1)
    matrix = np.stack([waves.real] if inverse and onesided else [waves.real, waves.imag], axis=-1)
    rows = reshape(cast(build.slice_axis(x, x.rank - 2, 0, samples), DType.F64), (*x.shape[:-2], samples * x.shape[-1]))
    result = build.matmul(rows, build.constant(matrix.reshape(rows.shape[-1], bins * matrix.shape[-1])))
    return cast(reshape(result, (*x.shape[:-2], bins, matrix.shape[-1])), x.dtype)


@operator("DFT")
def dft(call: Call) -> Node:
    axis = call.integers(2, default=[-2])[0] if call.opset >= 20 else call.attribute("axis", 1)
    x, inverse, onesided = (
        build.move_axis(call[0], axis, -2),
        call.attribute("inverse", 0),
        call.attribute("onesided", 0),
    )
    if inverse and not onesided:
        # ONNX's tests expect the rounding errors of one particular float32 FFT, so conformance cannot be shown.
        raise Refusal("the two-sided inverse is not implemented. Use the forward transform of the conjugate instead")
    (length,) = call.integers(1, default=[2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]])
    return build.move_axis(_transform(x, length, inverse, onesided), -2, axis)


@operator("STFT")
def stft(call: Call) -> Node:
    signal, window = call[0], call.optional(2)
    signal = reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    (length,) = window.shape if window else call.integers(3, default=[signal.shape[1]])
    frames = Node(views.Window((length,), call.integers(1), (1,)), [build.swap_last(signal)])
    frames = build.move_axis(build.mul(frames, window) if window else frames, 1, -1)
    return _transform(frames, length, False, call.attribute("onesided", 1))
