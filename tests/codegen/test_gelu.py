"""GELU's short formula serves only results whose rounding hides its error."""

import numpy as np
import pytest

from tests.support.harness import GPU_TARGETS, Case, check


def mostly_negative(m):
    return m.Gelu(m.Add(m.MatMul(m.input(40, 32), m.weights(32, 48)), np.float32(-2)))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_float32_gelu_after_a_matmul_keeps_its_negative_tail(target):
    check(Case(mostly_negative, opset=21), target)


def gated_by_its_mean(m):
    """FocalNet's global context: the GELU is of a row's mean, and each element of the row needs it."""
    x = m.Relu(m.MatMul(m.input(6, 16), m.weights(16, 80)))
    scaled = m.Mul(x, m.Gelu(m.ReduceMean(x, [1])))
    return m.MatMul(scaled, m.weights(80, 16))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_gelu_of_a_rows_mean_is_ready_before_the_loop_over_the_row(target):
    check(Case(gated_by_its_mean, opset=21), target, precision="fp16", pins={"reduce": "v1:rows=2,warps=1,columns=32"})
