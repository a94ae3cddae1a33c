"""A 1x1 convolution moves ahead of the upsampling before it."""

import numpy as np
import pytest

import passlens
from passlens.passes.conv import defer_upsampling
from tests.support.harness import TARGETS, Case, check
from tests.support.image_graphs import conv, image, neck, resized
from tests.support.ranged_graphs import RangedModel, check_sizes


@pytest.fixture
def small_graphs_are_worth_it(monkeypatch):
    monkeypatch.setattr(defer_upsampling, "_LEAST_SAVING", 0)


def names(run):
    return [problem.name for problem in run.problems]


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("mode", "scale"), [("nearest", 2), ("linear", 3), ("cubic", 2)])
def test_a_convolution_moves_ahead_of_upsampling(mode, scale, target):
    run = check(Case(lambda m: neck(m, mode, scale)), target)
    assert {"conv 2x3x5x24 k16 1x1", f"conv 2x{3 * scale}x{5 * scale}x8 k16 1x1"} <= {*names(run)}


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("order", [[0, 3, 1, 2], [0, 3, 2, 1]], ids=["by rows", "by columns"])
def test_the_convolution_joins_the_linear_layers_before_it(order, target):
    """A transformer's segmentation head widens each scale's tokens, resizes them, and mixes them."""

    def head(m):
        coarse, fine = (m.Transpose(m.linear(m.input(2, size, size, 12), 12, 24), perm=order) for size in (3, 6))
        return conv(m, m.Concat(resized(m, coarse, 2), fine, axis=1), 48, 16)

    is_merged = {"gemm m18 n16 k12", "gemm m72 n16 k12"} <= {*names(check(Case(head), target))}
    assert is_merged == (order == [0, 3, 1, 2])


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("target", TARGETS)
def test_a_float16_model(target):
    def half_neck(m):
        coarse, fine = (m.Relu(m.input(value=m.normal(1, 16, size, size, dtype=np.float16))) for size in (3, 6))
        return m.Conv(m.Concat(resized(m, coarse, 2, "nearest"), fine, axis=1), np.float16(m.weights(8, 32, 1, 1)))

    assert "conv 1x3x3x16 k8 1x1" in names(check(Case(half_neck), target))


def two_images_added(m):
    return conv(m, m.Add(*(resized(m, image(m, 1, 16, 3, 4), 2) for _ in range(2))), 16, 8)


def scaled_channels(m):
    x = m.Gather(image(m, 1, 16, 3, 8), [0, 0, 1, 1, 2, 2], axis=2)
    return conv(m, m.Mul(x, m.normal(16, 1, 1)), 16, 8)


def shifted(m):
    return conv(m, m.Add(resized(m, image(m, 1, 16, 3, 4), 2), 1.0), 16, 8)


def more_filters(m):
    return conv(m, resized(m, image(m, 1, 4, 3, 4), 2), 4, 8)


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("build", [two_images_added, scaled_channels, shifted, more_filters])
def test_a_convolution_stays_where_it_does_not_commute_or_pay(build):
    last = [name for name in names(check(Case(build), "interpreter")) if name.startswith("conv")][-1]
    assert last.startswith("conv 1x6x8x")


@pytest.mark.usefixtures("small_graphs_are_worth_it")
def test_a_stride_along_an_axis_that_is_resized_to_one_pixel():
    def strided(m):
        line = m.Resize(m.input(1, 16, 3, 2), "", "", [1, 16, 1, 16], mode="linear")
        return m.Conv(line, m.weights(8, 16, 1, 1), strides=[2, 1])

    check(Case(strided), "interpreter")


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("target", ["cpu", TARGETS[-1]])
def test_upsampling_over_a_range_of_sizes(target):
    m = RangedModel()
    x = conv(m, m.tensor("b", 4, 3, "n"), 4, 8)
    proto = m.proto(conv(m, m.Concat(resized(m, x, 2), resized(m, m.Relu(x), 2, "nearest"), axis=1), 16, 8))
    with passlens.compile(proto, target, "eager", dim_params={"b": "1..2", "n": "3..5"}) as program:
        check_sizes(program, m, proto, [{"b": 1, "n": 3}, {"b": 2, "n": 4}, {"b": 1, "n": 5}])
