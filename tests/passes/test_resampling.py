"""Resizing and sampling of channels-last images: their results, layouts and loads."""

import numpy as np
import pytest

import passlens
from passlens.kernels.problems import find_problems
from passlens.passes.memory import choose_layouts
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.image_graphs import conv, image, resized
from tests.support.passes import after


def resizes(m):
    x = image(m, 2, 5, 3, 7)
    return (
        resized(m, x, (2.4, 1.5)),
        resized(m, x, (3, 0.6), "cubic", coordinate_transformation_mode="align_corners"),
        resized(m, x, (0.7, 0.3), antialias=1),
        resized(m, m.GlobalAveragePool(x), (3, 5)),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_resizing_a_channels_last_image(target):
    check(Case(resizes, opset=19), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("mode", "channels"), [("bilinear", 12), ("nearest", 8), ("bicubic", 3)])
def test_sampling_a_channels_last_image(mode, channels, target):
    def sampled(m):
        return conv(m, m.GridSample(image(m, 2, channels, 5, 7), m.input(2, 3, 9, 2), mode=mode), channels, 8)

    check(Case(sampled), target)


def test_an_image_is_enlarged_in_the_layout_of_the_output():
    m = Model()
    last = list(find_problems(after(m, resized(m, image(m, 2, 21, 5, 5), 8))))[-1].kernel
    assert last.main_load.index.stride(last.core.element) == 1


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_pool_writes_an_output_through_a_transposing_copy(target, monkeypatch):
    monkeypatch.setattr(choose_layouts, "_WORTH_A_TRANSPOSE", 1)
    run = check(Case(lambda m: m.MaxPool(image(m, 2, 9, 5, 7), kernel_shape=[3, 3], pads=[1] * 4)), target)
    assert [problem.name for problem in run.problems[-2:]] == ["max pool 2x9x5x7 3x3", "copy 2x9x5x7"]


def test_sampling_loads_a_pixels_channels_as_vectors():
    m = Model()
    y = conv(m, m.GridSample(image(m, 1, 32, 8, 8), m.input(1, 8, 8, 2)), 32, 8)
    pins = {"reduce": "v1:rows=1024,warps=4,columns=1"}
    profile = passlens.compile(m.proto(y), "cuda:sm_90", "eager", "fp16", pins=pins).profile
    (sampling,) = (problem for problem in profile.runs[0].problems if problem.name.startswith("reduce"))
    assembly = profile.artifacts[sampling.winner.artifacts["assembly"]]
    assert "ld.global.v4.b32" in assembly and "ld.global.b16" not in assembly


def pixel_shuffle(m, scale):
    return conv(m, m.Relu(m.DepthToSpace(image(m, 2, 9 * scale**2, 3, 5), blocksize=scale, mode="CRD")), 9, 8)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scale", [2, 3])
def test_a_pixel_shuffle_after_a_convolution(scale, target):
    check(Case(lambda m: pixel_shuffle(m, scale)), target)


def test_a_pixel_shuffle_after_one_shift_for_all_channels():
    def shifted(m):
        return m.DepthToSpace(m.Add(m.Conv(m.input(1, 8, 3, 4), m.weights(32, 8, 1, 1)), 1.0), blocksize=2, mode="CRD")

    check(Case(shifted), "interpreter")


def test_a_convolution_stores_a_shuffled_pixels_channels_together():
    m = Model()
    kernel = list(find_problems(after(m, pixel_shuffle(m, 2))))[-2].kernel
    assert [store.index.stride(kernel.core.n) for store in kernel.stores] == [1]


@pytest.mark.parametrize(("rounding", "picked"), [("floor", [0, 0, 1, 2, 2, 3, 4]), ("ceil", [0, 1, 2, 2, 3, 4, 4])])
def test_symmetric_positions_that_fall_on_a_pixel_pick_that_pixel(rounding, picked):
    m = Model(19)
    x = m.input(value=np.arange(5, dtype=np.float32))
    y = m.Resize(x, "", [1.5], nearest_mode=rounding, coordinate_transformation_mode="half_pixel_symmetric")
    with passlens.compile(m.proto(y), "interpreter", "eager") as program:
        assert program.run(m.feeds)[y].tolist() == picked
