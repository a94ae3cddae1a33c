"""Matmuls read gathered rows and experts' weights in place, and many tokens are grouped by expert."""

import functools

import numpy as np
import pytest

import passlens
from passlens.ir import ops
from passlens.kernels.dataflow import operand_indices
from passlens.kernels.problems import find_problems
from passlens.passes.matmul import group_tokens
from passlens.passes.matmul.pair_products import pair_products
from passlens.passes.matmul.split_chunks import split_chunks
from passlens.passes.simplify.eliminate_common_subexpressions import eliminate_common_subexpressions
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.operand_graphs import experts, gated_experts, gathered_rows, gathered_rows_and_weights
from tests.support.padding import evaluate_padded, optimised, plan_of
from tests.support.passes import after, kernels
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of


@pytest.fixture
def _any_grouping_pays(monkeypatch):
    monkeypatch.setattr(group_tokens, "_GEMV_PENALTY", 2**40)


def kernels_of(build, **options):
    m = Model()
    return kernels(after(m, build(m, **options), precision="fp16"))


def test_no_kernel_copies_the_chosen_weights():
    assert kernels_of(experts) == ["tanh_kernel", "gather_gemm_relu"]


def test_gathered_rows_are_copied_only_for_a_wide_matmul():
    assert kernels_of(gathered_rows)[1:] == ["gather_gemm_add"]
    assert kernels_of(gathered_rows, columns=4096)[1:] == ["gather_kernel", "gemm_add"]


def test_a_gather_along_k_is_copied():
    def build(m):
        return m.MatMul(m.Gather(m.input(40, 64), m.input(value=m.random.permutation(64)), axis=1), m.weights(64, 24))

    assert kernels_of(build) == ["gather_kernel", "gemm_kernel"]


def test_the_tuner_knows_which_buffers_hold_an_operands_indices():
    m = Model()
    kernel = find_problems(after(m, gathered_rows_and_weights(m)))[-1].kernel
    assert {kernel.buffers[at].size: size for at, size in operand_indices(kernel).items()} == {60: 50, 3: 4}


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "config",
    [
        "m=16,n=16,k=32,warps=4,stages=3,split=2",
        "m=64,n=32,k=32,warps=4,stages=3,tma=2,persist=1",
    ],
)
def test_a_gemm_gathers_both_operands(config, target):
    check(Case(gathered_rows_and_weights, kernels=2), target, precision="fp16", pins={"matmul": f"v1:{config}"})


@pytest.mark.parametrize("arch", ["cuda:sm_90", "hip:gfx942"])
def test_gathered_operands_are_loaded_as_vectors(arch):
    m = Model()
    proto, pins = m.proto(gathered_rows_and_weights(m)), {"matmul": "v1:m=32,n=32,k=32,warps=2,stages=2"}
    profile = passlens.compile(proto, target=arch, mode="eager", precision="fp16", pins=pins).profile
    assembly = profile.artifacts[profile.runs[0].problems[-1].winner.artifacts["assembly"]]
    vector, single = ("cp.async.cg", "ld.global.b16") if arch == "cuda:sm_90" else ("_load_dwordx4", "_load_ushort")
    assert vector in assembly
    assert single not in assembly


ROUTINGS = {
    "random": np.random.default_rng(0).integers(-4, 4, (37, 2)),
    "one expert": np.full((37, 2), 2),
    "whole tiles": np.arange(64).reshape(32, 2) % 4,
    "one token over each tile": np.arange(68).reshape(34, 2) % 4,
}


@pytest.mark.usefixtures("_any_grouping_pays")
@pytest.mark.parametrize("routing", ROUTINGS)
def test_grouping_keeps_the_result_under_any_routing(routing):
    m, chosen = Model(), ROUTINGS[routing]
    graph = after(m, experts(m, len(chosen), chosen=chosen), group_tokens.group_tokens)
    (matmul,) = (node for node in graph.nodes if isinstance(node.op, ops.Dot))
    assert matmul.shape[-2] == 16


def test_few_tokens_are_not_grouped():
    assert not any("sort" in name for name in kernels_of(experts, tokens=4, depth=2048, columns=1024))


@pytest.mark.usefixtures("_any_grouping_pays")
def test_weights_times_a_column_are_grouped_too():
    """This is how PyTorch exports the experts of transformers."""
    m = Model()
    weights = m.GatherND(m.normal(4, 24, 16), m.input(value=m.random.integers(-4, 4, (40, 1))))
    graph = after(m, m.MatMul(weights, m.input(40, 16, 1)), group_tokens.group_tokens)
    assert [node.shape[1:] for node in graph.nodes if isinstance(node.op, ops.Dot)] == [(16, 24)]


