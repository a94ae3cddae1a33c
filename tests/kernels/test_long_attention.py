"""Attention that skips masked keys, splits its keys among blocks (split-KV), and extends a KV cache."""

import ast
import math

import numpy as np
import pytest

import passlens
from tests.support.attention_graphs import (
    MASKS,
    SMALL_TILES,
    source_of,
    window_mask,
)
from tests.support.counting_interpreter import counting_interpreter
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", MASKS)
def test_causal_and_sliding_window_masks(name, target):
    """The code that goes back for masked keys is generated only where a query may see no key."""
    build, _, may_return = MASKS[name]
    case, pins = Case(build, kernels=1), {"attention": SMALL_TILES}
    check(case, target, pins=pins)
    source = source_of(passlens.compile(case.prepared[0], "interpreter", "eager", pins=pins).profile)
    assert ("skipped" in source) == may_return


def test_tiles_of_masked_keys_are_skipped():
    found = {}
    with counting_interpreter() as counts:
        for name, (build, _, _) in MASKS.items():
            case = Case(build)
            check(case, "interpreter", pins={"attention": SMALL_TILES})
            queries, keys, _ = (array.shape for array in list(case.prepared[1].values())[-3:])
            # Each of the two sequences has tiles of 32 queries by 16 keys, and a tile takes two dots.
            found[name] = counts()["dots"] < 2 * math.ceil(queries[2] / 32) * math.ceil(keys[3] / 16) * 2
    assert found == {name: skips for name, (_, skips, _) in MASKS.items()}


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["causal", "rows with no key", "padding"])
def test_keys_of_one_tile_take_no_loop(name, target):
    case, pins = Case(MASKS[name][0], kernels=1), {"attention": "v1:queries=32,keys=128,warps=4,stages=1"}
    check(case, target, pins=pins)
    source = source_of(passlens.compile(case.prepared[0], "interpreter", "eager", pins=pins).profile)
    assert not any(isinstance(node, ast.For | ast.While) for node in ast.walk(ast.parse(source)))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["window", "padding"])
def test_masks_in_half_precision_with_tma(name, target):
    def build(m):
        m.input = lambda *shape, inner=m.input, **value: m.Relu(inner(*shape)) if shape else inner(**value)
        return MASKS[name][0](m)

    check(Case(build), target, precision="fp16", pins={"attention": "v1:queries=64,keys=32,warps=4,stages=2,tma=2"})


@pytest.mark.parametrize("target", TARGETS)
def test_onnxs_attention_with_a_mask_is_one_kernel(target):
    def build(m):
        seen = m.input(value=window_mask(40, 40, -40, -3))  # the first queries see no key
        return m.Attention(*(m.input(1, 2, 40, 16) for _ in "qkv"), seen)

    def expected(seen, q, k, v):
        weights = np.exp(q @ k.swapaxes(2, 3) / 4) * seen
        return [weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-30)]

    run = check(Case(build, opset=23, expected=expected), target)
    assert [problem.family for problem in run.problems if problem.family in ("attention", "matmul")] == ["attention"]


def decode_step(m, past=299, queries=1, padded=False):
    """Builds a decode step of six query heads on two KV heads, which appends to its KV cache."""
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
def test_a_decode_step_with_a_kv_cache_is_one_kernel(split, queries, padded, target):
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
def test_a_prompts_kv_cache_is_returned_in_float32_and_read_in_fp16(target):
    def build(m):
        k, v = m.Tanh(m.input(1, 16, 64)), m.Tanh(m.input(1, 64, 16))
        return m.MatMul(m.Softmax(m.MatMul(m.Tanh(m.input(1, 64, 16)), k)), v), k, v

    case = Case(build)
    check(case, target, precision="fp16")
    program = passlens.compile(case.prepared[0], target, "eager", "fp16")
    (problem,) = (problem for problem in program.profile.runs[0].problems if problem.family == "attention")
    assert program.profile.artifacts[problem.ir].startswith("(f32[1,64,16], f16[1,16,64], f16[1,64,16])")


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
@pytest.mark.parametrize("build", [decode_step, MASKS["window"][0], MASKS["padding"][0]])
def test_these_kernels_compile_for_gpus(build, target):
    run = passlens.compile(Case(build).prepared[0], target, "eager", "fp16").profile.runs[0]
    assert [candidate.message for _, candidate in run.candidates()] == [None]


def test_eager_float32_attention_on_some_two_hundred_keys_does_not_spill():
    """A tile of 32 queries and 256 keys fills the GPU in one wave, but took twenty times as long as its neighbours."""

    def attention(m):
        scores = m.MatMul(m.input(1, 12, 205, 32), m.input(1, 12, 32, 205))
        return m.MatMul(m.Softmax(m.Add(scores, m.input(1, 1, 1, 205))), m.input(1, 12, 205, 32))

    (problem,) = passlens.compile(Case(attention).prepared[0], "cuda:sm_90", "eager").profile.runs[0].problems
    assert problem.candidates[-1].spill_bytes < 256


def test_eager_float32_attention_with_wide_heads_fits_and_spills_no_kilobytes():
    def attention(m):
        q, k, v = (m.input(16, 200, 128) for _ in "qkv")
        return m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]))), v)

    (problem,) = passlens.compile(Case(attention).prepared[0], "cuda:sm_90", "eager").profile.runs[0].problems
    assert problem.winner.heuristic and problem.winner.spill_bytes < 1024


def test_the_tail_of_a_batch_of_decode_steps_takes_few_rows_in_a_block():
    """With 64 rows in a block, a Llama's step at batch 8 took 7% longer on an H100."""

    def steps(m):
        scores = m.MatMul(m.input(32, 8, 64), m.Transpose(m.input(32, 2048, 64), perm=[0, 2, 1]))
        return m.MatMul(m.Softmax(scores), m.input(32, 2048, 64))

    pins = {"attention": "v1:queries=16,keys=128,warps=8,stages=1,split=16"}
    profile = passlens.compile(Case(steps).prepared[0], "cuda:sm_90", "eager", "fp16", pins=pins).profile
    source = profile.artifacts[profile.runs[0].problems[0].winner.artifacts["source"]]
    assert "row = block * 8 +" in source.partition("def attention_tail")[2]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_smallest_tile_of_keys(target):
    def attention(m):
        q, k, v = (m.input(2, 49, 160) for _ in "qkv")
        scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), 0.1)
        return m.MatMul(m.Softmax(m.Add(scores, m.input(49, 49))), v)

    check(Case(attention), target, pins={"attention": "v1:queries=16,keys=16,warps=4,stages=2"})
