"""Triton cannot compile a cluster whose operands pass through registers, so the tuner must not try one."""

import numpy as np
import pytest

from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildLog, BuildOptions
from passlens.kernels.problems import find_problems
from passlens.platforms import back_end_of
from passlens.platforms.candidate import build
from tests.support.graphs import Model
from tests.support.passes import after

CLUSTER = "v1:m=128,n=128,k=64,warps=4,stages=4,cluster=2"


def matmul_space(operands, precision):
    m = Model(21)
    kernel = find_problems(after(m, m.MatMul(*operands(m)), precision=precision))[-1].kernel
    return back_end_of(GPUS["sm_90"]).space(kernel)


@pytest.mark.parametrize(
    ("operands", "precision"),
    [
        (lambda m: (m.input(2048, 1104), m.weights(1104, 512)), "fp16"),
        (lambda m: (m.input(2048, 1104), m.weights(1104, 512)), "native"),
        (lambda m: (m.Tanh(m.input(2048, 1104)), m.DequantizeLinear(np.ones((1104, 512), np.int8), 0.1)), "fp16"),
    ],
    ids=["a float32 input", "float32 operands", "quantised weights"],
)
def test_such_a_cluster_is_pruned(operands, precision):
    space = matmul_space(operands, precision)
    assert "among a cluster" in space.skip_reason(space.config_type.parse(CLUSTER)).reason


def test_a_cluster_of_stored_operands_builds_with_a_partial_last_step():
    space = matmul_space(lambda m: (m.Tanh(m.input(2048, 1100)), m.weights(1100, 512)), "fp16")
    assert space.skip_reason(space.config_type.parse(CLUSTER)) is None
    assert build(space.kernel, BuildOptions(space.arch, CLUSTER), BuildLog()).steps[0].binary.cluster == 2
