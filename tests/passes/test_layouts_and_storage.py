"""The layouts and the precision in which intermediate results are stored."""

import re

import pytest

from passlens.ir import ops
from passlens.ir.text import to_text
from tests.support.cases import CASES
from tests.support.graphs import Model
from tests.support.passes import after


def test_inner_images_are_channels_last_and_fp16_but_the_output_is_not():
    m = Model()
    y = m.Conv(m.Relu(m.Conv(m.input(1, 8, 6, 6), m.weights(16, 8, 1, 1))), m.weights(8, 16, 3, 3))
    results = stored_results(m, y, precision="fp16")
    assert results == ["f16[1,8,6,6]{0,2,3,1}", "f16[1,16,6,6]{0,2,3,1}", "f32[1,8,4,4]"]


def stored_results(m, outputs, **options):
    return re.findall(r"get\(.*\) : (\S+)", to_text(after(m, outputs, **options)))


def test_channels_stay_innermost_when_they_move_to_the_last_axis_and_back():
    m = Model()
    y = m.GlobalMaxPool(CASES["depthwise_block_with_channels_last_matmuls"].build(m))
    image = "f32[2,16,5,9]{0,2,3,1}"
    assert stored_results(m, y)[1:-1] == [image, image, "f32[2,5,9,16]", "f32[2,5,9,40]", image]


def test_a_sequence_made_by_a_convolution_is_row_major_once_transposed():
    m = Model()
    x = m.Add(m.Transpose(m.Conv(m.input(1, 4, 30), m.weights(8, 4, 3)), perm=[0, 2, 1]), m.normal(28, 8))
    y = m.linear(m.Add(m.linear(x, 8, 8), x), 8, 5)
    assert stored_results(m, y)[1:] == ["f32[1,28,8]", "f32[1,28,8]", "f32[1,28,5]"]


def test_a_convolution_finds_its_channels_innermost_through_a_transpose():
    m = Model()
    x = m.Transpose(m.Softmax(m.input(2, 6, 7, 8), axis=1), perm=[0, 2, 1, 3])
    assert stored_results(m, m.Conv(x, m.weights(5, 7, 3, 3)))[0] == "f32[2,6,7,8]{0,1,3,2}"


@pytest.mark.parametrize("name", ["pixel shuffle", "channel shuffle"])
def test_a_shuffled_image_is_still_channels_last(name):
    m = Model()
    x = m.Conv(m.input(1, 4, 9, 9), m.weights(64, 4, 1, 1))
    if name == "pixel shuffle":
        x = m.DepthToSpace(x, blocksize=2, mode="CRD")
    else:
        x = m.Reshape(m.Transpose(m.Reshape(x, [1, 2, 32, 9, 9]), perm=[0, 2, 1, 3, 4]), [1, 64, 9, 9])
    y = m.GlobalMaxPool(m.MaxPool(m.Relu(x), kernel_shape=[3, 3]))
    assert all(stored.endswith("{0,2,3,1}") for stored in stored_results(m, y)[:-1])


@pytest.mark.parametrize(("channels_last", "innermost"), [(True, 1), (False, 7)])
def test_depthwise_filters_have_the_layout_of_their_image(channels_last, innermost):
    m = Model()
    x = m.Transpose(m.input(1, 9, 9, 4), perm=[0, 3, 1, 2]) if channels_last else m.input(1, 4, 9, 9)
    graph = after(m, m.Conv(x, m.weights(4, 1, 3, 3), group=4))
    (filters,) = (node for node in graph.nodes if isinstance(node.op, ops.Constant))
    assert filters.type.axes[-1] == innermost


@pytest.mark.parametrize(("kind", "stored"), [("layer norm", "f16"), ("rms norm", "f16"), ("another's rms", "f32")])
def test_a_norms_result_is_stored_in_fp16_and_other_quotients_are_not(kind, stored):
    m = Model()
    x = m.linear(m.input(6, 8), 8, 8)
    if kind == "layer norm":
        y = m.LayerNormalization(x, m.normal(8))
    else:
        squared = x if kind == "rms norm" else m.Relu(x)
        y = m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Mul(squared, squared), axes=[1]), 1e-6)))
    results = stored_results(m, m.ReduceMax(y, axes=[0]), precision="fp16")
    assert results[-2] == f"{stored}[6,8]"
