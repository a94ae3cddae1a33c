"""Seeded random graphs of matmuls, searches and branches. NumPy stands in for the kernels, so they are cheap."""

import contextlib
import os
import random
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

import passlens
from passlens.driver import ranges, segmenting
from passlens.driver import steps as building
from passlens.profile.record import Engine
from passlens.runtime import segments
from passlens.verify.reference.session import reference_outputs
from tests.support.graphs import Model
from tests.support.padding import evaluate_with_poison
from tests.support.published_kinds import branch_of


class Evaluated(contextlib.nullcontext):
    linked = SimpleNamespace(arena_bytes=0, weights=())

    def __init__(self, graph, target, options, services, recorder):
        super().__init__(self)
        self._graph, self.profile, self._arena = graph, recorder.profile, {}
        self.inputs, self.outputs = ({name: x.type for name, x in end.items()} for end in (graph.inputs, graph.outputs))

    def run(self, inputs):
        return self.run_checked(inputs, self.outputs)

    def run_checked(self, inputs, outputs):
        self._arena |= inputs  # the lengths are given only when they change
        return evaluate_with_poison(self._graph, self._arena, {name: x.shape for name, x in outputs.items()})

    def close(self):
        pass


def step(m, pick, x, other, flag, depth=0):
    """Adds a random step that takes matrices of four columns and returns another, with any number of rows."""

    def total(y):
        return m.ReduceSum(y, keepdims=0)

    def branch(name):
        def build(inner):
            return step(inner, pick, step(inner, pick, x, other, flag, 1), other, flag, 1)

        build.__name__ = f"{name}{pick.getrandbits(32)}"
        return branch_of(m, build)

    def choice(condition):
        return m.If(condition, then_branch=branch("then"), else_branch=branch("else"))

    def rows(y):
        return m.Shape(y, end=1)

    steps = [
        lambda: m.MatMul(x, m.weights(4, 4)),
        lambda: m.linear(x, 4, 4),
        lambda: m.Tanh(x),
        lambda: m.Compress(x, m.Greater(m.Gather(x, 0, axis=1), 0.1), axis=0),
        lambda: m.Gather(x, m.Reshape(m.NonZero(m.Less(m.Gather(x, 1, axis=1), -0.1)), [-1])),
        lambda: m.Concat(x, other, axis=0),
        lambda: m.Add(x, m.Tanh(total(other))),
        lambda: m.Mul(x, m.Cos(m.Cast(rows(other), to=TensorProto.FLOAT))),
        lambda: m.Slice(x, [0], rows(other)),
        lambda: m.Reshape(x, m.Concat(rows(x), [4], axis=0), allowzero=1),
        lambda: m.Add(x, m.Tanh(m.Det(m.Add(m.weights(4, 4), m.Tanh(total(other)))))),
    ]
    branches = [
        lambda: choice(flag),
        lambda: choice(m.Not(flag)),
        lambda: choice(m.Greater(total(other), 0.1)),
        lambda: choice(m.Greater(rows(other), 2)),
    ]
    return pick.choice(steps if depth else steps + branches)()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PASSLENS_EXAMPLES", 12))))
def test_one_program_is_right_for_other_inputs(seed, monkeypatch):
    monkeypatch.setattr(building, "build_program", Evaluated)
    for module in (ranges, segmenting):
        monkeypatch.setattr(module, "counted_at", lambda *_: [])
    monkeypatch.setattr(segments, "_steps", lambda *_: [])
    m, pick = Model(seed=seed), random.Random(seed)
    values, flag = [m.input(5, 4, declared=["rows", 4])], m.input(value=[True])
    for _ in range(pick.randint(3, 9)):
        values.append(step(m, pick, pick.choice(values[-2:]), pick.choice(values), flag))
    proto = m.proto(*dict.fromkeys([values[-1], pick.choice(values[1:])]))
    has_range = seed % 2
    with warnings.catch_warnings(action="ignore"):  # a graph that cannot be padded must be right too
        program = passlens.compile(proto, "cpu", "eager", dim_params={"rows": "1..5" if has_range else 5})
    with program:
        for factor, is_set, rows in ((1, True, 5), (-1, False, 1), (0, True, 3), (3, False, 4), (1, True, 2)):
            feeds = {"x0": m.feeds["x0"][: rows if has_range else 5] * np.float32(factor), flag: np.array([is_set])}
            expected = reference_outputs(proto, feeds)[1]
            for name, ours in program.run(feeds).items():
                assert ours.shape == expected[name].shape
                np.testing.assert_allclose(ours, expected[name], rtol=1e-3, atol=1e-4)
    hosted = [x.nodes for x in program.profile.runs[0].segments if x.engine is Engine.ONNX_RUNTIME]
    assert not [label for nodes in hosted for label in nodes if label.split("/")[-1].startswith("MatMul")]
