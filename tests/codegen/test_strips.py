"""Depthwise convolutions and pools in which a thread computes a strip of neighbouring windows."""

import pytest

import passlens
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.counting_interpreter import counting_interpreter
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check


def pinned(strip, rows=64):
    return {"reduce": f"v1:rows={rows},warps=2,columns=1,strip={strip}"}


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


def test_convolutions_and_pools_are_computed_in_strips():
    """A thread that computes several windows leaves fewer blocks to launch."""

    def grids(strip):
        pins = pinned(strip, rows=2)
        profile = passlens.compile(CASES["overlapping_windows"].prepared[0], "cuda:sm_90", pins=pins).profile
        return [problem.winner.grid for problem in profile.runs[0].problems]

    assert sum(in_strips < alone for in_strips, alone in zip(grids(4), grids(1), strict=True)) == 4


def test_a_strip_loads_each_pixel_and_each_tap_once():
    """A line of 14 is two strips of 7. Each reads 3 x 9 pixels, less the padding, and 3 x 3 taps."""
    with counting_interpreter() as counts:
        check(Case(depthwise), "interpreter", pins=pinned(8))
        loads = counts()["loads"]
    input_lines, pixels_in_a_line = 3 * 14 - 2, 2 * 9 - 2
    assert loads == 32 * (input_lines * pixels_in_a_line + 14 * 2 * 9)


def test_strips_are_not_built_where_windows_hardly_overlap(tmp_path):
    listed = tmp_path / "list.json"
    listed.write_text('{"lists": {"reduce": {"any": ["v1:rows=64,warps=2,columns=1,strip=4"]}}}')
    (problem,) = compiled(lambda m: depthwise(m, stride=2), "balanced", tune_list=str(listed)).runs[0].problems
    (strips,) = (candidate for candidate in problem.candidates if "strip" in candidate.config)
    assert strips.outcome is Outcome.PRUNED
    assert strips.reason == "strips need overlapping windows, as in pooling or a depthwise convolution"
