"""DFT and STFT agree with NumPy's float64 FFT at any length, and do not take quadratic work for long frames."""

import numpy as np
import pytest

import passlens
from passlens.kernels.counts import count
from passlens.kernels.problems import find_problems
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z, dtype):
    return (np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]).astype(dtype)


def transform(fft, samples, length, parts, dtype=np.float32):
    attributes = {"onesided": int(fft is not np.fft.fft), "inverse": int(fft is np.fft.irfft)}
    return Case(
        lambda m: m.DFT(m.input(value=m.normal(2, samples, 3, parts, dtype=dtype)), np.int64(length), **attributes),
        expected=lambda x: [as_parts(fft(as_complex(x), length, axis=1), dtype)],
    )


TRANSFORMS = {
    "one matmul": transform(np.fft.rfft, 400, 400, 1),
    "two stages": transform(np.fft.fft, 640, 640, 2),
    "an odd length": transform(np.fft.rfft, 945, 945, 1),
    "a large prime factor": transform(np.fft.fft, 524, 524, 1),
    "a prime": transform(np.fft.rfft, 521, 521, 1),
    "padded": transform(np.fft.rfft, 70, 1024, 1),
    "cut": transform(np.fft.fft, 700, 576, 2),
    "inverse": transform(np.fft.irfft, 513, 1024, 2),
    "inverse of an odd length": transform(np.fft.irfft, 300, 675, 2),
    "short inverse": transform(np.fft.irfft, 33, 64, 2),
    "float16": transform(np.fft.rfft, 540, 540, 1, np.float16),
    "float64": transform(np.fft.fft, 540, 540, 2, np.float64),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_agrees_with_numpy(name, target):
    check(TRANSFORMS[name], target)


def test_a_transform_of_three_stages():
    check(transform(np.fft.rfft, 20_000, 20_000, 1), "cpu")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [100, 600])
def test_quiet_bins_survive_low_precision(length, target):
    """The second tone is 70 dB below the first, and so below the first one's rounding errors in float16."""
    turns = np.arange(2 * length) / length
    signal = np.sin(2 * np.pi * 7 * turns + 0.3) + 3e-4 * np.sin(2 * np.pi * 31 * turns)
    m = Model()
    frames = m.input(value=signal.reshape(1, -1, 1).astype(np.float32))
    spectrum = m.STFT(frames, np.int64(length // 2), np.ones(length, np.float32))
    with passlens.compile(m.proto(spectrum), target, "eager", "bf16") as program:
        amplitudes = np.abs(as_complex(program.run(m.feeds)[spectrum])) * 2 / length
    np.testing.assert_allclose(amplitudes[0, :, 31], 3e-4, rtol=2e-3)


def test_the_power_of_a_loud_tone_does_not_overflow_its_filter_bank():
    def build(m):
        tone = m.input(value=np.sin(np.arange(4096, dtype=np.float32) * 0.1).reshape(1, -1, 1))
        spectrum = m.STFT(tone, np.int64(1024), np.hanning(2048).astype(np.float32))
        power = m.ReduceSum(m.Mul(spectrum, spectrum), [3], keepdims=0)
        return m.Log(m.MatMul(power, m.random.random((1025, 8), np.float32)))

    check(Case(build), "cpu", precision="fp16")


def test_a_transform_that_joins_a_residual_leaves_the_next_layer_in_low_precision():
    m = Model()
    x = m.input(4, 64, 2)
    problems = find_problems(after(m, m.linear(m.Reshape(m.Add(m.DFT(x), x), [4, 128]), 128, 16), precision="fp16"))
    assert [each.kernel.core.operands for each in problems if each.kernel.family == "matmul"] == ["f32", "f16"]


def test_a_huge_prime_length_runs_on_the_host():
    m = Model()
    spectrum = m.DFT(m.input(1, 10_007, 1))
    with passlens.compile(m.proto(m.Neg(spectrum)), "cpu", "eager") as program:
        assert "prime factor" in str(program.profile.runs[0].segments[0].reasons)


def test_a_long_frame_takes_a_fraction_of_the_direct_work():
    m = Model()
    problems = find_problems(after(m, m.DFT(m.input(50, 4096, 1), onesided=1)))
    assert sum(count(problem.kernel, False)[0] for problem in problems) < 2 * 50 * 4096 * 4098 / 10


@pytest.mark.parametrize("length", [64, 1024])
@pytest.mark.parametrize("axes", [("n", 3), (3, "n")])
def test_a_transform_serves_a_range_of_batch_sizes(axes, length):
    m = RangedModel()
    proto = m.proto(m.DFT(m.tensor(*axes, length, 1), axis=2, onesided=1))
    with passlens.compile(proto, "cpu", "eager", dim_params={"n": "1..5"}, fallback=False) as program:
        for size in (1, 2, 5):
            assert_agrees(program.run, session_of(proto), m.feeds_at(n=size))
