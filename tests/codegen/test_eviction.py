"""Which loads are marked as the first to leave the cache."""

import re

import pytest

import passlens
from tests.support.graphs import Model

TILE = "v1:m=64,n=64,k=64,warps=4,stages=3"


def loads(rows, terms, columns, config, instruction):
    """For each such instruction of a product between two others, whether it is marked."""
    m = Model()
    x = m.Relu(m.MatMul(m.input(rows, 8), m.weights(8, terms)))
    y = m.MatMul(m.Relu(m.MatMul(x, m.weights(terms, columns))), m.weights(columns, 8))
    profile = passlens.compile(m.proto(y), "cuda:sm_90", "eager", "fp16", pins={"matmul": config}).profile
    (problem,) = (each for each in profile.runs[0].problems if each.name == f"gemm m{rows} n{columns} k{terms}")
    ptx = profile.artifacts[problem.winner.artifacts["assembly"]]
    found = [".L2::cache_hint" in line for line in re.findall(rf"{re.escape(instruction)}\S*", ptx)]
    assert found
    return found


@pytest.mark.parametrize(
    ("rows", "terms", "columns", "first", "second"),
    [
        (64, 512, 512, False, True),
        (64, 256, 64, False, False),
        (16384, 512, 64, True, False),
        (16384, 512, 1024, False, False),
    ],
    ids=["large weights", "small weights", "large rows that few tiles read", "large rows that many tiles read"],
)
def test_the_copy_engine_marks_the_factor_that_is_read_once(rows, terms, columns, first, second):
    marked = loads(rows, terms, columns, f"{TILE},tma=1", "cp.async.bulk.tensor")
    assert (set(marked[::2]), set(marked[1::2])) == ({first}, {second})


def test_plain_loads_of_weights_are_marked_and_those_of_rows_are_not():
    marked = loads(8, 512, 512, "v1:m=8,n=16,k=512,warps=8,stages=1,sliced=1", "ld.global")
    assert marked == [True] * 4 + [False] * 2


def test_a_pipeline_of_pointers_is_never_marked():
    """ptxas could give it registers that it never set."""
    assert not any(loads(64, 512, 512, TILE, "cp.async.cg"))
