"""What PyTorch exports for a slice assignment, a standardised filter or a wide CumSum needs no slow detour."""

import numpy as np
import pytest

from passlens.ir import ops
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after, kernels

SHAPE = (3, 9, 8, 2)


def assignment(m, places, is_folded=False):
    """Builds `x[np.ix_(*places)] = y`, with indices that are expanded in the graph or by the exporter."""
    sizes = [len(each) for each in places]
    if is_folded:
        indices = np.stack(np.meshgrid(*places, indexing="ij"), -1)
    else:
        indices = m.Concat(*(m.Unsqueeze(m.Expand(line, sizes), [-1]) for line in np.ix_(*places)), axis=-1)
    return m.ScatterND(m.input(*SHAPE), indices, m.input(*sizes, *SHAPE[len(places) :]))


PLACES = {
    "a box": ([0, 1, 2], [2, 3, 4], [7]),
    "strides": ([1], [0, 2, 4, 6, 8], [5, 3, 1], [1]),
    "from the end": ([0, 2], [-1, -3]),
    "repeated": ([0, 1], [4, 2, 4]),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize("name", PLACES)
def test_an_assignment_to_a_slice(name, is_folded, target):
    def expected(data, updates):
        result = data.copy()
        result[np.ix_(*PLACES[name])] = updates
        return [result]

    check(Case(lambda m: assignment(m, PLACES[name], is_folded), expected=expected), target)


@pytest.mark.parametrize("name", ["a box", "strides"])
def test_it_needs_no_table_of_every_element(name):
    m = Model()
    graph = after(m, assignment(m, PLACES[name]))
    assert not [x for x in graph.nodes if isinstance(x.op, ops.Constant) and x.type.bytes > np.prod(SHAPE)]


@pytest.mark.parametrize("target", TARGETS)
def test_indices_that_are_no_grid_are_still_scattered(target):
    indices = np.array([[[0, 1], [0, 2]], [[1, 2], [2, 3]]])
    check(Case(lambda m: m.ScatterND(m.input(*SHAPE), indices, m.input(2, 2, 8, 2))), target)


def standardised_filters(m):
    statistics = m.normal(6), m.normal(6), m.normal(6), np.abs(m.normal(6))
    filters, *running = m.BatchNormalization(m.normal(1, 6, 36), *statistics, training_mode=1, momentum=0.8, outputs=3)
    return m.Conv(m.input(1, 4, 5, 5), m.Reshape(filters, [6, 4, 3, 3])), *running


@pytest.mark.parametrize("target", TARGETS)
def test_filters_are_standardised_when_compiling(target):
    run = check(Case(standardised_filters), target)
    assert "reduce" not in {problem.family for problem in run.problems}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("exclusive", "reverse", "dtype"), [(0, 0, np.float32), (1, 0, np.int64), (1, 1, np.float16)])
def test_a_wide_cumulative_sum_is_one_scan(exclusive, reverse, dtype, target):
    def build(m):
        x = m.input(value=m.random.integers(-9, 9, (2, 35, 2100)).astype(dtype))
        return m.CumSum(x, np.array(-2), exclusive=exclusive, reverse=reverse)

    check(Case(build), target)
    m = Model()
    assert sum("scan" in name for name in kernels(after(m, build(m)))) == 1


def test_a_narrow_cumulative_sum_is_not_called_a_pool():
    m = Model()
    assert kernels(after(m, m.CumSum(m.input(2, 900), np.array(1)))) == ["window_sum"] * 2
