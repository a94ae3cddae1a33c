"""Constant folding, common subexpressions, algebra and reshapes: what each pass changes, and what it must not."""

import textwrap
import tracemalloc

import pytest

from passlens.ir.text import to_text
from passlens.passes import pipeline
from passlens.passes.simplify.simplify_algebra import simplify_algebra
from passlens.passes.simplify.simplify_reshapes import simplify_reshapes
from tests.support.graphs import Model
from tests.support.passes import after, op_names


def test_folding_leaves_only_what_depends_on_the_input():
    m = Model()
    x = m.input(2, 3)
    m.Exp(x)
    scale = m.Cast(m.Gather(m.Shape(x), 1), to=1)
    expected = """\
        %0 = input("x0") : f32[2,3]
        %1 = constant(7.0) : f32[2,3]
        %2 = mul(%0, %1) : f32[2,3]
        return %2
        """
    assert to_text(after(m, m.Mul(x, m.Add(scale, 4.0)), pipeline.fold_constants)) == textwrap.dedent(expected)


def test_a_broadcast_constant_is_never_expanded():
    m = Model()
    x = m.input(1, declared=[64, 64, 512, 512])
    big = m.Add(m.Expand(m.normal(64, 1, 1), [64, 64, 512, 512]), m.normal(512, 512))
    y = m.Mul(x, m.Reshape(m.Reshape(m.Exp(big), [-1]), [64, 64, 512, 512]))
    tracemalloc.start()
    after(m, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


def test_equal_subexpressions_merge_and_unequal_ones_do_not():
    m = Model()
    x = m.input(4)
    y = m.Sum(m.Exp(m.Add(x, 1.0)), m.Exp(m.Add(x, 1.0)), m.Exp(m.Add(x, 2.0)))
    assert op_names(after(m, y, pipeline.eliminate_common_subexpressions)).count("exp") == 2


def test_algebra_drops_neutral_elements_but_keeps_a_multiply_by_zero():
    m = Model()
    x = m.input(4)
    y = m.Mul(m.Sub(0.0, m.Div(m.Add(m.Mul(1.0, x), 0.0), 1.0)), 0.0)
    assert op_names(after(m, y, pipeline.simplify_algebra)) == ["sub", "mul"]


def test_a_cast_that_rounds_is_kept():
    m = Model()
    x = m.input(4)
    outputs = m.Cast(m.Cast(x, to=10), to=1), m.Neg(m.Cast(m.Cast(x, to=11), to=1))
    assert op_names(after(m, outputs, pipeline.simplify_algebra)) == ["cast", "cast", "neg"]


def test_views_that_undo_each_other_vanish():
    m = Model()
    x = m.Transpose(m.Transpose(m.input(2, 3, 4), perm=[1, 2, 0]), perm=[2, 0, 1])
    y = m.Neg(m.Reshape(m.Reshape(x, [6, 4]), [2, 3, 4]))
    assert op_names(after(m, y, pipeline.simplify_reshapes)) == ["neg"]


@pytest.mark.parametrize(("axis", "rows"), [(2, 3), (1, 3 * 7)], ids=["repeated rows", "repeated terms"])
def test_a_repeated_row_is_reduced_once(axis, rows):
    m = Model()
    graph = after(m, m.ReduceSum(m.Expand(m.input(3, 1, 7), [3, 5, 7]), [axis]), simplify_reshapes)
    assert [node.type.size for node in graph.nodes if node.op.name == "reduce_sum"] == [rows]


@pytest.mark.parametrize(("batch", "side", "has_dot"), [(2000, 3, False), (2000, 8, True), (20, 3, True)])
def test_a_large_batch_of_tiny_matmuls_needs_no_tiles(batch, side, has_dot):
    m = Model()
    graph = after(m, m.MatMul(m.input(batch, side, side), m.input(batch, side, 2)), simplify_algebra)
    assert ("dot" in op_names(graph)) == has_dot
