"""A padded graph gives ONNX Runtime's results on the unpadded input, at every size and whatever lies beyond it.

NumPy evaluates the graphs here, before and after the passes, so that every size can be tried.
"""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import node_tests
from tests.support.padding import evaluate_padded, every_point, optimised, plan_of, ranges_for
from tests.support.random_graphs import seeded
from tests.support.ranged_graphs import GRAPHS, RangedModel, assert_agrees, built, random_ranged_graphs, session_of
from tests.support.ranged_variants import count_agreeing_sizes


def assert_right_at_every_size(m, proto, target, **largest):
    ranges = ranges_for(m, **largest)
    plan, session = plan_of(proto, ranges), session_of(proto)
    assert plan.padded, plan.ranges.unpadded
    for each in (plan, optimised(plan, target)):
        for point in every_point(ranges):
            assert_agrees(functools.partial(evaluate_padded, each), session, m.feeds_at(**point))


@pytest.mark.parametrize("name", GRAPHS)
def test_the_padded_graph_is_right_at_every_size(name):
    assert_right_at_every_size(*built(name), "cuda:sm_90", b=2, n=9)


@seeded(15)
@given(random_ranged_graphs(), st.sampled_from(["cpu", "cuda:sm_90"]))
def test_a_random_padded_graph_is_right_at_every_size(drawn, target):
    m, outputs = drawn
    assert_right_at_every_size(m, m.proto(*outputs), target, b=2, n=7)


@seeded(30)
@given(st.data())
def test_an_onnx_node_test_is_padded_rightly_or_not_at_all(data):
    test = node_tests.plain_tests()[data.draw(st.sampled_from(sorted(node_tests.plain_tests())))]
    count_agreeing_sizes(test.model, node_tests.feeds_of(test, test.data_sets[0][0]))


def test_a_length_of_zero_needs_no_graph_of_its_own():
    m, proto = built("rows_that_may_be_missing")
    plan, session = plan_of(proto, {"n": "0..16"}), session_of(proto)
    assert [each.capacity.largest["n"] for each in plan.padded] == [16, 6, 2]
    for each in (plan, optimised(plan, "cuda:sm_90")):
        for n in range(17):
            assert_agrees(functools.partial(evaluate_padded, each), session, m.feeds_at(n=n))


def test_attention_to_no_keys_gives_zeros():
    m = RangedModel()
    proto = m.proto(m.MatMul(m.Softmax(m.tensor(2, "n")), m.tensor("n", 3)))
    (result,) = evaluate_padded(plan_of(proto, {"n": "0..16"}), m.feeds_at(n=0)).values()
    assert result.tolist() == [[0, 0, 0]] * 2
