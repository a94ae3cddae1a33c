"""An attention sink joins the softmax's total in every schedule, and leaves the masks' tiles to be skipped."""

import numpy as np
import pytest

import passlens
from passlens.kernels.attention_masks import with_window_mask
from passlens.kernels.problems import find_problems
from tests.support.amd_interpreter import interpret_as
from tests.support.attention_graphs import with_sinks
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.passes import after
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of

LOWEST = np.finfo(np.float32).min


def window(size, width, fill):
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    return np.where((distance >= 0) & (distance < width), 0, fill).astype(np.float32)


def padded(fill):
    """Returns a causal mask under left padding, so that the first 40 queries see no key."""

    def mask(m):
        is_seen = m.And(m.input(value=np.arange(272) >= 40), window(272, 272, 1) == 0)
        return m.Where(is_seen, 0.0, np.float32(fill))

    return mask


def outer_product(m):
    """Returns DeBERTa's mask, which hides the padded queries too."""
    kept = m.input(value=(np.arange(272) < 200).astype(np.int64))
    return m.Where(m.Cast(m.Mul(m.Unsqueeze(kept, [1]), kept), to=9), 0.0, LOWEST)


CASES = {
    "no mask": Case(lambda m: with_sinks(m, 20, 75), kernels=1),
    "the sink first": Case(lambda m: with_sinks(m, 20, 75, is_first=True), kernels=1),
    "extreme sinks": Case(lambda m: with_sinks(m, 20, 75, sinks=[-np.inf, -200, 200]), kernels=1),
    "a window": Case(lambda m: with_sinks(m, 200, 200, lambda m: window(200, 50, -np.inf)), kernels=1),
    "a window of the lowest number": Case(lambda m: with_sinks(m, 200, 200, lambda m: window(200, 50, LOWEST))),
    "rows with no key": Case(lambda m: with_sinks(m, 272, 272, padded(-np.inf))),
    "rows of the lowest number": Case(lambda m: with_sinks(m, 272, 272, padded(LOWEST))),
    "hidden queries": Case(lambda m: with_sinks(m, 272, 272, outer_product, sinks=[-200, 0, 3])),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["native", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_the_pick_agrees_with_onnx_runtime(name, precision, target):
    run = check(CASES[name], target, precision=precision)
    assert "attention" in {problem.family for problem in run.problems}


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("fields", ["split=2", "head=16"])
@pytest.mark.parametrize("name", ["extreme sinks", "rows with no key"])
def test_other_schedules_do_too(name, fields, target):
    check(CASES[name], target, precision="fp16", pins={"attention": f"v1:queries=32,keys=32,warps=2,stages=1,{fields}"})


@pytest.mark.parametrize("split", [1, 2])
def test_the_sink_gets_the_factor_of_rdnas_weights(split, monkeypatch):
    interpret_as(monkeypatch, "gfx1201")
    pin = f"v1:queries=32,keys=32,warps=2,stages=1,split={split}"
    check(CASES["no mask"], "interpreter", precision="fp16", pins={"attention": pin})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["extreme sinks", "rows with no key"])
def test_a_softmax_that_is_not_fused_has_its_sinks_too(name, target):
    check(Case(CASES[name].build), target, skip_passes=["fuse_attention"])


@pytest.mark.parametrize("arch", ["cuda:sm_90", "hip:gfx942"])
def test_it_builds_for_gpus(arch):
    run = passlens.compile(CASES["a window"].prepared[0], arch, "eager", "fp16").profile.runs[0]
    assert [(each.message, each.spill_bytes) for _, each in run.candidates()] == [(None, 0)]


def masked_twice(m, q, k, v, is_padding, fill, hides_queries=False, dtype=np.float32):
    """Builds the attention of ESPnet and NeMo, which zeroes the masked keys' weights after the softmax."""
    mask, fill, zero = m.Unsqueeze(is_padding, [1, 2]), dtype(fill), dtype(0)
    mask = m.Or(mask, m.Unsqueeze(is_padding, [1, 3])) if hides_queries else mask
    scores = m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2]))
    return m.MatMul(m.Where(mask, zero, m.Softmax(m.Where(mask, fill, scores))), v)


