"""Graphs with loops, which the importer unrolls."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.graphs import Model

STATE = 16


def selective_scan(m, steps, width):
    """Builds Mamba's recurrence as a Loop, whose body picks its step's row from each of four tensors."""
    x = m.input(steps, width)
    rate = m.Unsqueeze(m.Softplus(m.MatMul(x, m.weights(width, width))), [2])
    added = m.Mul(rate, m.Unsqueeze(x, [2]))
    into, out = (m.MatMul(x, m.weights(width, STATE)) for _ in range(2))

    body = Model(m.opset, prefix="body_")
    step, goes_on = body.input(value=np.int64(0), name="step"), body.input(value=True, name="goes_on")
    state = body.input(width, STATE, name="state")
    decay = body.Exp(body.Mul(body.Gather(rate, step), -np.abs(m.normal(width, STATE))))
    state = body.Add(body.Mul(decay, state), body.Mul(body.Gather(added, step), body.Gather(into, step)))
    read = body.ReduceSum(body.Mul(state, body.Gather(out, step)), [1], keepdims=0)
    graph = body.proto(body.Identity(goes_on), state, read).graph
    for output, kind in zip(graph.output, (TensorProto.BOOL, TensorProto.FLOAT, TensorProto.FLOAT), strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(kind, None))
    return m.Loop(np.int64(steps), np.array(True), np.zeros((width, STATE), np.float32), body=graph, outputs=2)[1]


def sliced_steps(m, starts=range(0, 72, 9), width=8, step=1):
    """Builds an unrolled recurrence, in which each step adds other columns of the input to its state."""
    x, state, weights = m.input(3, 90), m.input(3, width), m.constant(m.weights(width, width))
    for start in starts:
        state = m.Tanh(m.Add(m.MatMul(state, weights), m.Slice(x, [start], [start + width * step], [1], [step])))
    return state
