"""Sliced-K matmuls, in which each warp sums its own slice of K."""

import re

import pytest

import passlens
from tests.support.harness import GPU_TARGETS, Case, check

CONFIGS = [
    "v1:m=8,n=16,k=64,warps=2,stages=2,sliced=1",
    "v1:m=32,n=32,k=256,warps=4,stages=1,sliced=1",
    "v1:m=16,n=16,k=512,warps=16,stages=8,sliced=1",
]


def matmul(m, rows=11, terms=328, columns=41):
    return m.Relu(m.linear(m.Relu(m.input(rows, terms)), terms, columns))


def decoder_block(m, rows=9, width=264):
    """Builds a residual, a norm that is folded into the matmuls around it, and a gated GEMM."""
    x = m.Add(m.input(rows, width), m.MatMul(m.input(rows, width), m.weights(width, width)))
    mean_square = m.ReduceMean(m.Mul(x, x), axes=[-1])
    normed = m.Mul(m.Div(x, m.Sqrt(m.Add(mean_square, 1e-5))), m.normal(width))
    gate, up = (m.MatMul(normed, m.weights(width, 40)) for _ in range(2))
    return m.Mul(m.Mul(gate, m.Sigmoid(gate)), up)


def padded_convolution(m):
    return m.Conv(m.Relu(m.input(1, 80, 5, 7)), m.weights(64, 40, 3, 3), pads=[1, 1, 1, 1], group=2)


def odd_sum(m):
    return m.MatMul(m.Transpose(m.input(131, 3)), m.weights(131, 20))


CASES = [Case(matmul), Case(decoder_block, kernels=2), Case(padded_convolution), Case(odd_sum)]


def winner(build, target="cuda:sm_90", precision="fp16", **options):
    """Returns the winner of the last problem, and its assembly."""
    profile = passlens.compile(Case(build).prepared[0], target, "eager", precision, **options).profile
    candidate = profile.runs[0].problems[-1].winner
    return candidate, profile.artifacts[candidate.artifacts["assembly"]]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.build.__name__)
def test_tiles_may_hang_over_every_edge(case, config, target):
    check(case, target, precision="fp16", pins={"matmul": config})


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_it_takes_bf16(target):
    check(CASES[1], target, precision="bf16", pins={"matmul": CONFIGS[0]})


@pytest.mark.parametrize(("arch", "precision"), [("sm_80", "bf16"), ("sm_90", "fp16"), ("sm_120", "fp16")])
def test_operands_reach_the_tensor_cores_without_shared_memory(arch, precision):
    """This relies on the layout that Triton gives a load, which Triton does not promise."""
    candidate, ptx = winner(lambda m: matmul(m, 8, 1024, 512), f"cuda:{arch}", precision)
    assert "sliced=1" in candidate.config
    before_the_sums = ptx[: ptx.rindex("mma.sync")]
    assert not re.search(r"\.shared|shfl|bar\.sync", before_the_sums[before_the_sums.index(".entry") :])
    if arch == "sm_90":
        assert ptx.index("ld.global") < ptx.index("griddepcontrol.wait"), "weights are loaded before the wait"


@pytest.mark.parametrize(("rows", "width", "is_sliced"), [(1, 512, True), (32, 512, True), (33, 512, False)])
def test_the_heuristic_picks_sliced_k_for_skinny_gemms(rows, width, is_sliced):
    candidate, _ = winner(lambda m: matmul(m, rows, width, width))
    assert ("sliced=1" in candidate.config) == is_sliced


def test_a_classifier_of_one_row_is_a_gemv():
    candidate, _ = winner(lambda m: matmul(m, 1, 2048, 1000))
    assert candidate.config.startswith("v1:m=1,")


def test_balanced_tries_both_schedules():
    (run,) = passlens.compile(CASES[0].prepared[0], "interpreter", "balanced", "fp16").profile.runs
    built = [each.config for each in run.problems[-1].candidates if not each.outcome.skipped]
    assert {"sliced=1" in config for config in built} == {True, False}


@pytest.mark.parametrize(
    ("target", "precision", "config", "message"),
    [
        ("hip:gfx942", "fp16", CONFIGS[0], "needs NVIDIA's tensor cores"),
        ("cuda:sm_90", "native", CONFIGS[0], "needs fp16 or bf16"),
        ("cuda:sm_90", "fp16", "v1:m=8,n=16,k=64,warps=4,stages=2,sliced=1", "k must be a power of two, 128 or more"),
        ("cuda:sm_90", "fp16", CONFIGS[0] + ",split=2", "takes no split"),
    ],
)
def test_a_pin_that_cannot_be_sliced_says_why(target, precision, config, message):
    with pytest.raises(passlens.Error, match=message):
        winner(matmul, target, precision, pins={"matmul": config})
