"""Convolutions whose image TMA loads in its im2col mode."""

import re

import numpy as np
import pytest

import passlens
from passlens.kernels.problems import find_problems
from passlens.options import Mode, Options
from passlens.runtime.targets import find_target
from passlens.tuning.plan import plan
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after
from tests.support.quantised_graphs import rounded, weights
from tests.support.ranged_graphs import RangedModel, check_sizes

TILE = "v1:m=64,n=32,k=32,warps=4,stages=3,tma=2,im2col=1"


def convolution(image, filters, taps, view=lambda m, x: x, channels=None, pooled=False, **attributes):
    """Builds a convolution of an image that an earlier kernel has stored. A pooled result is channels-last."""

    def build(m):
        w = m.weights(filters, (channels or image[1]) // attributes.get("group", 1), *taps)
        result = m.Relu(m.Conv(view(m, m.Tanh(m.input(*image))), w, m.normal(filters), **attributes))
        return m.MaxPool(result, kernel_shape=[2, 2]) if pooled else result

    return Case(build)


def some_channels(m, x):
    return m.Slice(m.Conv(x, m.weights(48, 8, 1, 1)), [8], [32], [1])


CONVOLUTIONS = {
    "tiles that cross rows and images": convolution((3, 40, 7, 9), 40, (3, 3), pads=[1] * 4),
    "no padding": convolution((2, 16, 9, 8), 8, (2, 3)),
    "asymmetric padding": convolution((2, 16, 6, 7), 8, (3, 2), pads=[0, 3, 2, 1]),
    "strides": convolution((2, 16, 12, 17), 8, (3, 3), strides=[2, 3], pads=[1, 0, 0, 2], pooled=True),
    "one tap with a stride": convolution((2, 72, 11, 12), 8, (1, 1), strides=[2, 2]),
    "dilations beyond the image": convolution((2, 16, 9, 7), 8, (3, 3), dilations=[6, 12], pads=[6, 12] * 2),
    "rows of taps that are padding": convolution((2, 8, 21, 30), 8, (3, 2), dilations=[13, 1], pads=[13, 0, 13, 1]),
    "tiles of padding alone": convolution((2, 8, 5, 40), 8, (2, 1), strides=[2, 1], pads=[9, 0, 12, 0]),
    "the longest dilation": convolution((1, 8, 2, 130), 8, (1, 3), dilations=[1, 127], pads=[0, 127] * 2),
    "a column of taps": convolution((2, 16, 8, 5), 8, (7, 1), pads=[3, 0] * 2),
    "one output row": convolution((3, 16, 3, 30), 8, (3, 3), strides=[4, 1], pads=[0, 1] * 2),
    "one pixel": convolution((70, 16, 1, 1), 8, (3, 3), pads=[1] * 4),
    "groups": convolution((2, 72, 7, 6), 72, (3, 3), group=3, pads=[1] * 4),
    "merged groups": convolution((1, 64, 9, 10), 64, (3, 3), group=8, pads=[1] * 4, strides=[2, 1]),
    "one axis": convolution((3, 16, 45), 8, (5,), pads=[6, 2], dilations=[3], strides=[2]),
    "groups along one axis": convolution((2, 80, 45), 48, (3,), pads=[1, 1], group=2),
    "three axes": convolution((2, 8, 4, 5, 6), 8, (2, 3, 2), pads=[1, 1, 0, 0, 2, 1], strides=[1, 2, 1]),
    "a slice of channels": convolution((2, 8, 7, 7), 8, (3, 3), some_channels, 24, pads=[1] * 4),
    "a pad before it": convolution((2, 16, 7, 7), 8, (3, 3), lambda m, x: m.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2])),
}


def assemblies(program):
    profile = program.profile
    winners = (problem.winner for problem in profile.runs[0].problems if problem.family == "matmul")
    return [profile.artifacts[winner.artifacts["assembly"]] for winner in winners]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_right(name, target):
    check(CONVOLUTIONS[name], target, precision="fp16", pins={"matmul": TILE})


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_other_operand_types_are_right(target):
    def quantised(m):
        return m.Conv(rounded(m, m.Tanh(m.input(2, 48, 7, 9))), weights(m, 16, 48, 3, 3, axis=0), pads=[1] * 4)

    check(Case(quantised, opset=21), target, pins={"matmul": TILE})
    check(CONVOLUTIONS["strides"], target, precision="bf16", pins={"matmul": TILE})


MANY_TILES = convolution((2, 16, 33, 35), 64, (2, 1), pads=[1, 0, 0, 0], pooled=True)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "config",
    [
        "v1:m=16,n=64,k=16,warps=4,stages=3,tma=2,persist=1,im2col=1",
        "v1:m=16,n=64,k=16,warps=4,stages=3,tma=2,persist=1,peel=1,im2col=1",
        "v1:m=256,n=48,k=32,warps=8,stages=2,tma=1,im2col=1",
    ],
)
def test_other_schedules_are_right(config, target):
    check(MANY_TILES, target, precision="fp16", pins={"matmul": config})


WARP_SPECIALISED = "v1:m=64,n=64,k=64,warps=4,stages=3,tma=2,teams=2,im2col=1"


@pytest.mark.skipif("cuda" not in GPU_TARGETS, reason="needs an NVIDIA GPU")
def test_warp_specialisation_is_right_on_cuda():
    case = convolution((5, 72, 61, 67), 72, (3, 3), pads=[1] * 4, pooled=True)
    check(case, "cuda", precision="fp16", pins={"matmul": WARP_SPECIALISED})


