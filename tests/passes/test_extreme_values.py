"""Shortcuts in passes and kernels stay exact for very large, very small and infinite values."""

import functools

import numpy as np
import pytest

import passlens
from passlens.kernels import attention_masks
from passlens.passes.conv import prepare_convolutions
from tests.support.attention_graphs import SMALL_TILES, source_of, window_mask
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.quantised_graphs import n_bits


def relative_error(case, target, **options):
    """Returns the error of the one output against its own size, however small that is."""
    proto, feeds, expected = case.prepared
    program = passlens.compile(proto, target, "eager", fallback=False, **options)
    (ours,), (theirs,) = program.run(feeds).values(), expected.values()
    program.close()
    theirs = theirs.astype(np.float64)
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), program.profile


@pytest.mark.parametrize("target", TARGETS)
def test_pads_with_zeros_of_either_sign_are_not_the_same(target):
    def build(m):
        x = m.input(4)
        return m.Sub(*(m.Tanh(m.Div(1.0, m.Pad(x, [1, 0], np.float32(zero)))) for zero in (0.0, -0.0)))

    assert relative_error(Case(build), target)[0] < 1e-6


# Finite masks.


def added(m, scores, seen, hidden):
    return m.Add(scores, np.where(seen, 0, hidden).astype(np.float32))


def selected(m, scores, seen, hidden):
    return m.Where(seen, scores, hidden)


def with_key_bias(m, scores, seen, hidden):
    """Builds small logits, and a bias that lifts the last key over the mask."""
    bias = np.zeros((2, 1, 70), np.float32)
    bias[1, 0, -1] = -2 * hidden
    return added(m, m.Add(m.Tanh(scores), m.input(value=bias)), seen, hidden)


def with_full_bias(m, scores, seen, hidden):
    bias = np.zeros((70, 70), np.float32)
    bias[3, -1] = -2 * hidden
    return added(m, m.Add(m.Tanh(scores), m.input(value=bias)), seen, hidden)


def masked_attention(m, masked, hidden, size, low=-70):
    # Whole numbers times a power of two keep the logits exact, however large they are.
    q, k = (m.random.integers(-30, 30, shape) * np.float32(size) for shape in ((2, 70, 16), (2, 16, 70)))
    q, k = (m.input(value=each.astype(np.float32)) for each in (q, k))
    scores = masked(m, m.Mul(m.MatMul(q, k), 0.25), window_mask(70, 70, low, 0), hidden)
    return m.MatMul(m.Softmax(scores), m.input(2, 70, 16))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("masked", "hidden", "size", "low", "precision", "skips", "launches"),
    [
        (added, -65504.0, 16, -70, "native", True, 2),
        (added, -65504.0, 16, -20, "fp16", True, 2),
        (added, -65504.0, 1 / 16, -70, "native", True, 2),
        (added, -1e9, 2048, -70, "native", True, 2),
        (added, -1e9, 1 / 16, -70, "fp16", True, 1),
        (added, -1e30, 2.0**46, -20, "native", True, 2),
        (selected, -65504.0, 16, -70, "native", True, 1),
        (with_key_bias, -65504.0, 1 / 16, -70, "native", True, 2),
        (with_full_bias, -65504.0, 1 / 16, -70, "native", False, 1),
    ],
)
def test_a_score_may_outweigh_a_finite_mask(masked, hidden, size, low, precision, skips, launches, target, monkeypatch):
    monkeypatch.setattr(attention_masks, "MIN_WORK_FOR_KEY_MAXIMA", 0)
    case = Case(lambda m: masked_attention(m, masked, hidden, size, low))
    error, profile = relative_error(case, target, precision=precision, pins={"attention": SMALL_TILES})
    assert error < (1e-5 if precision == "native" else 2e-3)
    assert ("open_end" in source_of(profile), len(profile.runs[0].launches)) == (skips, launches)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_small_attention_reads_all_keys_under_a_finite_mask(target):
    case = Case(lambda m: masked_attention(m, added, -65504.0, 16))
    error, profile = relative_error(case, target, pins={"attention": SMALL_TILES})
    assert error < 1e-5
    assert len(profile.runs[0].launches) == 1


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("hidden", "precision"), [(-65504.0, "native"), (-1e9, "fp16")])
def test_ordinary_logits_leave_masked_keys_unread(hidden, precision, target, monkeypatch):
    """A NaN among the last key's values would reach every query whose block went back for that key."""
    monkeypatch.setattr(attention_masks, "MIN_WORK_FOR_KEY_MAXIMA", 0)
    m = Model()
    proto = m.proto(masked_attention(m, added, hidden, 1 / 4))
    m.feeds["x2"][:, -1] = np.nan
    program = passlens.compile(proto, target, "eager", precision, pins={"attention": SMALL_TILES})
    (result,) = program.run(m.feeds).values()
    assert np.isfinite(result[:, :64]).all()


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("size", [1 / 16, 2048])
@pytest.mark.parametrize(("hidden", "split"), [(None, 1), (None, 2), (-np.inf, 1), (-1e9, 1)])
def test_half_attention_takes_logits_of_any_size(hidden, split, size, precision, target, monkeypatch):
    def masked(m, scores, seen, hidden):
        scores = m.Mul(scores, 1.3)
        return scores if hidden is None else added(m, scores, seen, hidden)

    monkeypatch.setattr(attention_masks, "MIN_WORK_FOR_KEY_MAXIMA", 0)
    case, pins = Case(lambda m: masked_attention(m, masked, hidden, size)), f"{SMALL_TILES},split={split}"
    assert relative_error(case, target, precision=precision, pins={"attention": pins})[0] < 1e-2


