"""A value has one rounding, and intermediate results have types that hold them. The expected values are exact."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import passlens
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check


def run(m, outputs, target="cpu", **options):
    program = passlens.compile(m.proto(*outputs), target=target, mode="eager", **options)
    return list(program.run(m.feeds).values())


@pytest.mark.parametrize("target", TARGETS)
def test_a_half_value_is_one_number_for_all_its_readers(target):
    m = Model()
    source, factor = m.normal(40, 8, dtype=np.float16), np.float16(0.3)
    rounded = source * factor
    x, y, z, w = (m.Mul(m.input(value=source), factor) for _ in range(4))
    outputs = [m.Equal(x, m.ReduceMax(x, axes=[-1])), m.Sub(y, m.ReduceMin(y, axes=[-1]))]
    outputs += [m.Equal(z, m.input(value=rounded)), m.Less(w, rounded[0])]
    is_top, above, same, less = run(m, outputs, target)
    np.testing.assert_array_equal(is_top, rounded == rounded.max(-1, keepdims=True))
    np.testing.assert_array_equal(above, rounded - rounded.min(-1, keepdims=True))
    np.testing.assert_array_equal(less, rounded < rounded[0])
    assert same.all()


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
def test_no_gpu_contracts_a_rounded_fp16_multiply_into_an_fma(target):
    """LLVM does fp16 arithmetic in fp16, and an FMA would subtract the minimum from the unrounded value."""
    m = Model()
    x = m.Mul(m.input(value=m.normal(40, 8, dtype=np.float16)), np.float16(0.3))
    profile = passlens.compile(m.proto(m.Sub(x, m.ReduceMin(x, axes=[-1]))), target, "eager").profile
    assembly = profile.artifacts[profile.runs[0].problems[0].winner.artifacts["assembly"]]
    assert re.search(r"sub[._]f16", assembly)
    assert not re.search(r"fma(\.rn\.|_)f16", assembly)


def test_bfloat16_makes_ties_that_go_to_the_first():
    m = Model()
    source = (1 + m.random.random((30, 50)) / 8).astype(ml_dtypes.bfloat16)
    offset = ml_dtypes.bfloat16(16)
    (first,) = run(m, [m.ArgMax(m.Add(m.input(value=source), offset), axis=1, keepdims=0)])
    np.testing.assert_array_equal(first, (source + offset).astype(np.float32).argmax(1))


@pytest.mark.parametrize("target", TARGETS)
def test_a_multiply_is_not_contracted_into_one_of_its_two_uses(target):
    m = Model()
    x = m.Mul(m.input(40, 8), 0.3)
    (distance,) = run(m, [m.Sqrt(m.Sub(m.ReduceMax(x, axes=[-1]), x))], target)
    np.testing.assert_array_equal(distance.min(-1), 0)


def labels_of_resized_scores(m):
    scores = m.Resize(m.input(1, 150, 6, 40), "", np.float32([1, 1, 8, 1]), mode="linear")
    return m.ArgMax(scores, axis=1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [128, 512])
def test_an_argmax_finds_the_maximum_of_terms_that_it_computes_twice(rows, target):
    pins = {} if target == "cpu" else {"reduce": f"v1:rows={rows},warps=4,columns=1"}
    check(Case(labels_of_resized_scores), target, pins=pins)


def test_a_gpu_fuses_no_product_of_those_terms_into_their_sum():
    """ptxas and LLVM would otherwise fuse the first product of some terms, and the second of others."""
    proto, pins = Case(labels_of_resized_scores).prepared[0], {"reduce": "v1:rows=128,warps=4,columns=1"}
    profile = passlens.compile(proto, "cuda:sm_90", "eager", pins=pins).profile
    assembly = profile.artifacts[profile.runs[0].problems[-1].winner.artifacts["assembly"]]
    assert set(re.findall(r"fma\.rn\.f32 .*, (\S+);", assembly)) == {"0f00000000"}
    assert "mul.f32" not in assembly


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_what_is_compared_is_not_stored_in_low_precision(precision):
    m = Model()
    x = m.linear(m.input(40, 24), 24, 24)
    top = m.ReduceMax(m.Transpose(x), axes=[0])
    is_top, _ = run(m, [m.Equal(m.Transpose(x), top), m.linear(x, 24, 8)], precision=precision)
    np.testing.assert_array_equal(is_top.sum(0), 1)


def test_integers_are_computed_in_a_type_that_holds_the_steps_between():
    m = Model()
    large, huge = m.input(value=np.int32([30000, 40000, 120000])), m.input(value=np.int32([2**31 - 1, 2**31 - 3]))
    shrunk = m.Shrink(m.input(value=np.arange(-4, 5, dtype=np.int8)), lambd=1.5, bias=1.5)
    results = run(m, [shrunk, m.ReduceL2(large), m.ReduceMean(huge), m.ReduceLogSum(huge)])
    assert [x.tolist() for x in results] == [[-2, -1, 0, 0, 0, 0, 0, 1, 2], [130000], [2**31 - 2], [22]]
    assert [x.dtype for x in results] == [np.int8, np.int32, np.int32, np.int32]


def test_a_layer_norm_gives_its_statistics_in_the_stash_type():
    m = Model()
    source = m.normal(3, 8, dtype=np.float64)
    result, mean, scale = run(m, m.LayerNormalization(m.input(value=source), np.ones(8), outputs=3))
    assert (result.dtype, mean.dtype, scale.dtype) == (np.float64, np.float32, np.float32)
    np.testing.assert_allclose(mean[:, 0], source.mean(1), rtol=1e-6)


def test_half_types_are_normalised_and_averaged_in_float32():
    m = Model()
    source = m.normal(2, 3, 4, 4, dtype=np.float16) + np.float16(300)
    large = np.float16([60000, 50000])
    outputs = [m.MeanVarianceNormalization(m.input(value=source)), m.Mean(large, large, m.input(value=large))]
    normalised, mean, wide = run(m, [*outputs, m.Cast(m.Mean(large, large), to=TensorProto.FLOAT)])
    exact = source.astype(float)
    expected = (exact - exact.mean((0, 2, 3), keepdims=True)) / exact.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(normalised, expected, atol=2e-3)
    np.testing.assert_array_equal([mean, wide], [large, large])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_maximum_that_is_stored_in_low_precision_still_finds_its_index(precision, target):
    m = Model()
    x = m.input(2, 8, 4, 6)
    top, indices = m.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2], outputs=2)
    found, _ = run(m, [indices, m.Conv(top, m.weights(8, 8, 1, 1))], target, precision=precision)
    pairs = m.feeds[x].reshape(-1, 2)
    np.testing.assert_array_equal(found.ravel(), 2 * np.arange(len(pairs)) + pairs.argmax(1))


@pytest.mark.parametrize("target", TARGETS)
def test_a_maximum_that_is_stored_in_low_precision_is_still_one_of_its_terms(target):
    m = Model()
    x = m.input(16, 8, 24)
    top = m.ReduceMax(x, axes=[-1])
    distance, _ = run(m, [m.Sub(top, x), m.linear(m.Reshape(top, [16, 8]), 8, 8)], target, precision="fp16")
    np.testing.assert_array_equal(distance.min(-1), 0)
