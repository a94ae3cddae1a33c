"""Warp-specialised kernels. The interpreter runs no Gluon, so without a GPU they are only built."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

import passlens
from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions
from passlens.kernels.problems import find_problems
from passlens.kernels.spaces.gpu.attention import AttentionConfig
from passlens.platforms import back_end_of, candidate
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after

CONFIG = "v1:m=128,n=64,k=64,warps=4,stages=3,tma=2,teams=2"


def feed_forward(m):
    """Builds matmuls with more tiles than an H100 has multiprocessors, so that both consumers take several."""
    x = m.Relu(m.input(2500, 136))
    gated = m.Mul(m.Tanh(m.linear(x, 136, 520)), m.MatMul(x, m.weights(136, 520)))
    return m.Add(m.linear(gated, 520, 136), x)


def test_the_producer_and_the_consumers_are_separate_warp_groups():
    proto = Case(feed_forward).prepared[0]
    profile = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins={"matmul": CONFIG}).profile
    matmuls = [problem.winner for problem in profile.runs[0].problems if problem.family == "matmul"]
    assert [(winner.block, winner.spill_bytes) for winner in matmuls] == [(384, 0)] * 2
    for winner in matmuls:
        assembly = profile.artifacts[winner.artifacts["assembly"]]
        assert all(word in assembly for word in ("setmaxnreg", "wgmma.mma_async", "cp.async.bulk.tensor"))


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
def test_consumer_warp_groups_give_the_right_result():
    check(Case(feed_forward), "cuda", precision="fp16", pins={"matmul": CONFIG})


def batched(m):
    return m.Gelu(m.MatMul(m.Relu(m.input(5, 700, 200)), m.Transpose(m.Relu(m.input(5, 1100, 200)), perm=[0, 2, 1])))


def stored_in_a_concatenation(m):
    x = m.Relu(m.input(9000, 64))
    parts = m.Sigmoid(m.linear(x, 64, 608)), m.Tanh(m.linear(m.Relu(m.input(9000, 72)), 72, 48))
    return m.linear(m.Concat(*parts, axis=1), 656, 40)


def quantised(m):
    x = m.DequantizeLinear(m.input(value=m.random.integers(-99, 99, (9000, 320), np.int8)), np.float32(0.02))
    weights = m.DequantizeLinear(m.random.integers(-99, 99, (320, 528), np.int8), np.float32(0.001))
    return m.Relu(m.MatMul(x, weights))


def swapped_bias(m):
    pairs = m.Slice(m.Reshape(m.input(520), [-1, 2]), [-1], [-3], [1], [-1])
    return m.Add(m.MatMul(m.Relu(m.input(9000, 64)), m.weights(64, 520)), m.Reshape(pairs, [520]))


GEMMS = {x.__name__: Case(x, 20) for x in (feed_forward, batched, stored_in_a_concatenation, quantised, swapped_bias)}
SCHEDULES = {
    "ping-pong": "v1:m=128,n=128,k=64,warps=4,stages=5,tma=2,teams=2",
    "cooperative": "v1:m=128,n=256,k=64,warps=4,stages=4,tma=2,teams=2",
    "peeled": "v1:m=128,n=256,k=64,warps=4,stages=4,tma=2,peel=1,teams=2",
    "one consumer": "v1:m=64,n=64,k=64,warps=4,stages=3,tma=2,teams=1",
}


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", GEMMS)
def test_each_schedule_gives_the_right_result_on_cuda(name, schedule):
    precision = "bf16" if schedule == "peeled" else "fp16"
    check(GEMMS[name], "cuda", precision=precision, pins={"matmul": SCHEDULES[schedule]})


@pytest.mark.parametrize("name", GEMMS)
def test_consumers_that_share_a_tile_run_one_copy_of_the_code(name):
    pins = {"matmul": SCHEDULES["cooperative"]}
    profile = passlens.compile(GEMMS[name].prepared[0], "cuda:sm_90", "eager", "fp16", pins=pins).profile
    for winner in (problem.winner for problem in profile.runs[0].problems if problem.family == "matmul"):
        assembly = profile.artifacts[winner.artifacts["assembly"]]
        assert (winner.block, winner.spill_bytes, assembly.count("setmaxnreg.inc")) == (384, 0, 1)
        assert set(re.findall(r"\bbar\.sync\s+([^;]*);", assembly)) == {"warp_group, 128"}


@pytest.mark.parametrize(
    ("target", "precision", "n", "reason"),
    [
        ("interpreter", "fp16", 64, "an sm_90 GPU"),
        ("cuda:sm_120", "fp16", 64, "an sm_90 GPU"),
        ("cuda:sm_90", "native", 64, "operands of 16 or 8 bits"),
        ("cuda:sm_90", "fp16", 65, "a single result that TMA can store"),
    ],
)
def test_a_matmul_that_does_not_suit_is_told_why_not(target, precision, n, reason):
    model = Case(lambda m: m.linear(m.Relu(m.input(2500, 64)), 64, n)).prepared[0]
    with pytest.raises(passlens.Error, match=f"warp specialisation needs {reason}"):
        passlens.compile(model, target, "eager", precision, pins={"matmul": CONFIG})


def attention(queries, keys, head, heads=3, added=lambda m: [], transposed_keys=False):
    def build(m):
        def given(*shape):
            return m.input(value=m.normal(2, heads, *shape, dtype=np.float16))

        q, v = given(queries, head), given(keys, head)
        k = given(head, keys) if transposed_keys else m.Transpose(given(keys, head), perm=[0, 1, 3, 2])
        scores = m.Mul(m.MatMul(q, k), np.float16(head**-0.5))
        for term in added(m):
            scores = m.Add(scores, term)
        return m.MatMul(m.Softmax(scores), v)

    return Case(build)


def causal(queries, keys, lowest=-np.inf):
    return lambda m: [np.triu(np.full((queries, keys), lowest, np.float16), keys - queries + 1)]


def sliding_window(m):
    distance = np.subtract.outer(np.arange(512), np.arange(512))
    return [np.where((distance >= 0) & (distance < 128), 0, -np.inf).astype(np.float16)]


def bias_and_padding(m):
    padding = np.where(np.arange(328) < np.reshape([100, 300], (2, 1, 1, 1)), 0, -np.inf).astype(np.float16)
    return [m.input(value=m.normal(1, 3, 200, 328, dtype=np.float16)), m.input(value=padding)]


ATTENTIONS = {
    "more tiles than multiprocessors": attention(300, 300, 128, heads=50),
    "one tile of keys": attention(130, 72, 64, heads=70),
    "transposed keys": attention(128, 264, 32, transposed_keys=True),
    "bias and padding": attention(200, 328, 80, added=bias_and_padding),
    "causal": attention(600, 600, 128, heads=30, added=causal(600, 600)),
    "causal after a past": attention(200, 456, 64, added=causal(200, 456)),
}


def attention_pin(keys=128):
    return {"attention": f"v1:queries=128,keys={keys},warps=4,stages=2,tma=1,teams=2"}


@pytest.mark.parametrize("name", ["bias and padding", "causal after a past"])
def test_an_attention_builds_within_its_registers_and_the_shared_memory_that_was_planned(name):
    profile = passlens.compile(ATTENTIONS[name].prepared[0], "cuda:sm_90", "eager", pins=attention_pin()).profile
    (winner,) = (problem.winner for problem in profile.runs[0].problems)
    # The second has room to pass its results through shared memory too.
    planned = {"bias and padding": 229_888, "causal after a past": 82_432 + 16_384}[name]
    assert (winner.block, winner.spill_bytes) == (384, 0)
    assert planned - 512 <= winner.shared_bytes <= planned


def test_a_kernel_whose_consumers_would_share_tritons_own_memory_is_refused():
    m = Model()
    (problem,) = find_problems(after(m, ATTENTIONS["transposed keys"].build(m)))
    arch = GPUS["sm_90"]
    (source,) = candidate.generate(problem.kernel, attention_pin()["attention"], back_end_of(arch)).sources
    text = source.text.replace("(1.0 / total)", "(1.0 / gl.sum(total, 0, keep_dims=True))")
    with pytest.raises(BuildFailure, match="the warp groups would collide"):
        candidate.compile_source(replace(source, text=text), BuildOptions(arch, ""), BuildLog())


@pytest.mark.parametrize(
    ("case", "is_specialised"),
    [
        (attention(1024, 1024, 128, heads=8), True),
        (attention(1024, 1024, 128, heads=8, added=causal(1024, 1024)), True),
        (attention(1024, 256, 128, heads=8), False),
        (attention(1024, 512, 64, heads=8), False),
        (attention(1024, 1030, 128, heads=8, added=lambda m: [m.normal(1024, 1030, dtype=np.float16)]), True),
    ],
    ids=["plain", "causal", "few keys", "small heads", "a bias"],
)
def test_eager_mode_specialises_an_attention_with_many_keys(case, is_specialised):
    m = Model()
    problem = find_problems(after(m, case.build(m)))[-1]
    assert bool(back_end_of(GPUS["sm_90"]).space(problem.kernel).best(1)[0].teams) == is_specialised


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
def test_short_tiles_of_queries_give_the_same_result_in_every_run_on_cuda():
    """The producer is already waiting for their slots, so a consumer that frees one too early loses a race."""
    proto, feeds, _ = ATTENTIONS["causal"].prepared
    with passlens.compile(proto, "cuda", "eager", pins=attention_pin()) as program:
        (first,) = program.run(feeds).values()
        assert all(np.array_equal(first, *program.run(feeds).values()) for _ in range(200))


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", ATTENTIONS)
def test_an_attentions_consumers_give_the_right_result_on_cuda(name):
    check(ATTENTIONS[name], "cuda", pins=attention_pin())


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize(
    ("case", "keys"), [(attention(300, 300, 256), 64), (attention(600, 600, 64, added=causal(600, 600)), 256)]
)
def test_other_tiles_of_keys_give_the_right_result_on_cuda(case, keys):
    check(case, "cuda", pins=attention_pin(keys))


@pytest.mark.parametrize(
    ("case", "target", "reason"),
    [
        (attention(200, 300, 64, added=causal(200, 300)), "cuda:sm_90", "a multiple of 128 past keys, not 100"),
        (attention(2048, 2048, 64, 8, causal(2048, 2048, -65504)), "cuda:sm_90", "a mask that surely hides its keys"),
        (attention(512, 512, 64, added=sliding_window), "cuda:sm_90", "not by a sliding window"),
        (attention(256, 256, 36), "cuda:sm_90", "keys and values that TMA can copy"),
        (ATTENTIONS["transposed keys"], "hip:gfx942", "an sm_90 GPU"),
    ],
    ids=["a diagonal that crosses two tiles", "a finite mask", "a sliding window", "unaligned heads", "another GPU"],
)
def test_an_attention_that_does_not_suit_is_told_why_not(case, target, reason):
    with pytest.raises(passlens.Error, match=reason):
        passlens.compile(case.prepared[0], target, "eager", pins=attention_pin())


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("queries=128,keys=128,warps=4,stages=2,tma=1,teams=2,split=2", "split must be 1"),
        ("queries=128,keys=512,warps=4,stages=2,tma=1,teams=2", "keys must be at most 256"),
        ("queries=128,keys=128,warps=4,stages=2,teams=2", "tma must be 1"),
    ],
)
def test_a_malformed_pin_names_its_field(fields, reason):
    with pytest.raises(passlens.Error, match=f"{reason} for warp specialisation"):
        AttentionConfig.parse(f"v1:{fields}")


def test_the_pick_for_wide_heads_with_a_bias_does_not_spill():
    case = attention(1024, 1030, 128, heads=8, added=lambda m: [m.normal(1024, 1030, dtype=np.float16)])
    (problem,) = passlens.compile(case.prepared[0], "cuda:sm_90", "eager").profile.runs[0].problems
    assert ("keys=64" in problem.winner.config, problem.winner.block, problem.winner.spill_bytes) == (True, 384, 0)