# Quantised weights.


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("size", "precision", "options"),
    [
        (1e-20, "native", {}),
        (1e-32, "native", {"zero": True}),
        (1e30, "native", {"bits": 8}),
        (1e-25, "bf16", {}),
        (1e-3, "fp16", {"zero": True}),
        (1e4, "fp16", {"bits": 8}),
    ],
)
def test_a_gemv_of_quantised_weights_takes_activations_of_any_size(size, precision, options, target):
    case = Case(lambda m: n_bits(m, m.input(value=m.normal(1, 128, scale=size)), 128, 16, **options))
    error, _ = relative_error(case, target, precision=precision, pins={"matmul": "v1:m=1,n=8,k=256,warps=1,stages=1"})
    assert error < {"native": 1e-5, "fp16": 2e-3, "bf16": 2e-2}[precision]


# Scales that are folded.


def two_norms(m, first, second, size):
    def norm(x, weights):
        root = m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), axes=[-1]), 1e-12))
        return m.Mul(m.Div(x, root), (weights * (1 + m.random.random(64))).astype(np.float32))

    y = m.MatMul(m.input(2, 64), m.weights(64, 64) * np.float32(size))
    y = m.MatMul(norm(y, first), m.weights(64, 64) / np.float32(np.reshape(first, (-1, 1))))
    return m.MatMul(norm(y, second), m.weights(64, 64))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("first", "second", "size", "kernels"),
    [
        (0.01, 300.0, 0.01, 3),
        (1e-3, 1e-3, 1e-3, 3),
        (300.0, 0.01, 5000, 3),
        (0.01, np.r_[300, np.ones(63)], 0.01, 4),
        (np.r_[1000, np.ones(63)], 1.0, 1e-3, 4),
    ],
)
def test_a_folded_norm_has_the_range_of_its_input(first, second, size, kernels, target):
    error, profile = relative_error(Case(lambda m: two_norms(m, first, second, size)), target, precision="fp16")
    assert error < 2e-3
    assert sum(problem.uses for problem in profile.runs[0].problems) == kernels


def test_layers_whose_norms_differ_in_size_share_a_kernel():
    def build(m):
        x = m.MatMul(m.input(2, 64), m.weights(64, 64))
        for size in (0.01, 1, 7, 100):
            root = m.Sqrt(m.ReduceMean(m.Mul(x, x), axes=[-1]))
            x = m.MatMul(m.Mul(m.Div(x, root), (size + m.normal(64, scale=size / 9))), m.weights(64, 64))
        return x

    run = check(Case(build), "interpreter", precision="fp16")
    assert sorted(problem.uses for problem in run.problems) == [1, 1, 3]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("size", "scale"), [(1e4, 1e-6), (1e-3, 1e6)])
def test_a_batch_norm_does_not_take_filters_out_of_fp16(size, scale, target):
    def build(m):
        y = m.Conv(m.input(value=m.normal(1, 8, 5, 5, scale=size)), m.weights(8, 8, 3, 3))
        return m.Mul(y, m.normal(8, 1, 1, scale=scale))

    assert relative_error(Case(build), target, precision="fp16")[0] < 2e-3


