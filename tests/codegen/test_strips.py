"""Depthwise convolutions and pools in which a thread computes a strip of neighbouring windows."""

import pytest

import passlens
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.counting_interpreter import counting_interpreter
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.image_graphs import conv, image
from tests.support.ranged_graphs import RangedModel, check_sizes


def pinned(strip, rows=64, columns=1):
    return {"reduce": f"v1:rows={rows},warps=2,columns={columns},strip={strip}"}


def depthwise(m, stride=1):
    x = m.Transpose(m.input(1, 14, 14, 32), perm=[0, 3, 1, 2])
    return m.Conv(x, m.weights(32, 1, 3, 3), group=32, pads=[1] * 4, strides=[stride] * 2)


def compiled(build, mode="eager", **options):
    m = Model()
    return passlens.compile(m.proto(build(m)), "cuda:sm_90", mode, **options).profile


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("strip", [1, 2, 3, 8, 100])
def test_strips_of_any_length(target, strip):
    check(CASES["overlapping_windows"], target, pins=pinned(strip))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("strip", [1, 3, 8])
def test_strips_of_whole_windows(target, strip):
    check(CASES["overlapping_windows"], target, pins=pinned(strip, rows=128, columns=0))


def strided(m):
    x = m.Sub(image(m, 2, 6, 11, 13), 5.0)  # a maximum of negative numbers must ignore the tile's spare line
    smooth = m.Conv(x, m.weights(6, 1, 5, 3), m.normal(6), group=6, pads=[2, 1, 2, 1], strides=[2, 2])
    return m.Gelu(smooth), m.MaxPool(x, kernel_shape=[3, 3], pads=[1, 0, 0, 1], strides=[2, 2], ceil_mode=1)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("columns", [0, 1])
def test_strips_of_windows_with_a_stride(target, columns):
    run = check(Case(strided, opset=20), target, pins=pinned(4, rows=128, columns=columns))
    assert [problem.winner.grid for problem in run.problems[-2:]] == [2, 2]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("columns", [0, 1])
def test_strips_run_down_a_row_major_image(target, columns):
    def filtered(m):
        x = m.Sub(m.input(2, 3, 13, 10), 5.0)
        blurred = m.Conv(x, m.weights(3, 1, 5, 3), group=3, pads=[2, 1, 1, 1])
        return blurred, m.MaxPool(m.input(1, 2, 15, 8), kernel_shape=[3, 2], pads=[1, 0, 0, 0], strides=[2, 1])

    run = check(Case(filtered), target, pins=pinned(4, rows=128, columns=columns))
    # There are 2 x 3 x 10 columns of three strips, and 2 x 7 of two.
    assert [problem.winner.grid for problem in run.problems if problem.family == "reduce"] == [2, 1]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_gelu_after_strips_that_store_a_half_type(target):
    def mixer(m):
        x = m.Conv(image(m, 1, 8, 5, 9), m.weights(8, 1, 3, 3), m.normal(8), group=8, pads=[1] * 4)
        return conv(m, m.Gelu(x), 8, 8)

    check(Case(mixer, opset=20), target, precision="fp16", pins=pinned(4))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_whole_windows_over_a_range_of_sizes(target):
    m = RangedModel()
    x = conv(m, m.tensor("b", 4, "n", 9), 4, 6)
    proto = m.proto(m.Conv(x, m.weights(6, 1, 3, 3), group=6, pads=[1] * 4, strides=[2, 2]))
    sizes = {"b": "2..3", "n": "5..8"}
    with passlens.compile(proto, target, "eager", dim_params=sizes, pins=pinned(4, 128, 0)) as program:
        check_sizes(program, m, proto, [{"b": 2, "n": 5}, {"b": 3, "n": 6}, {"b": 2, "n": 8}])


def test_convolutions_and_pools_are_computed_in_strips():
    """A thread that computes several windows leaves fewer blocks to launch."""

    def grids(strip):
        pins = pinned(strip, rows=2)
        profile = passlens.compile(CASES["overlapping_windows"].prepared[0], "cuda:sm_90", pins=pins).profile
        return [problem.winner.grid for problem in profile.runs[0].problems]

    assert sum(in_strips < alone for in_strips, alone in zip(grids(4), grids(1), strict=True)) == 4


@pytest.mark.parametrize("columns", [0, 1])
def test_only_a_loop_over_the_filters_lines_prefetches_them(columns):
    profile = compiled(depthwise, pins=pinned(8, rows=128, columns=columns))
    (problem,) = profile.runs[0].problems
    assert ("prefetch.L2" in profile.artifacts[problem.winner.artifacts["assembly"]]) == bool(columns)


def test_a_strip_loads_each_pixel_and_each_tap_once():
    """A line of 14 is two strips of 7. Each reads 3 x 9 pixels, less the padding, and 3 x 3 taps."""
    with counting_interpreter() as counts:
        check(Case(depthwise), "interpreter", pins=pinned(8))
        loads = counts()["loads"]
    input_lines, pixels_in_a_line = 3 * 14 - 2, 2 * 9 - 2
    assert loads == 32 * (input_lines * pixels_in_a_line + 14 * 2 * 9)


def test_strips_are_not_built_where_windows_do_not_overlap(tmp_path):
    listed = tmp_path / "list.json"
    listed.write_text('{"lists": {"reduce": {"any": ["v1:rows=64,warps=2,columns=1,strip=4"]}}}')
    (problem,) = compiled(lambda m: depthwise(m, stride=3), "balanced", tune_list=str(listed)).runs[0].problems
    (strips,) = (candidate for candidate in problem.candidates if "strip" in candidate.config)
    assert strips.outcome is Outcome.PRUNED
    assert strips.reason == "strips need overlapping windows, as in pooling or a depthwise convolution"


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("columns", [0, 1])
@pytest.mark.parametrize(("width", "dilation", "has_strips"), [(14, 2, True), (21, 3, True), (13, 2, False)])
def test_dilated_windows_share_loads_if_the_dilation_divides_the_line(width, dilation, has_strips, columns, target):
    def build(m):
        x, spread = image(m, 2, 6, 9, width), {"dilations": [dilation] * 2, "pads": [dilation] * 4}
        return m.Relu(m.Conv(x, m.weights(6, 1, 3, 3), m.normal(6), group=6, **spread))

    run = check(Case(build), target, pins=pinned(4, rows=128, columns=columns) if has_strips else {})
    blocks = run.problems[-1].winner.grid
    assert (
        blocks == -(-2 * 9 * 2 * dilation * 6 // 128) if has_strips else "strip" not in run.problems[-1].winner.config
    )
