"""Random unrolled loops of up to three states agree with ONNX Runtime. PASSLENS_EXAMPLES asks for more of them."""

import os
import random

import numpy as np
import pytest

from passlens.ir.recurrence import Recurrence, states_and_sequences
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.loop_graphs import ASSIGNMENTS
from tests.support.passes import after

# None of these magnifies an error, so that many steps of them stay well conditioned.
OPS = (
    lambda m, a, b: m.Add(m.Mul(a, 0.5), m.Mul(b, 0.4)),
    lambda m, a, b: m.Mul(m.Sub(a, b), 0.5),
    lambda m, a, b: m.Max(a, m.Neg(b)),
    lambda m, a, b: m.Mul(m.Sigmoid(a), m.Tanh(b)),
    lambda m, a, b: m.Min(m.Relu(a), b),
)


def random_loop(m, seed):
    choose = random.Random(seed)
    steps, count, width = choose.randint(9, 37), choose.randint(1, 3), choose.choice([1, 5, 40])
    shape, row_shape = (2, steps, width), (2, 1, width)
    x, weights = m.input(*shape), m.constant(m.normal(width))
    # An op reads the states, then the row and the weights, and then the earlier ops. The first ones read each state.
    program = [(choose.choice(OPS), at, choose.randrange(count + 2 + at)) for at in range(count)]
    for at in range(count + 2 + count, count + 2 + count + choose.randint(1, 4)):
        program.append((choose.choice(OPS), at - 1, choose.randrange(at)))
    computed = range(count + 2, count + 2 + len(program))
    following = [computed[-1], *(choose.choice([*computed, 0, count]) for _ in range(count - 1))]
    shown, assign = choose.choice([0, *computed]), choose.choice([None, *ASSIGNMENTS])

    zeros = m.constant(np.zeros(row_shape, np.float32))
    states, rows, result = [choose.choice([zeros, m.input(*row_shape)]) for _ in range(count)], [], x
    for step in choose.choice([range(steps), range(steps - 1, -1, -1)]):
        values = [*states, m.Gather(result, [step], axis=1), weights]
        for op, a, b in program:
            values.append(op(m, values[a], values[b]))
        states = [values[number] for number in following]
        rows.append(m.Add(values[shown], values[count]))
        result = assign(m, result, step, rows[-1], shape) if assign else result
    last_states = (m.Identity(state) for state in states if choose.random() < 0.5)
    return [result if assign else m.Concat(*rows, axis=1), *last_states]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PASSLENS_EXAMPLES", 12))))
def test_a_random_loop(seed):
    check(Case(lambda m: random_loop(m, seed)), TARGETS[seed % len(TARGETS)])


def test_those_loops_have_scans_of_several_states():
    graphs = (after(m := Model(), random_loop(m, seed)) for seed in range(12))
    fused = (node.op.body for graph in graphs for node in graph.nodes if hasattr(node.op, "body"))
    scans = (node for body in fused for node in body.nodes if isinstance(node.op, Recurrence))
    assert {len(states_and_sequences(scan.inputs)[0]) for scan in scans} >= {1, 2, 3}
