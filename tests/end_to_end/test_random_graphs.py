"""Random graphs against ONNX Runtime. The examples are seeded; PASSLENS_EXAMPLES asks for more of them."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import passlens
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.random_graphs import axis_of, chain_of_views, matmul, random_graph, random_tensors, seeded


@pytest.mark.parametrize("target", TARGETS)
@seeded(25)
@given(data=st.data())
def test_random_graph(target, data):
    check(Case(lambda m: random_graph(m, data.draw), opset=18), target)


@pytest.mark.parametrize("target", TARGETS)
@seeded(8)
@given(data=st.data())
def test_comparisons_and_argmax_agree_with_each_other_in_low_precision(target, data):
    """No reference rounds alike, so results are compared with each other, and with the values if those are output."""
    draw, m = data.draw, Model(opset=18)
    x, shape = random_tensors(m, draw, draw(st.integers(0, 3)))[-1]
    x, shape = matmul(m, draw, x, shape, [])
    also = m.linear(x, shape[-1], 3)  # a reader that wants it in low precision
    if half := draw(st.sampled_from([None, np.float16, ml_dtypes.bfloat16])):
        x = m.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(half)))
        x = m.Add(m.Mul(x, half(0.3)), half(draw(st.sampled_from([0.1, 100]))))  # the larger one makes ties
    axis, last = axis_of(draw, shape), draw(st.booleans())
    x = m.Concat(x, x, axis=axis) if draw(st.booleans()) else x
    top = m.ReduceMax(x, [axis])
    outputs = [m.Equal(x, top), m.Less(x, top), m.ArgMax(x, axis=axis, select_last_index=last), also]
    outputs += [x] if draw(st.booleans()) else []

    program = passlens.compile(m.proto(*outputs), target, "eager", draw(st.sampled_from(["fp16", "bf16"])))
    is_top, is_less, chosen, _, *shown = program.run(m.feeds).values()
    assert is_top.any(axis).all()
    np.testing.assert_array_equal(is_less, ~is_top)
    from_end = is_top.shape[axis] - 1 - np.flip(is_top, axis).argmax(axis, keepdims=True)
    np.testing.assert_array_equal(chosen, from_end if last else is_top.argmax(axis, keepdims=True))
    for values in shown:
        np.testing.assert_array_equal(is_top, values == values.max(axis, keepdims=True))


@pytest.mark.parametrize("target", TARGETS)
@seeded(3)
@given(data=st.data())
def test_long_chain_of_views(target, data):
    check(Case(lambda m: chain_of_views(m, data.draw, data.draw(st.integers(12, 24))), opset=18), target)
