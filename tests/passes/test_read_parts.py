"""A matmul reads the parts of a concatenation that no kernel can store in place."""

import numpy as np
import pytest

import passlens
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after, kernels
from tests.support.ranged_graphs import RangedModel, session_of


def concatenated(m, shapes=((3, 7, 24), (3, 7, 72), (3, 7, 8)), axis=2, columns=19):
    x = m.Concat(*(m.input(value=m.normal(*shape, dtype=np.float16)) for shape in shapes), axis=axis)
    depth = sum(shape[-1] for shape in shapes) if axis == len(shapes[0]) - 1 else shapes[0][-1]
    return m.MatMul(x, m.weights(depth, columns).astype(np.float16))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "config",
    [
        "m=16,n=16,k=32,warps=4,stages=3",
        "m=64,n=32,k=64,warps=4,stages=3,tma=1",
        "m=16,n=16,k=32,warps=2,stages=2,split=2",
    ],
)
def test_steps_may_straddle_the_parts(config, target):
    check(Case(concatenated, kernels=1), target, pins={"matmul": f"v1:{config}"})


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("shapes", "axis"), [(((5, 40), (1, 40), (20, 40)), 0), (((1, 64), (1, 72)), 1)], ids=["rows", "GEMV"]
)
def test_other_shapes(shapes, axis, target):
    check(Case(lambda m: concatenated(m, shapes, axis), kernels=1), target)


@pytest.mark.parametrize(
    "options", [{"shapes": ((9, 20), (9, 20)), "axis": 1}, {"columns": 4096}], ids=["unaligned", "wide"]
)
def test_a_copy_stays_where_it_is_faster(options):
    m = Model()
    assert kernels(after(m, concatenated(m, **options))) == ["concat_kernel", "gemm_kernel"]


@pytest.mark.parametrize("target", ["hip:gfx942", "hip:gfx1100"])
def test_amd_copies_the_parts(target):
    (run,) = passlens.compile(Case(concatenated).prepared[0], target, "eager").profile.runs
    assert [launch.name for launch in run.launches] == ["concat_kernel", "gemm_kernel"]


def test_the_parts_are_loaded_as_vectors_in_the_pipeline():
    pins = {"matmul": "v1:m=64,n=32,k=32,warps=4,stages=3"}
    profile = passlens.compile(Case(concatenated).prepared[0], "cuda:sm_90", "eager", pins=pins).profile
    assembly = profile.artifacts[profile.runs[0].problems[0].winner.artifacts["assembly"]]
    assert "cp.async.cg" in assembly
    assert "ld.global" not in assembly


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_parts_are_read_for_a_range_of_sizes(target):
    m = RangedModel()
    parts = (m.Relu(m.linear(m.tensor("n", 8), 8, width)) for width in (16, 40))
    proto = m.proto(m.MatMul(m.Concat(*parts, axis=1), m.weights(56, 9)))
    with passlens.compile(proto, target, "eager", "fp16", dim_params={"n": "1..20"}, fallback=False) as program:
        assert all(problem.family == "matmul" for run in program.profile.runs for problem in run.problems)
        for size in (1, 13, 20):
            feeds = m.feeds_at(n=size)
            (result,), (expected,) = program.run(feeds).values(), session_of(proto).run(None, feeds)
            assert np.linalg.norm(result - expected) < 2e-3 * np.linalg.norm(expected)