@pytest.mark.parametrize(
    ("name", "config", "offsets"),
    [("strides", TILE, 2), ("groups", TILE, 3), ("strides", WARP_SPECIALISED, 2)],
)
def test_the_image_is_copied_in_im2col_mode(name, config, offsets):
    program = passlens.compile(CONVOLUTIONS[name].prepared[0], "cuda:sm_90", "eager", "fp16", pins={"matmul": config})
    (assembly,) = assemblies(program)
    copies = re.findall(rf"cp\.async\.bulk\.tensor\.{offsets + 2}d[^;]*", assembly)
    assert copies and all(".im2col." in copy and copy.count("offset_") == offsets for copy in copies)
    assert "cp.async.cg" not in assembly


@pytest.mark.parametrize(
    ("case", "target"),
    [
        (convolution((2, 12, 7, 7), 8, (3, 3)), "interpreter"),
        (convolution((1, 8, 2, 300), 8, (1, 3), dilations=[1, 128]), "interpreter"),
        (convolution((1, 8, 2, 300), 8, (1, 3), strides=[1, 9]), "interpreter"),
        (convolution((1, 48, 2, 40), 48, (1, 3), pads=[0, 17] * 2, group=2), "interpreter"),
        (CONVOLUTIONS["strides"], "cuda:sm_120"),
    ],
    ids=["unaligned channels", "a long dilation", "a long stride", "groups with much padding", "another GPU"],
)
def test_a_convolution_that_does_not_suit_is_told_why_not(case, target):
    with pytest.raises(passlens.Error, match="im2col needs an sm_90 GPU"):
        passlens.compile(case.prepared[0], target, "eager", "fp16", pins={"matmul": TILE})


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_an_infinity_reaches_only_the_results_that_read_it(target):
    """A step is deeper than a group, so its last channels must be zeros in both operands."""

    def build(m):
        image, w = m.normal(1, 48, 6, 6), m.weights(48, 24, 3, 3)
        image[0, 24, 2, 2], w[3, 0, 1, 1] = np.inf, -np.inf
        return m.Conv(m.Neg(m.input(value=image)), w, group=2, pads=[1] * 4)

    proto, feeds, expected = Case(build).prepared
    (actual,) = passlens.compile(proto, target, "eager", "fp16", pins={"matmul": TILE}).run(feeds).values()
    np.testing.assert_allclose(actual, *expected.values(), atol=0.02)


def compiled_for_a_range(target, *image):
    m = RangedModel()
    proto = m.proto(m.Conv(m.Tanh(m.tensor(*image)), m.weights(8, 16, 3, 3), pads=[1] * 4))
    return passlens.compile(proto, target, "eager", "fp16", dim_params={"n": "4..5"}, pins={"matmul": TILE}), m, proto


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_range_of_batch_sizes_is_right(target):
    check_sizes(*compiled_for_a_range(target, "n", 16, 9, 7), [{"n": 4}, {"n": 5}], 5e-3)


def test_an_image_whose_edge_moves_is_left_to_pointers():
    with pytest.raises(passlens.Error, match="im2col needs"):
        compiled_for_a_range("interpreter", 2, 16, "n", 7)


def tried(case, mode="balanced", precision="fp16", target="cuda:sm_90"):
    """Returns the configs that a mode tries for the case's convolution, with the heuristic's pick first."""
    m = Model()
    (problem,) = (x for x in find_problems(after(m, case.build(m), precision=precision)) if x.kernel.family == "matmul")
    return plan(problem, find_target(target).arch, Options(mode=Mode(mode))).configs


def test_balanced_mode_tries_four_tiles_with_im2col_and_one_with_pointers():
    configs = tried(convolution((8, 128, 40, 40), 128, (3, 3), pads=[1] * 4))
    assert ["im2col" in config for config in configs] == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("case", "details"),
    [
        (convolution((8, 104, 40, 40), 128, (3, 3)), {}),
        (convolution((1, 512, 9, 9), 512, (3, 3)), {}),
        (convolution((8, 128, 40, 40), 128, (1, 1)), {}),
        (convolution((8, 128, 40, 40), 128, (3, 3)), {"precision": "native"}),
        (convolution((8, 128, 40, 40), 128, (3, 3)), {"target": "cuda:sm_80"}),
    ],
    ids=["part of a line", "few results and a long K", "a plain matrix", "float32", "another GPU"],
)
def test_the_heuristic_picks_another_schedule(case, details):
    assert "im2col" not in tried(case, "eager", **details)[0]


@pytest.mark.parametrize(("size", "is_peeled"), [(65, True), (64, False)])
@pytest.mark.parametrize("taps", [1, 3])
def test_a_few_pixels_beyond_a_wave_are_peeled(taps, size, is_peeled):
    case = convolution((4, 512, size, size), 256, (taps, taps), pads=[taps // 2] * 4, pooled=True)
    assert any("peel" in config for config in tried(case)) == is_peeled


@pytest.mark.parametrize(("channels", "is_one_step"), [(24, True), (16, False)])
def test_taps_that_straddle_steps_are_taken_at_once(channels, is_one_step):
    case = convolution((16, 4 * channels, 28, 28), 96, (3, 3), group=4, pads=[1] * 4)
    assert (",k=256," in tried(case, "eager")[0]) == is_one_step
