"""Sizes that follow from others, and generated inputs that agree with them."""

import numpy as np
import pytest

import passlens
from passlens.frontend.dims import bind_dims
from passlens.frontend.model_file import open_model
from passlens.inputs.example import example_inputs
from passlens.profile.record import TensorInfo
from tests.support.graphs import Model


def bound(dims, **sizes):
    return bind_dims([TensorInfo("x", "float32", dims)], {}, sizes)["x"]


@pytest.mark.parametrize(
    ("dims", "sizes", "shape"),
    [
        (["past", "past + 1"], {"past": 7}, (7, 8)),
        (["past + 1"], {"past": 0}, (1,)),
        (["past", "past + 1"], {"past + 1": 8}, (7, 8)),
        (["a", "2*a - b", "b", "a // 2", "(a + b) / 4"], {"a": 5, "b": 3}, (5, 7, 3, 2, 2)),
        (["past", "past + 1"], {"past": 7, "past + 1": 3}, (7, 3)),
        (["batch-size", "my size", "f(x)"], {"batch-size": 1, "my size": 2, "f(x)": 3}, (1, 2, 3)),
    ],
)
def test_formulas(dims, sizes, shape):
    assert bound(dims, **sizes) == shape


@pytest.mark.parametrize("total", ["total_sequence_length", "past_sequence_length + 1"])
def test_a_mask_covers_the_kv_cache_and_the_new_tokens(total):
    dims = ["past_sequence_length", "sequence_length", total]
    assert bound(dims, past_sequence_length=0, sequence_length=8) == (0, 8, 8)
    assert bound(dims, sequence_length=1, **{total: 8}) == (7, 1, 8)


def test_only_the_sizes_that_follow_from_nothing_are_asked_for():
    inputs = [TensorInfo(f"past.{layer}", "float32", ["past", "past + new"]) for layer in range(60)]
    with pytest.raises(passlens.Error, match=r"and 59 like it\. Add --dim-param past=N --dim-param new=N with"):
        bind_dims(inputs, {}, {})


def test_a_size_below_zero_is_not_derived():
    with pytest.raises(passlens.Error, match="--dim-param 'a - 3=N'"):
        bound(["a", "a - 3"], a=1)


def example(**arrays):
    m = Model()
    outputs = [m.Identity(m.input(value=array, name=name)) for name, array in arrays.items()]
    return example_inputs(open_model(m.proto(*outputs)), {name: x.shape for name, x in m.feeds.items()}, {})


@pytest.mark.parametrize(("past", "new"), [(0, 4), (6, 1), (3, 2)])
def test_new_tokens_come_right_after_the_kv_cache(past, new):
    tokens, mask = np.zeros((2, new), int), np.zeros((2, past + new), int)
    more = {"past_key_values.0.key": np.zeros((2, 3, past, 8), np.float32), "use_cache_branch": np.zeros(1, bool)}
    inputs = example(input_ids=tokens, attention_mask=mask, position_ids=tokens, **more)
    assert inputs["position_ids"].tolist() == [list(range(past, past + new))] * 2
    assert inputs["attention_mask"].all()
    assert inputs["use_cache_branch"].tolist() == [past > 0]


@pytest.mark.parametrize("shape", [(2, 9), (9, 2, 5)])
def test_lengths_are_those_of_the_data(shape):
    inputs = example(x=np.zeros(shape, np.float32), input_lengths=np.zeros(2, np.int32))
    assert (inputs["input_lengths"].tolist(), inputs["input_lengths"].dtype) == ([9, 9], np.int32)
