"""A loop that assigns each step's result to a row of one tensor does not copy that tensor in every step."""

import numpy as np
import pytest

from passlens.ir import ops
from passlens.passes.loops.roll_loops import roll_loops
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.loop_graphs import ASSIGNMENTS
from tests.support.passes import after, kernels, op_names

SHAPE = 2, 12, 5


def filled(m, assign, steps=range(12), shape=SHAPE):
    x, state, result = m.input(*shape), m.input(shape[0], 1, shape[2]), m.constant(np.full(shape, 7, np.float32))
    for step in steps:
        state = m.Add(m.Mul(state, 0.8), m.Gather(x, [step], axis=1))
        result = assign(m, result, step, state, shape)
    return result


def in_place(m, assign, shape=SHAPE):
    """Builds `x[:, t] += 0.8 * x[:, t - 1]`."""
    x = m.input(*shape)
    for step in range(1, shape[1]):
        row = m.Add(m.Gather(x, [step], axis=1), m.Mul(m.Gather(x, [step - 1], axis=1), 0.8))
        x = assign(m, x, step, row, shape)
    return x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("build", [filled, in_place])
@pytest.mark.parametrize("assign", ASSIGNMENTS)
def test_each_exporters_assignments_become_one_scan(assign, build, target):
    run = check(Case(lambda m: build(m, assign)), target)
    assert sum(problem.uses for problem in run.problems) <= 3


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("assign", ASSIGNMENTS)
def test_the_launches_do_not_grow_with_the_steps(assign, batch):
    short, long = (kernels(after(m := Model(), in_place(m, assign, (batch, steps, 5)))) for steps in (12, 70))
    assert short == long


@pytest.mark.parametrize("target", TARGETS)
def test_assignments_to_two_halves_of_a_volume(target):
    """A stereo network's `volume[half, step] = x` takes its half out, assigns to that, and puts it back."""

    def build(m):
        volume = m.input(1, 4, 9, 5)
        for step in range(9):
            for start in (0, 2):
                half = m.Slice(volume, [start], [start + 2], [1])
                half = m.ScatterElements(half, np.full((1, 2, 1, 5), step), m.Relu(m.input(1, 2, 1, 5)), axis=2)
                table, rows = (m.Transpose(x, perm=[1, 0, 2, 3]) for x in (volume, half))
                volume = m.Transpose(m.ScatterND(table, np.array([[start], [start + 1]]), rows), perm=[1, 0, 2, 3])
        return volume

    assert not any("where" in problem.name for problem in check(Case(build), target).problems)


@pytest.mark.parametrize(
    "steps",
    [range(11, -1, -1), range(-12, 0), range(2, 11), [*range(12), 3, 3], [5, 0, 9, 2, 11, 4, 7, 1, 8]],
    ids=["backwards", "from the end", "not all rows", "a row again", "in no order"],
)
def test_rows_are_assigned_in_any_order(steps):
    m = Model()
    assert "where" not in op_names(after(m, filled(m, ASSIGNMENTS[0], steps), roll_loops))


def test_a_result_that_is_read_whole_keeps_the_rows_of_its_own_step():
    m, results = Model(), []

    def assign(*arguments):
        results.append(ASSIGNMENTS[0](*arguments))
        return results[-1]

    last = filled(m, assign, [*range(12), *range(12)])
    graph = after(m, [results[9], m.ReduceSum(results[20], [1]), last], roll_loops)
    assert op_names(graph).count("where") == 3  # the last three steps are too few


def test_a_step_that_reads_all_earlier_rows_is_left_alone():
    m = Model()
    x = m.input(*SHAPE)
    for step in range(1, 12):
        x = ASSIGNMENTS[0](m, x, step, m.ReduceSum(m.Slice(x, [0], [step], [1]), [1]), SHAPE)
    assert op_names(after(m, x, roll_loops)).count("where") == 11


def test_an_assignment_to_a_row_needs_no_table_of_every_element():
    m = Model()
    graph = after(m, ASSIGNMENTS[0](m, m.input(*SHAPE), 3, m.input(2, 1, 5), SHAPE))
    assert max(x.type.bytes for x in graph.nodes if isinstance(x.op, ops.Constant)) == SHAPE[1]
