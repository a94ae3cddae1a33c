"""The names and ids of kernel problems."""

from passlens.kernels.problems import find_problems
from tests.support.cases import CASES
from tests.support.graphs import Model
from tests.support.passes import after


def test_a_problem_over_windows_is_named_by_its_unpadded_input_its_taps_and_its_stride():
    m = Model()
    y = m.Conv(m.input(1, 4, 9, 9), m.weights(4, 1, 5, 3), group=4, pads=[2, 1, 2, 1])
    names = [problem.name for problem in find_problems(after(m, m.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])))]
    assert names == ["depthwise conv 1x4x9x9 5x3", "max pool 1x4x9x9 2x2 s2"]


def test_a_problems_id_comes_from_ops_and_shapes_and_not_from_names_or_weights():
    def problem_id(seed, name, rows):
        m = Model(seed=seed)
        return find_problems(after(m, m.Relu(m.linear(m.input(rows, 8, name=name), 8, 8))))[0].id

    assert problem_id(0, "x", 4) == problem_id(1, "other", 4) != problem_id(0, "x", 5)


def test_a_transformers_problems_have_the_same_ids_in_every_mode():
    m = Model()
    y = CASES["transformer_block"].build(m)
    eager, balanced = ([problem.id for problem in find_problems(after(m, y, mode=mode))] for mode in (0, 50))
    assert eager == balanced
