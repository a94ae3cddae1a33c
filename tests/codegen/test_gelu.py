"""GELU's short formula serves only results whose rounding hides its error."""

import numpy as np
import pytest

from tests.support.harness import GPU_TARGETS, Case, check


def mostly_negative(m):
    return m.Gelu(m.Add(m.MatMul(m.input(40, 32), m.weights(32, 48)), np.float32(-2)))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_float32_gelu_after_a_matmul_keeps_its_negative_tail(target):
    check(Case(mostly_negative, opset=21), target)
