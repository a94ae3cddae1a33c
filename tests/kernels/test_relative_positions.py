"""An attention computes relative position terms itself, so that no matmul stores them."""

import numpy as np
import pytest

import passlens
from passlens.ir.evaluate import evaluate_graph
from passlens.kernels.problems import find_problems
from passlens.profile.record import Outcome
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after
from tests.support.ranged_graphs import RangedModel, check_sizes
from tests.support.relative_graphs import BUCKETS, HEAD, HEADS, disentangled, one_table, shifted, swapped

pytestmark = pytest.mark.usefixtures("small_masks_are_read_ahead")

TMA = "v1:queries=64,keys=64,warps=4,stages=2,tma=2"
SMALL = "v1:queries=32,keys=32,warps=2,stages=1"
TOKENS = np.arange(260)
# Each entry has a graph, its number of terms, and a config.
GRAPHS = {
    "both terms": (disentangled, 2, TMA),
    "more keys than queries": (lambda m: disentangled(m, 33, 100, head=24), 2, SMALL),
    "one tile": (lambda m: disentangled(m, 50, 40), 2, TMA),
    "padded": (lambda m: disentangled(m, 260, 260, [(TOKENS > 70) & (TOKENS < 150)]), 2, TMA),
    "briefly padded": (lambda m: disentangled(m, 40, 40, [np.arange(40) < 9, np.zeros(40)]), 2, SMALL),
    "shifted": (shifted, 1, TMA),
    "shifted by a concatenation": (lambda m: shifted(m, 35, by_concat=True), 1, SMALL),
    "one table": (one_table, 1, SMALL),
}


def terms_of(build, precision="fp16"):
    m = Model()
    problems = find_problems(after(m, build(m), precision=precision))
    (core,) = (problem.kernel.core for problem in problems if problem.kernel.family == "attention")
    return len(core.relative_terms), sum(problem.kernel.family == "matmul" for problem in problems)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", GRAPHS)
def test_the_terms_are_computed_in_the_attention(name, target):
    build, terms, config = GRAPHS[name]
    assert terms_of(build) == (terms, 0)
    check(Case(build), target, precision="fp16", pins={"attention": config})


@pytest.mark.parametrize(
    ("build", "precision"),
    [
        (disentangled, "native"),
        (lambda m: disentangled(m, pick=lambda distances: np.cumsum(distances, 0) % BUCKETS), "fp16"),
        (lambda m: shifted(m, first=1), "fp16"),
    ],
    ids=["float32", "indices that vary along a diagonal", "a shift that reads the padding"],
)
def test_other_terms_keep_their_matmuls(build, precision):
    terms, matmuls = terms_of(build, precision)
    assert terms == 0 and matmuls > 0


def test_numpy_evaluates_the_terms():
    case = Case(lambda m: disentangled(m, 33, 50))
    _, feeds, expected = case.prepared
    m = Model()
    (actual,) = evaluate_graph(after(m, case.build(m), precision="fp16"), feeds).values()
    np.testing.assert_allclose(actual, *expected.values(), atol=3e-3)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_range_of_lengths(target):
    m = RangedModel()
    q, k, v = (m.Tanh(m.tensor(1, HEADS, "n", HEAD)) for _ in "qkv")
    positions = m.positions(q, 2)
    indices = m.Clip(m.Add(m.Sub(m.Unsqueeze(positions, [1]), positions), 5), 0, BUCKETS - 1)
    indices = m.Expand(indices, m.shape(1, HEADS, m.size(q, 2), m.size(q, 2)))
    of_query, of_key = (m.GatherElements(m.MatMul(x, m.weights(HEAD, BUCKETS)), indices, axis=3) for x in (q, k))
    proto = m.proto(m.MatMul(m.Softmax(m.Add(m.MatMul(q, swapped(m, k)), m.Add(of_query, swapped(m, of_key)))), v))
    with passlens.compile(proto, target, "eager", "fp16", dim_params={"n": "56..70"}) as program:
        assert all(problem.family != "matmul" for problem in program.profile.runs[0].problems)
        check_sizes(program, m, proto, [{"n": 57}, {"n": 70}], tolerance=1e-2)


def test_two_blocks_fit_on_a_multiprocessor_with_no_spill():
    proto = Case(lambda m: disentangled(m, 192, 192, head=64)).prepared[0]
    (run,) = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins={"attention": TMA}).profile.runs
    (winner,) = (problem.winner for problem in run.problems if problem.family == "attention")
    assert (winner.occupancy.blocks, winner.spill_bytes) == (2, 0)


def test_blackwell_builds_its_first_pick():
    proto = Case(lambda m: shifted(m, 130)).prepared[0]
    (run,) = passlens.compile(proto, "cuda:sm_100", "eager", "fp16").profile.runs
    assert not [candidate.config for _, candidate in run.candidates() if candidate.outcome is Outcome.COMPILE_ERROR]


def test_a_tile_that_is_not_square_is_refused():
    pins = {"attention": "v1:queries=64,keys=32,warps=4,stages=2"}
    with pytest.raises(passlens.Error, match="relative position terms need as many keys as queries"):
        passlens.compile(Case(disentangled).prepared[0], "interpreter", "eager", "fp16", pins=pins)