def speech(fill, hides_queries=False, dtype=np.float32):
    def build(m):
        operands = (m.input(value=m.normal(3, 2, 70, 16, scale=0.5, dtype=dtype)) for _ in "qkv")
        is_padding = m.input(value=np.arange(70) >= np.reshape([70, 33, 0], (3, 1)))
        return masked_twice(m, *operands, is_padding, fill, hides_queries, dtype)

    return Case(build)


def between_casts(m):
    q, k, v = (m.input(value=m.normal(*shape, dtype=np.float16)) for shape in ((2, 9, 16), (2, 16, 40), (2, 40, 16)))
    is_padding = m.input(value=np.arange(40) >= np.reshape([25, 0], (2, 1, 1)))
    scores = m.Where(m.Not(is_padding), m.MatMul(q, k), np.float16(-1e4))
    return m.MatMul(m.Where(is_padding, np.float16(0), m.Cast(m.Softmax(m.Cast(scores, to=1)), to=10)), v)


def after_a_window(low, fill):
    """Returns a case in which the last queries' windows lie in the padding, so that all their scores are masks."""

    def build(m):
        is_padding = m.input(value=np.arange(272) >= 100)
        scores = m.Where(window(272, 50, 1) != 0, np.float32(low), m.MatMul(m.input(2, 272, 16), m.input(2, 16, 272)))
        weights = m.Where(is_padding, 0.0, m.Softmax(m.Where(is_padding, np.float32(fill), scores)))
        return m.MatMul(weights, m.Add(m.input(2, 272, 16), 3.0))

    return Case(build)


LOW_PAIRS = (LOWEST, LOWEST), (-1e9, -1e9), (LOWEST, -np.inf)
SPEECH = {
    "-inf": speech(-np.inf),
    "the lowest number": speech(LOWEST),
    "queries too": speech(-1e4, hides_queries=True),
    "so mild that it takes a share": speech(-1.5),
    "float16": speech(-np.inf, dtype=np.float16),
    "a float32 softmax, and the mask inverted": Case(between_casts),
    **{f"a window of {low:g}, padding of {fill:g}": after_a_window(low, fill) for low, fill in LOW_PAIRS},
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["native", "fp16"])
@pytest.mark.parametrize("name", SPEECH)
def test_keys_that_are_masked_before_and_after_the_softmax_are_a_sink(name, precision, target):
    run = check(SPEECH[name], target, precision=precision)
    assert "matmul" not in {problem.family for problem in run.problems}


@pytest.mark.parametrize("split", [1, 2])
def test_sinks_as_low_as_the_masks_get_rdnas_factor_too(split, monkeypatch):
    interpret_as(monkeypatch, "gfx1201")
    pin = f"v1:queries=32,keys=32,warps=2,stages=1,split={split}"
    check(after_a_window(LOWEST, LOWEST), "interpreter", precision="fp16", pins={"attention": pin})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fill", [-1.5, -np.inf])
def test_only_the_keys_within_a_length_count_as_masked(fill, target):
    m = RangedModel()
    operands = (m.tensor(2, 2, "n", 16) for _ in "qkv")
    proto = m.proto(masked_twice(m, *operands, m.Less(m.tensor(2, "n"), 0.0), fill))
    with passlens.compile(proto, target, "eager", dim_params={"n": "2..40"}, fallback=False) as program:
        assert "matmul" not in {problem.family for run in program.profile.runs for problem in run.problems}
        for size in (40, 2, 17):
            assert_agrees(program.run, session_of(proto), m.feeds_at(n=size))


def grouped_query(m):
    operands = m.input(1, 512, 256), m.input(1, 512, 64), m.input(1, 512, 64), None, None
    lengths = np.int32([511]), np.int32(512)
    attributes = {"num_heads": 4, "kv_num_heads": 1, "local_window_size": 128}
    return m.microsoft("GroupQueryAttention", *operands, *lengths, *[None] * 4, m.normal(4), outputs=3, **attributes)[0]


@pytest.mark.parametrize("build", [CASES["a window"].build, grouped_query], ids=["concatenated", "head_sink"])
def test_the_keys_outside_a_window_are_skipped(build):
    m = Model()
    (kernel,) = (x.kernel for x in find_problems(after(m, build(m))) if x.kernel.family == "attention")
    assert kernel.core.sinks and with_window_mask(kernel, kernel.core)[1]
