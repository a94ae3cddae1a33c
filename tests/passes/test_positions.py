"""Low precision applies to activations and weights. Positions, time steps and angles stay in float32."""

import numpy as np
import pytest
from onnx import TensorProto

import passlens
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import open_model
from passlens.inputs.generated import generate_inputs
from passlens.ir import ops
from passlens.passes.analysis.positions import float32_matmuls
from tests.support.graphs import Model
from tests.support.harness import TARGETS

FREQUENCIES = (1e4 ** -(np.arange(32) / 32)).astype(np.float32)
POSITIONS = np.array([4001, 3333, 77])


def positions(m):
    return m.Cast(m.input(value=POSITIONS.reshape(3, 1)), to=TensorProto.FLOAT)


def graph_of(m, *outputs):
    return import_graph(open_model(m.proto(*outputs)), {name: x.shape for name, x in m.feeds.items()})


def angles_by_every_operator(m):
    row, steps = FREQUENCIES[None], m.input(value=POSITIONS.astype(np.float32).reshape(3, 1))
    image = m.Reshape(positions(m), [3, 1, 1])
    # Four terms and sixteen: neither is an outer product, and nothing says that these floats are positions.
    spread = (m.input(value=np.tile(POSITIONS[:, None] / n, n).astype(np.float32)) for n in (4, 16))
    return [
        m.MatMul(positions(m), row),
        m.Gemm(steps, row.T, transB=1),
        m.Einsum(positions(m), row, equation="ik,kj->ij"),
        m.Reshape(m.Conv(image, FREQUENCIES.reshape(32, 1, 1)), [3, 32]),
        m.Reshape(m.ConvTranspose(image, FREQUENCIES.reshape(1, 32, 1)), [3, 32]),
        m.MatMul(m.MatMul(next(spread), np.ones((4, 1), np.float32)), row),
        m.MatMul(next(spread), np.tile(row, (16, 1))),
        m.Gather(np.arange(4096, dtype=np.float32)[:, None] * row, m.input(value=POSITIONS)),
    ]


@pytest.mark.parametrize(("target", "precision"), [*((target, "fp16") for target in TARGETS), ("cpu", "bf16")])
def test_angles_keep_their_digits(target, precision):
    m = Model()
    proto = m.proto(m.Cos(m.Concat(*angles_by_every_operator(m), axis=0)))
    (cosines,) = passlens.compile(proto, target, "eager", precision).run(m.feeds).values()
    np.testing.assert_allclose(cosines, np.tile(np.cos(POSITIONS[:, None] * FREQUENCIES), (8, 1)), atol=5e-3)


def test_positions_survive_a_matmul_with_no_sine_behind_it():
    m = Model()
    distances = m.Sub(m.MatMul(positions(m), np.ones((1, 2), np.float32)), np.float32([4000, 3330]))
    centre = m.MatMul(m.input(value=np.eye(4002, dtype=np.float32)[-2:]), np.arange(4002, dtype=np.float32))
    results = passlens.compile(m.proto(distances, centre), "cpu", "eager", "bf16").run(m.feeds)
    np.testing.assert_array_equal(results[distances], POSITIONS[:, None] - [4000, 3330])
    np.testing.assert_array_equal(results[centre], [4000, 4001])


def test_layers_stay_in_low_precision_beside_positions():
    m = Model()
    where = m.input(value=POSITIONS)
    mask = m.Cast(m.input(value=np.ones((3, 1), np.int64)), to=TensorProto.FLOAT)
    x = m.linear(m.Gather(m.normal(4096, 32), where), 32, 32)
    angles = m.MatMul(positions(m), FREQUENCIES[None])
    x = m.linear(m.Mul(m.Mul(x, m.Cos(angles)), mask), 32, 32)
    x = m.linear(m.Add(x, m.Sin(x)), 32, 32)
    graph = graph_of(m, m.ArgMax(m.Add(x, m.linear(m.Sin(angles), 32, 32))))
    assert sum(isinstance(node.op, ops.Dot) for node in graph.nodes) == 5
    assert [node.inputs[1].shape for node in float32_matmuls(graph)] == [(1, 32)]


def test_generated_positions_are_as_large_as_real_ones_and_within_their_tables():
    m = Model()
    ids, learned = (m.input(value=np.zeros((2, 50), np.int64)) for _ in range(2))
    step, share, plain = (m.input(4, 1) for _ in range(3))
    floats = m.Cast(m.Unsqueeze(ids, [1]), to=TensorProto.FLOAT)
    angles = [m.MatMul(FREQUENCIES[:, None], floats), m.Mul(step, FREQUENCIES), m.Mul(m.Mul(share, 1e3), FREQUENCIES)]
    outputs = [*map(m.Sin, [*angles, plain]), m.Gather(m.normal(66, 4), m.Add(learned, 2))]
    inputs = generate_inputs(graph_of(m, *outputs))
    np.testing.assert_array_equal(inputs[ids], [np.arange(4046, 4096)] * 2)
    assert 50 < inputs[learned].max() < 64
    assert 500 <= inputs[step].min() <= inputs[step].max() <= 1000
    assert 0.5 <= inputs[share].min() <= inputs[share].max() <= 1
    assert np.abs(inputs[plain]).max() < 5
