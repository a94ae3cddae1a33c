"""Matmuls whose 4-bit or 8-bit weights are loaded as whole 32-bit words."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest

import passlens
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.quantised_graphs import n_bits


def gated(m, rows, depth=384, size=1.0, **options):
    x = m.input(value=m.normal(rows, depth, scale=size))
    return m.Mul(m.Relu(n_bits(m, x, depth, 24, **options)), n_bits(m, x, depth, 24, **options))


def by_column(m, rows, dtype=np.int8):
    quantised_values = m.random.integers(-128, 128, (80, 21)).astype(dtype)
    return m.MatMul(m.input(rows, 80), m.DequantizeLinear(quantised_values, m.normal(21, scale=0.01), axis=1))


def source_of(build, target, artifact="source", **options):
    m = Model(21)
    profile = passlens.compile(m.proto(build(m)), target=target, mode="eager", **options).profile
    (matmul,) = (problem for problem in profile.runs[0].problems if problem.family == "matmul")
    return profile.artifacts[matmul.winner.artifacts[artifact]]


FORMS = {
    "blocks of 32": gated,
    "blocks of 128 with zero points": functools.partial(gated, block=128, zero=True),
    "blocks of 16": functools.partial(gated, block=16, depth=96, zero=True),
    "8 bits": functools.partial(gated, bits=8, zero=True),
    "int8 by column": by_column,
}


@pytest.mark.parametrize(
    ("rows", "pin"), [(2, "v1:m=1,n=8,k=256,warps=1,stages=1"), (19, "v1:m=32,n=32,k=256,warps=4,stages=2")]
)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", GPU_TARGETS)
def test_quantised_weights_are_unpacked_from_32_bit_words(target, form, rows, pin):
    build = functools.partial(FORMS[form], rows=rows)
    check(Case(build, opset=21, kernels=1), target, pins={"matmul": pin})
    assert "tl.uint32" in source_of(build, target, pins={"matmul": pin})


@pytest.mark.parametrize("size", [1e-9, 1e9])
@pytest.mark.parametrize("target", GPU_TARGETS)
def test_small_and_large_rows_keep_their_digits(target, size):
    check(Case(functools.partial(gated, rows=1, size=size)), target)


def test_a_split_k_part_may_start_inside_a_quantisation_block():
    pins = {"matmul": "v1:m=16,n=32,k=32,warps=4,stages=2,split=4"}
    check(Case(functools.partial(gated, rows=5, block=128, zero=True)), "interpreter", pins=pins)


def test_float8_weights_of_one_row():
    check(Case(functools.partial(by_column, rows=1, dtype=ml_dtypes.float8_e4m3fn), opset=21), "interpreter")


def test_a_gemv_loads_vectors_and_needs_no_conversion_instruction_for_its_weights():
    build = functools.partial(gated, rows=1, depth=1024)
    pins = {"matmul": "v1:m=1,n=2,k=1024,warps=1,stages=2"}
    ptx = source_of(build, "cuda:sm_90", "assembly", precision="fp16", pins=pins)
    assert "ld.global.v4.b32" in ptx and "ld.global.b8" not in ptx
    assert len(re.findall(r"cvt\.rn\.f32\.[su]", ptx)) <= 1, "only the zero point is converted"
    assert not re.search(r"(fma|mul)\S*\.ftz", ptx), "the quantised values are subnormal numbers"
