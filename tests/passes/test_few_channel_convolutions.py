"""Convolutions with few channels or filters, which are rewritten to fill a tile."""

import pytest

from passlens.passes.conv import prepare_convolutions
from tests.support.harness import GPU_TARGETS, Case, check


def names(run):
    return [problem.name for problem in run.problems if problem.family == "matmul"]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_small_groups_are_merged(target):
    case = Case(lambda m: m.Conv(m.Relu(m.input(2, 36, 7, 6)), m.weights(60, 3, 3, 3), group=12, pads=[1] * 4))
    assert names(check(case, target)) == ["conv 2x7x6x36 k60 3x3 g2"]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("size", "taps"), [((7, 10), "3x4 s2"), ((10, 7), "4x3 s2"), ((7, 9), "3x3")])
def test_neighbouring_pixels_share_their_taps(size, taps, target, monkeypatch):
    monkeypatch.setattr(prepare_convolutions, "_MANY_PIXELS", 1)

    def build(m):
        x = m.Relu(m.input(2, 8, *size))
        return m.Relu(m.Add(m.Conv(x, m.weights(8, 8, 3, 3), m.normal(8), pads=[1] * 4), x))

    (name,) = names(check(Case(build, kernels=2), target))
    assert name.endswith(taps)
