"""Builders of quantised graphs: Q/DQ pairs, quantised weights and MatMulNBits."""

import numpy as np

from passlens.ir.types import DType


def n_bits(m, x, depth, columns, block=32, bits=4, zero=False):
    blocks = depth // block
    quantised_values = m.random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = m.normal(columns * blocks, scale=2.0**-bits / depth**0.5)
    zeros = m.random.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8) if zero else None
    return m.microsoft(
        "MatMulNBits", x, quantised_values, scales, zeros, K=depth, N=columns, bits=bits, block_size=block
    )


def quantised_values(m, dtype, *shape):
    if DType.of(np.dtype(dtype)).is_float:
        return m.normal(*shape, scale=60).clip(-200, 200).astype(dtype)
    return np.asarray(m.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)


def rounded(m, x, dtype=np.int8, size=4.0, zero=0):
    """Adds a Q/DQ pair whose range reaches to about `size`."""
    middle = 128 if dtype is np.uint8 else 0
    step = np.float32(size / 127 * m.random.uniform(0.9, 1.1)), np.asarray(middle + zero).astype(dtype)
    return m.DequantizeLinear(m.QuantizeLinear(x, *step), *step)


def weights(m, *shape, dtype=np.int8, axis=1, zero=False):
    terms = np.prod(shape) // shape[axis]
    scales = m.random.uniform(0.7, 1.3, shape[axis]).astype(np.float32) / np.float32(70 * terms**0.5)
    zeros = (
        quantised_values(m, dtype, shape[axis])
        if zero
        else np.full(shape[axis], 128 * (dtype is np.uint8)).astype(dtype)
    )
    return m.DequantizeLinear(quantised_values(m, dtype, *shape), scales, zeros, axis=axis)


def two_layers(m, dtype=np.int8, weight_type=np.int8, zero=7, weight_zero=False, rows=37):
    x = rounded(m, m.input(1, rows, 70), dtype, zero=zero)
    hidden = m.Add(m.MatMul(x, weights(m, 70, 48, dtype=weight_type, zero=weight_zero)), m.normal(48))
    hidden = rounded(m, m.Relu(hidden), dtype, zero=-zero)
    return m.Gemm(m.Flatten(hidden, axis=2), weights(m, 19, 48, dtype=weight_type, axis=0), transB=1)
