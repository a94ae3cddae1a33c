"""Gated GEMMs, whose two matmuls share an epilogue, and GEMVs."""

import numpy as np
import pytest

import passlens
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.matmul_graphs import chunked, gated


def recurrence(m, kind, gates, batch=5, hidden=35, **attributes):
    w, r = m.normal(1, gates * hidden, 9, scale=0.3), m.normal(1, gates * hidden, hidden, scale=0.2)
    states = [m.input(1, batch, hidden) for _ in range(1 + (kind == "LSTM"))]
    arguments = m.input(4, batch, 9), w, r, m.normal(1, 2 * gates * hidden), "", *states
    return getattr(m, kind)(*arguments, hidden_size=hidden, outputs=1 + len(states), **attributes)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "config",
    [
        "v1:m=16,n=32,k=64,warps=4,stages=2",
        "v1:m=32,n=96,k=64,warps=4,stages=2,tma=2",
        "v1:m=16,n=256,k=64,warps=4,stages=2,tma=2,persist=1",
        "v1:m=32,n=32,k=32,warps=4,stages=2,split=4",
    ],
)
def test_gate_and_up_are_one_kernel(config, target):
    check(Case(gated, kernels=1), target, precision="fp16", pins={"matmul": config})


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_chunks_of_one_matmul_are_one_kernel(target):
    check(Case(chunked, kernels=1), target)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("config", ["v1:m=1,n=2,k=512,warps=2,stages=1", "v1:m=1,n=16,k=128,warps=1,stages=2"])
def test_a_gemv_without_tensor_cores(config, rows, target):
    def build(m):
        return m.Relu(m.linear(gated(m, rows, inner=13), 13, 21))

    check(Case(build, kernels=2), target, pins={"matmul": config})


def test_many_rows_need_tensor_cores():
    with pytest.raises(passlens.Error, match="is for up to 4 rows; this matmul has 37"):
        check(Case(gated), "interpreter", pins={"matmul": "v1:m=1,n=2,k=512,warps=2,stages=1"})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(("kind", "gates", "attributes"), [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1})])
def test_a_recurrent_step_is_one_launch(kind, gates, attributes, batch, target):
    run = check(Case(lambda m: recurrence(m, kind, gates, batch, **attributes)), target)
    if target != "cpu":
        # The inputs' matmul, four steps, and a copy into the model's shape for each state and each result.
        assert sum(problem.uses for problem in run.problems) <= 1 + 4 + 5
        assert run.weight_bytes < 4 * (4 * 40 * (40 + 9 + 8))  # all steps share one copy of the weights


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_an_infinite_input_leaves_no_nan_in_a_padded_state(target):
    def build(m):
        results = recurrence(m, "LSTM", 4)
        m.feeds["x2"][1, 0, 0] = np.inf
        return results

    check(Case(build), target)


def test_an_unaligned_k_is_padded_for_vector_loads():
    case = Case(lambda m: m.MatMul(m.Relu(m.input(512, 130)), m.weights(130, 1024)))
    run = check(case, "interpreter", precision="fp16", pins={"matmul": "v1:m=256,n=256,k=64,warps=8,stages=2"})
    assert [problem.name for problem in run.problems if problem.family == "matmul"] == ["gemm m512 n1024 k136"]


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
@pytest.mark.parametrize("rows", [1, 37])
def test_these_kernels_compile_for_gpus(rows, target):
    run = passlens.compile(Case(lambda m: gated(m, rows)).prepared[0], target, "eager", "fp16").profile.runs[0]
    ((_, candidate),) = run.candidates()
    assert candidate.message is None
    assert candidate.config.startswith("v1:m=1,") == (rows == 1)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("image", "filters", "taps"), [((2, 12, 19), 48, (3,)), ((1, 8, 5, 7), 10, (1, 1)), ((1, 8, 3), 16, (1,))]
)
def test_a_glu_joins_the_convolution_before_it(image, filters, taps, target):
    def build(m):
        y = m.Conv(m.Relu(m.input(*image)), m.weights(filters, image[1], *taps), m.normal(filters))
        value, gate = m.Split(y, axis=1, outputs=2)
        return m.Mul(m.Tanh(value), m.Sigmoid(gate))

    check(Case(build, kernels=2), target, precision="fp16")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("rows", [1, 9])
def test_chunks_of_a_matmul_with_4_bit_weights_are_one_kernel(rows, target):
    def build(m):
        packed, scales = m.random.integers(0, 256, (48, 2, 16), np.uint8), m.normal(96, scale=0.02)
        y = m.microsoft("MatMulNBits", m.input(rows, 64), packed, scales, K=64, N=48, bits=4, block_size=32)
        value, gate = m.Split(y, axis=1, outputs=2)
        return m.Mul(value, m.Sigmoid(gate))

    check(Case(build, kernels=1), target, precision="fp16")
