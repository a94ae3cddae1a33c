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


def unrolled_mamba(m, steps=11, batch=2, width=5, size=6, dtype=np.float32):
    """Builds the loop of transformers' Mamba as PyTorch unrolls it. Returns the outputs and the last state."""
    rate, added, out = (
        m.input(value=m.normal(batch, *shape, dtype=dtype))
        for shape in ((width, steps, 1), (width, steps, size), (steps, size))
    )
    decay = m.Exp(m.Mul(m.Abs(rate), -np.abs(m.normal(width, 1, size, dtype=dtype))))
    state, outputs = m.input(value=m.normal(batch, width, size, dtype=dtype)), []
    for step in range(steps):
        state = m.Add(m.Mul(m.Gather(decay, step, axis=2), state), m.Gather(added, step, axis=2))
        outputs.append(m.MatMul(state, m.Unsqueeze(m.Gather(out, step, axis=1), [2])))
    return m.Concat(*outputs, axis=2), state


def stacked_states(m, step, rows, state):
    """Stacks the states that `step(state, row)` gives for each of the rows."""
    states = []
    for row in rows:
        state = step(state, row)
        states.append(m.Unsqueeze(state, [0]))
    return m.Concat(*states, axis=0)


def gated_cell(m, steps=range(9)):
    """Builds an SRU's cell, whose gate reads the state through a pointwise weight."""
    x, weight = m.input(max(steps) + 1, 3, 7), m.constant(m.normal(7))

    def step(state, row):
        gate = m.Sigmoid(m.Add(m.Mul(state, weight), row))
        return m.Add(m.Mul(gate, state), m.Mul(m.Sub(1.0, gate), m.Tanh(row)))

    return stacked_states(m, step, (m.Gather(x, at) for at in steps), m.input(3, 7))


def embeddings(m, lengths=(5, 9, 9, 3, 20, 7, 1, 11, 4), samples=13):
    """Stacks a dense feature and a row from each of several tables, as a recommender does."""
    indices = m.input(value=np.stack([m.random.integers(-length, length, samples) for length in lengths], 1))
    rows = (m.Gather(m.normal(length, 6), m.Gather(indices, at, axis=1)) for at, length in enumerate(lengths))
    return m.Concat(*(m.Unsqueeze(row, [1]) for row in (m.input(samples, 6), *rows)), axis=1)


def by_scatter_elements(m, tensor, step, row, shape):
    """Builds `tensor[:, step] = row` as PyTorch's newer exporter does."""
    return m.ScatterElements(tensor, m.Expand(np.int64(step), [shape[0], 1, shape[2]]), row, axis=1)


def by_a_grid(m, tensor, step, row, shape):
    """Builds it as the TorchScript exporter does."""
    return m.ScatterND(tensor, np.array([[[sample, step]] for sample in range(shape[0])]), row)


def by_transposing(m, tensor, step, row, shape):
    """Builds `tensor[:, step : step + 1] = row` as the newer exporter does."""
    table, rows = (m.Transpose(x, perm=[1, 0, 2]) for x in (tensor, row))
    return m.Transpose(m.ScatterND(table, np.array([[step]]), rows), perm=[1, 0, 2])


def without_the_axis(m, tensor, step, row, shape):
    """Builds it as TensorFlow does, with updates that lack the axis of the steps."""
    indices = np.stack(np.indices(shape), -1)[:, step]
    return m.ScatterND(tensor, indices, m.Squeeze(row, [1]))


ASSIGNMENTS = by_scatter_elements, by_a_grid, by_transposing, without_the_axis
