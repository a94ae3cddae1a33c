"""Overlapping windows taken in strips."""

import pytest

import passlens
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, check


def pinned(strip):
    return {"reduce": f"v1:rows=64,warps=2,columns=1,strip={strip}"}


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


def test_convolutions_and_pools_are_taken_in_strips():
    profile = passlens.compile(CASES["overlapping_windows"].prepared[0], "cuda:sm_90", pins=pinned(4)).profile
    sources = [profile.artifacts[problem.winner.artifacts["source"]] for problem in profile.runs[0].problems]
    assert sum("first = " in source for source in sources) == 4


def test_a_strip_loads_each_pixel_and_each_tap_once():
    profile = compiled(depthwise, pins=pinned(8))
    (problem,) = profile.runs[0].problems
    source = profile.artifacts[problem.winner.artifacts["source"]]
    # A line of 14 is two strips of 7.
    assert [source.count(text) for text in ("tl.load(in0", "tl.load(in1", "tl.store(")] == [9, 3, 7]


def test_strips_are_not_built_where_windows_hardly_overlap(tmp_path):
    listed = tmp_path / "list.json"
    listed.write_text('{"lists": {"reduce": {"any": ["v1:rows=64,warps=2,columns=1,strip=4"]}}}')
    (problem,) = compiled(lambda m: depthwise(m, stride=2), "balanced", tune_list=str(listed)).runs[0].problems
    (strips,) = (candidate for candidate in problem.candidates if "strip" in candidate.config)
    assert (strips.outcome, strips.reason) == (Outcome.PRUNED, "it has no overlapping windows to take in strips")
