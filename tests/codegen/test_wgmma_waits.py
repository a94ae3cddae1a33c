"""A GEMM's loop must not overwrite registers that a running wgmma instruction reads."""

import re

import numpy as np
import pytest

import passlens
from tests.support.graphs import Model
from tests.support.harness import TARGETS

PINS = {"matmul": "v1:m=64,n=64,k=64,warps=4,stages=4"}


@pytest.mark.parametrize(("is_converted", "expected"), [(True, [3, 3, 3, 0, 0]), (False, [1, 0])])
def test_a_step_waits_for_all_its_instructions_only_if_they_read_registers(is_converted, expected):
    m = Model()
    x = m.input(256, 512)
    proto = m.proto(m.MatMul(x if is_converted else m.Tanh(x), m.weights(512, 64)))
    profile = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins=PINS).profile
    assembly = profile.artifacts[profile.runs[0].problems[-1].winner.artifacts["assembly"]]
    assert list(map(int, re.findall(r"wgmma\.wait_group\S* (\d+)", assembly))) == expected


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("config", ["m=64,n=256,k=64,warps=4,stages=3", "m=128,n=128,k=32,warps=8,stages=4"])
def test_sums_of_a_converted_operand_are_exact_on_cuda(config):
    m = Model()
    x, w = (m.random.integers(-4, 5, shape).astype(np.float32) for shape in ((50_000, 256), (256, 256)))
    program = passlens.compile(
        m.proto(m.MatMul(m.input(value=x), w)), "cuda", "eager", "fp16", pins={"matmul": f"v1:{config}"}
    )
    np.testing.assert_array_equal(*program.run(m.feeds).values(), x @ w)
