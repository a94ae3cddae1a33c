"""Convolutions with few channels or filters, which are rewritten to fill a tile."""

import numpy as np
import pytest

from passlens.kernels.problems import find_problems
from passlens.passes.conv import prepare_convolutions
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.image_graphs import image
from tests.support.passes import after

ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric"}


def names(run):
    return [problem.name for problem in run.problems if problem.family == "matmul"]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_small_groups_are_merged(target):
    case = Case(lambda m: m.Conv(m.Relu(m.input(2, 36, 7, 6)), m.weights(60, 3, 3, 3), group=12, pads=[1] * 4))
    assert names(check(case, target)) == ["conv 2x7x6x36 k60 3x3 g2"]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("size", "taps"),
    [((7, 10), "3x4 s2"), ((10, 7), "4x3 s2"), ((7, 9), "3x3"), ((6, 10), "4x4 s2"), ((8, 12), "4x6 s4")],
)
def test_neighbouring_pixels_share_their_taps(size, taps, target, monkeypatch):
    monkeypatch.setattr(prepare_convolutions, "_LEAST_PIXELS", 1)

    def build(m):
        x = m.Relu(m.input(2, 8, *size))
        return m.Relu(m.Add(m.Conv(x, m.weights(8, 8, 3, 3), m.normal(8), pads=[1] * 4), x))

    (name,) = names(check(Case(build, kernels=2), target))
    assert name.endswith(taps)


@pytest.mark.parametrize("target", TARGETS)
def test_a_blur_of_each_channel_as_an_image_of_its_own_is_depthwise(target):
    def build(m):
        planes = m.Reshape(m.Conv(m.input(2, 4, 9, 11), m.weights(8, 4, 1, 1)), [16, 1, 9, 11])
        return m.Reshape(m.Conv(planes, m.weights(1, 1, 4, 4), m.normal(1), pads=[1] * 4), [2, 8, 8, 10])

    assert "depthwise conv 16x1x9x11 4x4" in [problem.name for problem in check(Case(build), target).problems]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("side", "weight", "skipped", "taps"),
    [(24, 1, [], "2x2 g4"), (8, 1, [], "3x3"), (24, 1, ["fold_upsampling"], "3x3"), (24, 2e4, [], "3x3")],
    ids=["large", "small", "skipped", "summed taps would overflow"],
)
def test_a_large_convolution_reads_its_image_before_the_upsampling(side, weight, skipped, taps, target):
    def build(m):
        x = m.Mul(image(m, 1, 8, side, side), 1 / weight)
        x = m.Resize(x, "", np.float32([1, 1, 2, 2]), nearest_mode="floor", **ASYMMETRIC)
        return m.Conv(x, np.float32(weight * m.random.uniform(0.9, 1, (32, 8, 3, 3))), m.normal(32), pads=[1] * 4)

    assert names(check(Case(build), target, precision="fp16", skip_passes=skipped))[-1].endswith(taps)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [8.5e37, 3e38])
def test_taps_are_not_summed_past_the_range_of_bf16(weight):
    m = Model()
    x = m.Resize(image(m, 1, 8, 24, 24), "", np.float32([1, 1, 2, 2]), nearest_mode="floor", **ASYMMETRIC)
    graph = after(m, m.Conv(x, np.full((32, 8, 3, 3), weight, np.float32), pads=[1] * 4), precision="bf16")
    assert find_problems(graph)[-1].name.endswith("3x3")
