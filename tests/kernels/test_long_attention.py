"""Attention that passes over hidden keys, shares its keys among blocks, and extends a cache."""

import numpy as np
import pytest
from onnx import TensorProto

import passlens
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check

LOWEST = float(np.finfo(np.float32).min)
SMALL_TILES = "v1:queries=32,keys=16,warps=2,stages=2"


def band(queries, keys, low, high):
    distance = np.arange(keys) - np.arange(queries)[:, None]
    return (low <= distance) & (distance <= high)


def attend(m, masked, queries=70, keys=70):
    q, k, v = m.input(2, 1, queries, 16), m.input(2, 1, 16, keys), m.input(2, 1, keys, 16)
    return m.MatMul(m.Softmax(masked(m.Mul(m.MatMul(q, k), 0.25))), v)


def added(m, seen, hidden=LOWEST):
    return attend(m, lambda scores: m.Add(scores, np.where(seen, 0, hidden).astype(np.float32)), *seen.shape)


def with_padding(m, hidden):
    """The first text is padded on the left, so that its first queries see no key at all."""
    kept = m.input(value=np.arange(70) >= np.array([40, 0]).reshape(2, 1, 1, 1))
    mask = m.Where(m.And(band(70, 70, -70, 0), kept), 0.0, hidden)
    return attend(m, lambda scores: m.Add(scores, mask))


def too_large_to_fold(m):
    seen = m.LessOrEqual(np.arange(270), np.arange(270)[:, None])
    return attend(m, lambda scores: m.Where(seen, scores, -np.inf), 270, 270)


def multiplied_masks(m):
    kept = m.Cast(m.input(value=np.ones((2, 1, 1, 70), np.int64)), to=TensorProto.FLOAT)
    mask = m.Mul(m.Sub(1.0, m.Mul(band(70, 70, -70, 0).astype(np.float32), kept)), LOWEST)
    return attend(m, lambda scores: m.Add(scores, mask))


# With each, whether its kernel passes over tiles, and whether it may have to come back for them.
MASKS = {
    "causal": (lambda m: added(m, band(70, 70, -70, 0)), True, False),
    "after a past": (lambda m: added(m, band(40, 100, -40, 60), -np.inf), True, False),
    "window": (lambda m: added(m, band(130, 130, -70, 0)), True, False),
    "narrow window to both sides": (lambda m: added(m, band(70, 75, -2, 3)), True, False),
    "rows with no key": (lambda m: added(m, band(70, 70, -70, -20)), True, True),
    "padding": (lambda m: with_padding(m, LOWEST), True, True),
    "multiplied": (multiplied_masks, True, True),
    "computed": (too_large_to_fold, True, False),
    "a mere penalty": (lambda m: added(m, band(70, 70, -70, 0), -3.0), False, False),
    "the future alone": (lambda m: added(m, band(70, 70, 0, 70)), False, False),
}


def source_of(profile):
    (problem,) = (problem for problem in profile.runs[0].problems if problem.family == "attention")
    return profile.artifacts[problem.winner.artifacts["source"]]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", MASKS)
def test_masks_in_bands(name, target):
    build, skips, may_return = MASKS[name]
    case, pins = Case(build, kernels=1), {"attention": SMALL_TILES}
    check(case, target, pins=pins)
    source = source_of(passlens.compile(case.prepared[0], "interpreter", "eager", pins=pins).profile)
    assert ("open_end" in source, "hidden_key" in source) == (skips, may_return)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["causal", "rows with no key", "padding"])
def test_keys_of_one_tile_take_no_loop(name, target):
    case, pins = Case(MASKS[name][0], kernels=1), {"attention": "v1:queries=32,keys=128,warps=4,stages=1"}
    check(case, target, pins=pins)
    source = source_of(passlens.compile(case.prepared[0], "interpreter", "eager", pins=pins).profile)
    assert " in range(" not in source


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["window", "padding"])
def test_bands_in_half_precision_with_tma(name, target):
    def build(m):
        m.input = lambda *shape, inner=m.input, **value: m.Relu(inner(*shape)) if shape else inner(**value)
        return MASKS[name][0](m)

    check(Case(build), target, precision="fp16", pins={"attention": "v1:queries=64,keys=32,warps=4,stages=2,tma=2"})


