"""Imports DFT and STFT as matmuls: one with the DFT matrix, or for a long frame one for each stage of a Stockham FFT.

They stay in float32 under any `--precision`, since a spectrum's quiet bins matter beside its loud ones.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.limits import MAX_FOLDED_ELEMENTS
from passlens.ir import build, ops, views
from passlens.ir.build import cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.types import Array, DType

_LONGEST_IN_FLOAT64 = 32  # such a sum is too short for tensor cores anyway
_LONGEST_DIRECT = 512
_LARGEST_RADIX = 64  # unless a prime factor is larger


def _transform(x: Node, length: int, inverse: bool, onesided: bool) -> Node:
    """Returns the DFT of `x`, which is [..., samples, 1 or 2] with real and imaginary parts in its last axis."""
    require(x.shape[-1] in (1, 2) and length > 0, "the last axis must hold real, or real and imaginary, parts", x.type)
    half = length // 2 + 1
    samples = min(x.shape[-2], half if inverse and onesided else length)
    bins, parts = half if onesided and not inverse else length, 1 if inverse and onesided else 2
    scales = np.full(samples, 1 / length if inverse else 1.0)
    if inverse and onesided:
        scales[1 : (length + 1) // 2] *= 2  # these bins also stand for their complex conjugates
    dtype = DType.F64 if length <= _LONGEST_IN_FLOAT64 else x.dtype.compute
    y = cast(build.slice_axis(x, x.rank - 2, 0, samples), dtype)
    radices = _radices(length) if length > _LONGEST_DIRECT else [length]
    if len(radices) > 1:
        return cast(_in_stages(y, scales, radices, bins, parts, inverse), x.dtype)
    matrix = _twiddles(scales, length, bins, inverse)[:, : x.shape[-1], :, :parts].astype(dtype.numpy)
    rows = reshape(y, (*x.shape[:-2], samples * x.shape[-1]))
    result = _matmul(rows, build.constant(matrix.reshape(rows.shape[-1], bins * parts)))
    return cast(reshape(result, (*x.shape[:-2], bins, parts)), x.dtype)


def _in_stages(x: Node, scales: Array, radices: list[int], bins: int, parts: int, inverse: bool) -> Node:
    """Returns an FFT. Each stage sums evenly spaced samples, and so splits each bin that it is given into finer ones.

    The stages keep the batch innermost: their results are [samples that are left to sum, parts, bins so far, ...].
    """
    batch, left = x.shape[:-2], math.prod(radices)
    y = build.apply(Fn.COPY, build.transpose(x, (x.rank - 2, x.rank - 1, *range(len(batch)))))
    y = reshape(y, (*y.shape[:2], 1, *batch))
    for radix in radices:
        (samples, read, so_far), left = y.shape[:3], left // radix
        terms, kept, written = math.ceil(samples / left), min(math.ceil(bins / so_far), radix), 2 if left > 1 else parts
        missing = terms * left - samples
        table = _twiddles(np.pad(scales, (0, missing)), radix * left, kept, inverse)[:, :read, :, :written]
        table = table.reshape(terms, left, read, kept, written).transpose(1, 4, 3, 0, 2).astype(x.dtype.numpy)
        y = build.pad(y, [0] * y.rank, [missing, *[0] * (y.rank - 1)])
        y = build.move_axis(reshape(y, (terms, left, read, so_far * math.prod(batch))), 1, 0)
        y = _matmul(
            build.constant(table.reshape(left, written * kept, -1)), reshape(y, (left, terms * read, y.shape[-1]))
        )
        y, scales = reshape(y, (left, written, kept * so_far, *batch)), np.ones(left)
    y = build.slice_axis(reshape(y, y.shape[1:]), 1, 0, bins)
    return build.transpose(y, (*range(2, y.rank), 1, 0))


def _radices(length: int) -> list[int]:
    """Splits a length into few factors of about the same size, the largest first."""
    primes, factor = [], 2
    while length > 1:
        if length % factor:
            factor = factor + 1 if factor**2 < length else length
        else:
            primes.append(factor)
            length //= factor
    for count in range(1, len(primes)):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in radices):
            return sorted(radices, reverse=True)
    return primes[::-1] or [1]


def _twiddles(scales: Array, length: int, bins: int, inverse: bool) -> Array:
    """Returns a DFT matrix with a scale for each sample, as [samples, parts read, bins, parts written]."""
    if 4 * len(scales) * bins > MAX_FOLDED_ELEMENTS:
        raise Refusal("its length is too long, or has too large a prime factor. Pad the signal, or cut it into frames")
    turns = np.outer(np.arange(len(scales)), np.arange(bins)) % length / length
    waves = np.exp(2j * np.pi * (turns if inverse else -turns)) * scales[:, None]
    waves = np.stack([waves, 1j * waves], axis=1)
    return np.stack([waves.real, waves.imag], axis=-1)


def _matmul(a: Node, b: Node) -> Node:
    return build.matmul(a, b, ops.Operands.ALWAYS_F32 if a.dtype is DType.F32 else None)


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
