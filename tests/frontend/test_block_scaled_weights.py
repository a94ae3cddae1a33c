"""Weights with a scale for each block: NVFP4, MXFP4, MXFP8, and int4 as DequantizeLinear stores it."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import passlens
from passlens.errors import UnsupportedError
from passlens.profile.record import Verdict
from passlens.runtime.saved import container
from passlens.verify.verification import verify_program
from tests.support.graphs import Model
from tests.support.harness import TARGETS

FP4, FP8, E8M0, INT4 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, ml_dtypes.int4
# The types of the values and the scales, the block, and the bits that one weight takes.
FORMATS = {
    "nvfp4": (FP4, FP8, 16, 4.5),
    "mxfp4": (FP4, E8M0, 32, 4.25),
    "mxfp8": (FP8, E8M0, 32, 8.25),
    "int4": (INT4, np.float32, 32, 5),
}


def block_scaled(m, name, k, n, axis=0, dtype=np.float32):
    """Returns [K, N] weights, stored with K on this axis, and their values."""
    value_type, scale_type, block, _ = FORMATS[name]
    values = m.random.uniform(-6, 6, (k, n)).astype(value_type)
    scales = (2.0 ** m.random.uniform(-6, 0, (-(-k // block), n))).astype(scale_type)
    exact = values.astype(np.float64) * scales.astype(np.float64).repeat(block, 0)[:k]
    values, scales = (np.moveaxis(each, 0, axis) for each in (values, scales))
    if name == "nvfp4":
        scales, exact = m.DequantizeLinear(scales, dtype(0.25)), exact / 4
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    weights = m.DequantizeLinear(values, scales, axis=axis, block_size=block, output_dtype=to)
    return m.Transpose(weights) if axis else weights, exact


def run(m, output, target, **options):
    program = passlens.compile(m.proto(output), target=target, mode="eager", fallback=False, **options)
    return program, program.run(m.feeds)[output]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "rows", "axis", "dtype"),
    [
        ("nvfp4", 3, 0, np.float32),
        ("nvfp4", 20, 1, np.float16),
        ("mxfp4", 1, 1, np.float32),
        ("mxfp8", 20, 0, np.float32),
        ("int4", 1, 0, np.float32),
    ],
)
def test_weights_run_and_stay_narrow(name, rows, axis, dtype, target, tmp_path):
    m, k, n = Model(24), 256, 64
    (first, exact_first), (second, exact_second) = (block_scaled(m, name, k, n, axis, dtype) for _ in range(2))
    x = m.input(value=m.normal(rows, k, dtype=dtype))
    y = m.Sub(m.MatMul(x, first), m.MatMul(x, second))
    program, actual = run(m, y, target)
    assert error(actual, m.feeds[x] @ (exact_first - exact_second)) < (2e-3 if dtype is np.float16 else 1e-5)
    narrow = 2 * k * n * FORMATS[name][3] / 8
    assert program.profile.runs[0].weight_bytes <= narrow + 512
    if target != "interpreter":
        program.save(tmp_path / "m.plx")
        loaded = passlens.load(tmp_path / "m.plx")
        assert sum(weight.extent.size for weight in container.read(tmp_path / "m.plx").header.weights) <= narrow + 512
        np.testing.assert_array_equal(loaded.run(m.feeds)[y], actual)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "k", "n"), [("mxfp4", 75, 33), ("int4", 74, 32)])
def test_a_last_block_may_be_short_and_the_run_verifies(name, k, n, target):
    m = Model(24)
    weights, exact = block_scaled(m, name, k, n)
    program, actual = run(m, y := m.MatMul(x := m.input(3, k), weights), target)
    assert error(actual, m.feeds[x] @ exact) < 1e-5
    assert verify_program(m.proto(y), program, None, {})[0].status is Verdict.PASSED


@pytest.mark.parametrize("target", TARGETS)
def test_every_code_is_decoded_exactly(target):
    m = Model(24)
    powers, small = np.arange(256, dtype=np.uint8).view(E8M0), np.arange(16, dtype=np.uint8).view(FP4)
    y = m.Concat(*(m.Cast(m.input(value=each), to=onnx.TensorProto.FLOAT) for each in (powers, small)), axis=0)
    actual, expected = run(m, y, target)[1], np.concatenate([each.astype(np.float32) for each in (powers, small)])
    np.testing.assert_array_equal(actual, expected)
    assert np.signbit(actual[256 + 8])


@pytest.mark.parametrize("to", [onnx.TensorProto.FLOAT4E2M1, onnx.TensorProto.FLOAT8E8M0])
def test_rounding_to_these_types_is_refused(to):
    m = Model(24)
    with pytest.raises(UnsupportedError, match="only reads"):
        run(m, m.Cast(m.Cast(m.input(4), to=to), to=onnx.TensorProto.FLOAT), "cpu")
