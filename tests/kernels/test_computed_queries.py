"""An attention computes its queries' norm and rotary embedding itself, once for each block."""

import numpy as np
import pytest

import passlens
from passlens.codegen.reduce_common import reduced_values
from passlens.kernels.description import Reduced
from passlens.kernels.problems import find_problems
from passlens.kernels.split_kv import split_kv
from tests.support.attention_graphs import LOWEST, source_of, window_mask
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.passes import after
from tests.support.ranged_graphs import RangedModel, check_sizes

pytestmark = pytest.mark.usefixtures("small_masks_are_read_ahead")

TOKENS, HEADS, HEAD = 70, 2, 24
TEAMS = {"attention": "v1:queries=128,keys=128,warps=4,stages=2,tma=1,teams=2"}


def rms_norm(m, x, axis=-1):
    return m.Mul(m.normal(HEAD), m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), axes=[axis]), 1e-6))))


def layer_norm(m, x):
    return m.LayerNormalization(x, m.normal(HEAD), m.normal(HEAD))


def halves(m, x):
    return m.Concat(m.Neg(m.Slice(x, [HEAD // 2], [HEAD], [3])), m.Slice(x, [0], [HEAD // 2], [3]), axis=3)


def neighbours(m, x):
    pairs = m.Reshape(x, [0, 0, 0, HEAD // 2, 2])
    turned = m.Concat(m.Neg(m.Slice(pairs, [1], [2], [4])), m.Slice(pairs, [0], [1], [4]), axis=4)
    return m.Reshape(turned, [0, 0, 0, HEAD])


def attend(m, norm, tokens=TOKENS, keys=TOKENS, added=None, turn=halves):
    x = m.Transpose(norm(m, m.input(2, tokens, HEADS, HEAD)), perm=[0, 2, 1, 3])
    angles = m.normal(tokens, HEAD, scale=3)
    q = m.Add(m.Mul(x, np.cos(angles)), m.Mul(turn(m, x), np.sin(angles)))
    k, v = (m.Tanh(m.input(2, HEADS, keys, HEAD)) for _ in "kv")
    scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
    return m.MatMul(m.Softmax(m.Add(scores, added(m)) if added else scores), v)


def families(build):
    m = Model()
    return sorted(problem.kernel.family for problem in find_problems(after(m, build(m), precision="fp16")))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("norm", [lambda m, x: x, rms_norm, layer_norm], ids=["no norm", "RMS norm", "layer norm"])
def test_the_queries_have_no_kernel(norm, target):
    """The other two kernels compute the keys and the values."""
    check(Case(lambda m: attend(m, norm), kernels=3), target, precision="fp16")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("norm", [lambda m, x: x, rms_norm], ids=["no norm", "RMS norm"])
def test_neighbours_change_places_in_registers(norm, target):
    case = Case(lambda m: attend(m, norm, turn=neighbours), kernels=3)
    check(case, target, precision="fp16")
    assert "swap_pairs(in" in source_of(passlens.compile(case.prepared[0], "interpreter", "eager", "fp16").profile)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("shape", [(5, 7, 2), (3, 2, 3), (4, 3)])
def test_any_flipped_pairs_and_their_lookalikes(shape, target):
    axis = shape.index(2) if 2 in shape else 1
    check(Case(lambda m: m.Relu(m.Slice(m.input(*shape), [-1], [-9], [axis], [-1]))), target)


def test_the_tail_of_a_split_kv_leaves_the_norm_alone():
    """It reduces the parts' maxima, totals and results, and has no variable for the norm's sum."""
    m = Model()
    problems = find_problems(after(m, attend(m, rms_norm), precision="fp16"))
    (kernel,) = (problem.kernel for problem in problems if problem.kernel.family == "attention")
    assert any(isinstance(value, Reduced) for value in kernel.values)
    assert len(reduced_values(split_kv(kernel, 2)[1])) == 3


def test_a_norm_over_the_tokens_keeps_its_kernel():
    def across(m, x):
        turned = m.Transpose(x, perm=[0, 3, 2, 1])
        return m.Transpose(rms_norm(m, turned), perm=[0, 3, 2, 1])

    assert "reduce" in families(lambda m: attend(m, across, tokens=HEAD))


def test_a_norm_with_another_reader_keeps_its_kernel():
    def build(m):
        normed = []
        return attend(m, lambda m, x: normed.append(rms_norm(m, x)) or normed[0]), m.Relu(normed[0])

    assert "reduce" in families(build)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_range_of_lengths(target):
    m = RangedModel()
    q, k, v = (m.tensor(1, HEADS, "n", HEAD) for _ in "qkv")
    proto = m.proto(m.MatMul(m.Softmax(m.MatMul(m.Div(rms_norm(m, q), 8.0), m.Transpose(k, perm=[0, 1, 3, 2]))), v))
    with passlens.compile(proto, target, "eager", "fp16", dim_params={"n": "30..40"}) as program:
        assert all(problem.family != "reduce" for problem in program.profile.runs[0].problems)
        check_sizes(program, m, proto, [{"n": 31}, {"n": 40}], tolerance=1e-2)


def padded_prompt(m):
    """The first sequence is padded on the left, so that its first queries see no key."""
    kept = m.input(value=np.array([np.arange(400) >= 150, np.arange(400) < 300])[:, None, None])
    return m.Where(m.And(window_mask(400, 400, -400, 0), kept), 0.0, LOWEST)


PROMPT = Case(lambda m: attend(m, rms_norm, 400, 400, padded_prompt, neighbours), kernels=3)


def test_a_padded_prompt_builds_with_warp_specialisation():
    (run,) = passlens.compile(PROMPT.prepared[0], "cuda:sm_90", "eager", "fp16", pins=TEAMS).profile.runs
    (winner,) = (problem.winner for problem in run.problems if problem.family == "attention")
    assert (winner.block, winner.spill_bytes) == (384, 0)


def test_too_few_keys_for_a_causal_mask_are_named_as_the_cause():
    pins = {"attention": TEAMS["attention"].replace("keys=128", "keys=64")}
    with pytest.raises(passlens.Error, match="under a causal mask, warp specialisation needs keys=128 or a multiple"):
        passlens.compile(PROMPT.prepared[0], "cuda:sm_90", "eager", "fp16", pins=pins)


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
def test_the_consumers_of_a_padded_prompt_give_the_right_result_on_cuda():
    check(PROMPT, "cuda", precision="fp16", pins=TEAMS)