@pytest.mark.usefixtures("_any_grouping_pays")
def test_grouped_tokens_run_on_the_cpu():
    run = check(Case(lambda m: experts(m, 37)), "cpu")
    assert [problem.name for problem in run.problems if problem.family == "matmul"] == ["gemm b8 m16 n24 k64"]


@pytest.mark.usefixtures("_any_grouping_pays")
def test_tokens_are_grouped_for_a_range_of_sizes():
    m = RangedModel()
    weights = m.Gather(m.normal(2, 16, 8), m.tensor("n", 2, below=2))
    proto = m.proto(m.MatMul(m.tensor("n", 1, 1, 16), weights))
    plan = optimised(plan_of(proto, {"n": "1..9"}), "cuda:sm_90")
    assert "sort_kernel" in kernels(plan.padded[0].graph)
    for tokens in (1, 4, 9):
        assert_agrees(functools.partial(evaluate_padded, plan), session_of(proto), m.feeds_at(n=tokens))


FORMS = ["apart", "halves", "alternate"]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("form", FORMS)
def test_an_experts_gate_and_up_are_one_gemv(form, target):
    run = check(Case(lambda m: gated_experts(m, 3, form), kernels=2), target, precision="fp16")
    assert run.problems[0].winner.config.startswith("v1:m=1,")


@pytest.mark.usefixtures("_any_grouping_pays")
@pytest.mark.parametrize("target", TARGETS)
def test_grouped_tokens_go_through_gated_experts(target):
    check(Case(lambda m: gated_experts(m, 13, "alternate")), target)


@pytest.mark.usefixtures("_any_grouping_pays")
@pytest.mark.parametrize("form", FORMS)
def test_grouped_tokens_stay_in_their_tiles_between_matmuls(form):
    m = Model()
    passes = group_tokens.group_tokens, eliminate_common_subexpressions, split_chunks, pair_products
    after(m, gated_experts(m, 13, form), *passes)
    m = Model()
    names = kernels(after(m, gated_experts(m, 13, form), precision="fp16"))
    assert names.count("sort_kernel") == 2
    first, second = (number for number, name in enumerate(names) if "gemm" in name)
    assert second - first == (2 if form == "halves" else 1)


def test_gated_experts_serve_a_range_of_sizes():
    m = RangedModel()
    x, chosen = m.tensor("n", 1, 1, 16), m.tensor("n", 2, below=3)
    gate, up = (m.MatMul(x, m.Gather(m.normal(3, 16, 6), chosen)) for _ in range(2))
    proto = m.proto(m.Mul(m.Sigmoid(gate), up))
    plan = optimised(plan_of(proto, {"n": "1..5"}), "cuda:sm_90")
    assert sum("gemm" in name for name in kernels(plan.padded[0].graph)) == 1
    for tokens in (1, 3, 5):
        assert_agrees(functools.partial(evaluate_padded, plan), session_of(proto), m.feeds_at(n=tokens))


def mixed_experts(m, shares, inner=96):
    """Adds the results of each token's three experts in the proportions that `shares(logits)` gives."""
    logits, chosen = m.TopK(m.input(2, 5), [3], outputs=2)
    results = m.MatMul(m.Tanh(m.input(2, 3, 1, inner)), m.Gather(m.normal(5, inner, 19, scale=0.1), chosen))
    return m.ReduceSum(m.Mul(m.Squeeze(results, [2]), m.Unsqueeze(shares(logits), [2])), [1])


def normalised_again(m, logits):
    shares = m.Slice(m.Softmax(m.Concat(logits, logits, axis=1)), [0], [3], [1])
    return m.Div(shares, m.ReduceSum(shares, [1]))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("config", ["m=1,n=4,k=256,warps=1,stages=8", "m=16,n=16,k=64,warps=4,stages=3,tma=1"])
def test_one_gemv_adds_up_a_tokens_experts(config, target):
    run = check(Case(lambda m: mixed_experts(m, m.Softmax)), target, precision="fp16", pins={"matmul": f"v1:{config}"})
    assert run.problems[-1].name == "gemm b2 m1 n19 k288"
    assert len(run.problems) == 4  # with the sort, the softmax and the tanh


@pytest.mark.parametrize(
    ("shares", "inner", "is_summed"),
    [(normalised_again, 96, True), (lambda m, logits: m.Exp(logits), 96, False), (normalised_again, 40, False)],
    ids=["normalised again", "of any size", "not in whole vectors"],
)
def test_only_shares_of_1_move_before_the_gemv(shares, inner, is_summed):
    m = Model()
    graph = after(m, mixed_experts(m, functools.partial(shares, m), inner), group_tokens.group_tokens)
    assert [node.inputs[0].shape[-1] for node in graph.nodes if isinstance(node.op, ops.Dot)] == [
        3 * inner if is_summed else inner
    ]
