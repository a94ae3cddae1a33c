"""A matmul of rows that every sample repeats is done for one sample."""

import pytest
from msgspec.structs import replace

from passlens.ir import ops
from passlens.passes.simplify.simplify_reshapes import simplify_reshapes
from passlens.platforms.gpu import TritonBackEnd
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after


@pytest.fixture(autouse=True)
def _any_saving_pays(monkeypatch):
    traits = TritonBackEnd.traits.fget
    monkeypatch.setattr(TritonBackEnd, "traits", property(lambda self: replace(traits(self), work_worth_a_kernel=1)))


def rows_multiplied(m, y):
    return [node.shape[0] for node in after(m, y, simplify_reshapes).nodes if isinstance(node.op, ops.Dot)]


def positions(m, source, batch=3, tokens=7):
    """Interleaves two tables for every sample, as sines and cosines are, and projects them."""
    tables = (m.Unsqueeze(m.Expand(source(1, tokens, 6), [batch, tokens, 6]), [3]) for _ in range(2))
    return m.MatMul(m.Reshape(m.Concat(*tables, axis=3), [batch, tokens, 12]), m.weights(12, 5))


def test_repeated_rows_are_multiplied_once():
    m = Model()
    assert rows_multiplied(m, positions(m, m.input)) == [7]


@pytest.mark.parametrize("batch", [1, 4])
def test_constant_rows_are_multiplied_when_compiling(batch):
    """The sines of all positions are too many for `fold_constants`, since they come from two short vectors."""
    m = Model()
    frequencies, places = m.Expand(m.normal(1, 200, 1), [batch, 200, 1]), m.Expand(m.normal(400), [batch, 1, 400])
    angles = m.Unsqueeze(m.Transpose(m.MatMul(frequencies, places), perm=[0, 2, 1]), [3])
    rows = m.Reshape(m.Concat(m.Sin(angles), m.Cos(angles), axis=3), [batch, 400, 400])
    assert rows_multiplied(m, m.Add(m.MatMul(rows, m.weights(400, 200)), m.input(200))) == []


def test_rows_that_cut_across_the_repeats_are_all_multiplied():
    m = Model()
    x = m.Reshape(m.Expand(m.input(1, 6), [4, 6]), [3, 8])
    assert rows_multiplied(m, m.MatMul(x, m.weights(8, 5))) == [3]


def test_a_concatenation_with_one_part_that_does_not_repeat_is_multiplied_whole():
    m = Model()
    x = m.Concat(m.Expand(m.input(1, 6), [4, 6]), m.input(4, 2), axis=1)
    assert rows_multiplied(m, m.MatMul(x, m.weights(8, 5))) == [4]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_result_is_repeated(target):
    check(Case(lambda m: m.Add(positions(m, m.input), m.input(3, 7, 5))), target)