@pytest.mark.parametrize("target", TARGETS)
def test_a_scale_that_brings_an_input_into_fp16_stays_before_the_matmul(target):
    def build(m):
        x = m.Reshape(m.input(value=m.normal(6, 4, 8, scale=1e5)), [6, 32])
        return m.MatMul(m.Mul(x, 1e-3), m.weights(32, 16))

    assert relative_error(Case(build), target, precision="fp16")[0] < 2e-3


# Filters that are padded with zeros.


def spoilt_image(m, *shape):
    image = m.normal(*shape)
    image[0, 1, 0, 0], image[0, -1, -1, -1] = np.inf, np.nan
    return m.input(value=image)


def grouped(m, size=6):
    return m.Conv(spoilt_image(m, 1, 32, size, size), m.weights(32, 4, 3, 3), m.normal(32), group=8, pads=[1] * 4)


def few_filters(m):
    return m.Conv(spoilt_image(m, 1, 8, 7, 10), m.weights(8, 8, 3, 3), pads=[1] * 4)


def transposed(m, group=1, **attributes):
    return m.ConvTranspose(spoilt_image(m, 1, 4, 5, 5), m.weights(4, 4 // group, 3, 3), group=group, **attributes)


def columns_to_image(m):
    columns = m.normal(1, 8, 9)
    columns[0, 1, 4] = np.inf
    return m.Col2Im(m.input(value=columns), [4, 4], [2, 2])


def check_finite_results(build, target, precision="native", **options):
    proto, feeds, expected = Case(build, opset=18).prepared
    program = passlens.compile(proto, target, "eager", precision, fallback=False, **options)
    (ours,), (theirs,) = program.run(feeds).values(), expected.values()
    finite = np.isfinite(theirs)
    assert finite.any() and not finite.all()
    np.testing.assert_array_equal(np.isfinite(ours), finite)
    np.testing.assert_allclose(ours[finite], theirs[finite], atol=1e-5 if precision == "native" else 1e-2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "build",
    [
        grouped,
        few_filters,
        functools.partial(transposed, strides=[2, 2]),
        functools.partial(transposed, dilations=[2, 1]),
        functools.partial(transposed, strides=[2, 2], group=4),
        columns_to_image,
    ],
)
def test_an_infinity_reaches_only_the_outputs_that_depend_on_it(build, target, monkeypatch):
    monkeypatch.setattr(prepare_convolutions, "_LEAST_PIXELS", 1)
    check_finite_results(build, target)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("size", "config"),
    [
        (6, "v1:m=16,n=32,k=32,warps=4,stages=2,split=4"),
        (6, "v1:m=16,n=16,k=256,warps=4,stages=2,sliced=1"),
        (6, "v1:m=16,n=32,k=32,warps=4,stages=2,tma=2,persist=1"),
        (2, "v1:m=1,n=8,k=256,warps=1,stages=2"),
    ],
)
def test_every_schedule_keeps_an_infinity_in_its_group(size, config, target):
    check_finite_results(functools.partial(grouped, size=size), target, "fp16", pins={"matmul": config})


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
@pytest.mark.parametrize("build", [grouped, lambda m: masked_attention(m, added, -65504.0, 1)])
def test_the_checks_compile_for_gpus(build, target, monkeypatch):
    monkeypatch.setattr(attention_masks, "MIN_WORK_FOR_KEY_MAXIMA", 0)
    m = Model()
    run = passlens.compile(m.proto(build(m)), target, "eager", "fp16", pins={"attention": SMALL_TILES}).profile.runs[0]
    assert {candidate.message for _, candidate in run.candidates()} == {None}


@pytest.mark.parametrize("target", TARGETS)
def test_powers_of_zeros_and_infinities_follow_ieee_754(target):
    edges = np.float32([-np.inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 3, np.inf, np.nan])
    bases, exponents = map(np.ascontiguousarray, np.meshgrid(edges, edges))
    m = Model()
    base, exponent = m.input(value=bases), m.input(value=exponents)
    with passlens.compile(m.proto(m.Pow(base, exponent)), target, "eager", jobs=1) as program:
        (result,) = program.run({base: bases, exponent: exponents}).values()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, np.power(bases, exponents), rtol=1e-5)
