"""The sine and cosine of NVIDIA GPUs, which the interpreter does not run."""

import numpy as np
import pytest

import passlens
from tests.support.graphs import Model
from tests.support.harness import NO_GPU


def sine_and_cosine(angles):
    m = Model()
    x = m.input(value=angles)
    return m.proto(m.Sin(x), m.Cos(x)), m.feeds


def test_they_need_no_local_memory():
    profile = passlens.compile(sine_and_cosine(np.zeros(4096, np.float32))[0], "cuda:sm_90", "eager").profile
    for problem in profile.runs[0].problems:
        assembly = profile.artifacts[problem.winner.artifacts["assembly"]]
        assert "cvt.rni.f64.f64" in assembly and ".local" not in assembly


@pytest.mark.skipif(NO_GPU is not None, reason="needs an NVIDIA GPU")
def test_on_a_gpu_they_are_accurate_for_every_size_of_angle():
    patterns = np.random.default_rng(0).integers(0, 2**32, 1 << 20, np.uint32).view(np.float32)
    special = np.float32([0.0, -0.0, np.inf, -np.inf, 65536, 65537, *(np.arange(-99, 99) * np.pi / 2)])
    angles = np.concatenate([special, patterns])
    model, feeds = sine_and_cosine(angles)
    results = list(passlens.compile(model, "cuda", "eager").run(feeds).values())
    with np.errstate(invalid="ignore"):
        is_small, exact = np.abs(angles) <= 65536, angles.astype(np.float64)
        for actual, expected in zip(results, (np.sin(exact), np.cos(exact)), strict=True):
            np.testing.assert_allclose(actual[is_small], expected[is_small], rtol=2.4e-7)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2.4e-7)
    assert np.signbit(results[0][:2]).tolist() == [False, True] and results[1][0] == 1
