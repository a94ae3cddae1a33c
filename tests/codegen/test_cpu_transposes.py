"""The CPU transposes in tiles."""

import numpy as np
import pytest

from passlens.kernels.problems import find_problems
from passlens.kernels.transposes import transposed_sides
from tests.support.graphs import Model
from tests.support.harness import Case, check
from tests.support.passes import after


def with_other_operands(m):
    x = m.Transpose(m.input(3, 70, 133), perm=[0, 2, 1])
    return m.Add(m.Mul(m.Tanh(x), m.input(3, 133, 70)), m.normal(133, 1))


def halves_and_integers(m):
    x = m.Transpose(m.input(value=m.normal(33, 129, dtype=np.float16)))
    return m.Where(m.Greater(m.Transpose(m.input(value=m.random.integers(0, 9, (33, 129)))), 4), x, m.Neg(x))


@pytest.mark.parametrize("build", [with_other_operands, halves_and_integers])
def test_tiles_overhang_both_sides(build):
    m = Model()
    (problem,) = find_problems(after(m, build(m)))
    assert transposed_sides(problem.kernel, problem.kernel.core)
    check(Case(build), "cpu")