@pytest.mark.parametrize("target", TARGETS)
def test_onnxs_attention_with_a_mask_is_one_kernel(target):
    def build(m):
        seen = m.input(value=band(40, 40, -40, -3))  # the first queries see no key
        return m.Attention(*(m.input(1, 2, 40, 16) for _ in "qkv"), seen)

    def expected(seen, q, k, v):
        weights = np.exp(q @ k.swapaxes(2, 3) / 4) * seen
        return [weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-30)]

    run = check(Case(build, opset=23, expected=expected), target)
    assert [problem.family for problem in run.problems if problem.family in ("attention", "matmul")] == ["attention"]


def decode_step(m, past=299, queries=1, padded=False):
    """Six heads on two, with the new keys and values appended to the past ones."""
    shared = []
    for _ in "kv":
        present = m.Concat(m.input(2, 2, past, 24), m.Relu(m.input(2, 2, queries, 24)), axis=2)
        repeated = m.Expand(m.Unsqueeze(present, [2]), [2, 2, 3, past + queries, 24])
        shared += [present, m.Reshape(repeated, [2, 6, -1, 24])]
    scores = m.MatMul(m.input(2, 6, queries, 24), m.Transpose(shared[1], perm=[0, 1, 3, 2]))
    if padded:
        scores = m.Where(m.input(value=np.arange(past + queries) >= 200), scores, -np.inf)
    return m.Relu(m.MatMul(m.Softmax(m.Mul(scores, 0.2)), shared[3])), shared[0], shared[2]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("split", "queries", "padded"), [(1, 1, False), (4, 3, True), (64, 1, True)])
def test_a_step_on_a_past_is_one_kernel(split, queries, padded, target):
    case = Case(lambda m: decode_step(m, queries=queries, padded=padded), kernels=1)
    run = check(case, target, pins={"attention": f"v1:queries=16,keys=64,warps=4,stages=2,split={split}"})
    # Each of the 2 x 2 shared heads takes its three heads' queries at once, and 300 keys are five tiles.
    assert run.problems[0].winner.grid == 4 * {1: 1, 4: 3, 64: 5}[split]


def test_the_pick_for_a_batch_of_steps_fits_in_shared_memory():
    """The new keys are made of several loads, as rotated ones are, and each block takes two tiles of the cache."""

    def build(m):
        def present():
            new = m.Add(*(m.Mul(m.input(32, 1, 64), m.input(32, 1, 64)) for _ in range(2)))
            return m.Concat(m.input(32, 2047, 64), new, axis=1)

        keys, values = present(), present()
        scores = m.MatMul(m.input(32, 8, 64), m.Transpose(keys, perm=[0, 2, 1]))
        return m.MatMul(m.Softmax(scores), values), keys, values

    run = passlens.compile(Case(build).prepared[0], "cuda:sm_90", "eager", "fp16").profile.runs[0]
    assert [candidate.heuristic for _, candidate in run.candidates()] == [True]


def test_grouped_queries_on_the_cpu():
    check(Case(lambda m: decode_step(m, queries=2, padded=True)), "cpu")


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_prompts_keys_and_values_are_returned_wide_and_read_narrow(target):
    def build(m):
        k, v = m.Tanh(m.input(1, 16, 64)), m.Tanh(m.input(1, 64, 16))
        return m.MatMul(m.Softmax(m.MatMul(m.Tanh(m.input(1, 64, 16)), k)), v), k, v

    case = Case(build)
    check(case, target, precision="fp16")
    program = passlens.compile(case.prepared[0], target, "eager", "fp16")
    (problem,) = (problem for problem in program.profile.runs[0].problems if problem.family == "attention")
    assert program.profile.artifacts[problem.ir].startswith("(f16[1,64,16], f16[1,16,64], f16[1,64,16])")


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
@pytest.mark.parametrize("build", [decode_step, MASKS["window"][0], MASKS["padding"][0]])
def test_they_compile_for_gpus(build, target):
    run = passlens.compile(Case(build).prepared[0], target, "eager", "fp16").profile.runs[0]
    assert [candidate.message for _, candidate in run.candidates()] == [None]
