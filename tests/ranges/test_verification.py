"""Below its capacity, a padded program is replayed kernel by kernel as any other is."""

import numpy as np

import passlens
from passlens.options import Precision
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.reference.answers import References
from passlens.verify.replay.by_kernel import replay_kernels
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.result import Finding
from passlens.verify.sizes import example_at
from passlens.verify.verification import first_outputs, verify_outputs
from tests.support.quantised_graphs import rounded
from tests.support.ranged_graphs import RangedModel


def quantised_layers(scale):
    """Returns a model whose middle tensor has padding after each sequence. `scale` multiplies its first weights."""
    m = RangedModel(opset=21)
    rows = m.Reshape(m.tensor("b", "n", 8), [-1, 8])
    return m.proto(m.MatMul(rounded(m, m.MatMul(rows, m.weights(8, 16) * np.float32(scale))), m.weights(16, 4)))


def test_a_right_program_is_cleared_and_a_wrong_kernel_is_named():
    sizes, right = {"b": 2, "n": 7}, quantised_layers(1)
    with passlens.compile(right, "cpu", "eager", dim_params={"b": "2..3", "n": "5..10"}) as program:
        example, binding = example_at(right, program, sizes), program.binding_at(sizes)
        limit, outputs = ErrorLimit(References(example), Precision.NATIVE, None), first_outputs(program, example)
        assert replay_kernels(binding.program, outputs, limit, Padding.of(binding)).finding is Finding.RIGHT

        example = example_at(quantised_layers(1.5), program, sizes)
        verification = verify_outputs(example, program, first_outputs(program, example), Precision.NATIVE, None)
    assert verification.status == "failed"
    assert "MatMul_1" in verification.divergence.onnx_nodes
