"""Each pass on small graphs, held against the IR's text: what must change, and what must not."""

import re
import textwrap
import tracemalloc

import numpy as np
import pytest

from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import Graph, Node
from passlens.ir.text import to_text
from passlens.ir.types import DType, TensorType
from passlens.kernels.problems import find_problems
from passlens.linking.arena import Lifetime, plan_memory
from passlens.options import Options
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms.gpu import Nvidia
from passlens.profile.record import Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.device import ALIGNMENT
from tests.support.cases import CASES
from tests.support.graphs import Model


def after(m, outputs, *passes, **options):
    """The graph after the required stage and these passes; with none named, after all."""
    options = Options(**options)
    recorder = Recorder(options)
    before = graph = load(m.proto(*([outputs] if isinstance(outputs, str) else outputs)), options, recorder)[2]
    chosen = [(Stage.REQUIRED, pipeline.REQUIRED), *((Stage.OPTIMISE, {each.__name__: each}) for each in passes)]
    for stage, listed in chosen if passes else pipeline.stages(options):
        graph = PassManager(options, Nvidia(GPUS["sm_90"]).traits, recorder).run(graph, stage, listed)
    if passes:
        for name, expected in evaluate_graph(before, m.feeds).items():
            np.testing.assert_allclose(evaluate_graph(graph, m.feeds)[name], expected, rtol=1e-4, atol=1e-4)
    return graph


def op_names(graph):
    return [node.op.name for node in graph.nodes if node.inputs]


def kernels(graph):
    return [problem.kernel.name for problem in find_problems(graph) for _ in problem.nodes]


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


def test_algebra_drops_neutral_elements_but_keeps_a_product_with_zero():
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


@pytest.mark.parametrize(("shared", "expected"), [(False, ["conv", "add"]), (True, ["conv", "add", "mul", "add"])])
def test_a_batch_norm_folds_unless_the_convolution_has_another_reader(shared, expected):
    m = Model()
    conv = m.Conv(m.input(1, 3, 5, 5), m.weights(4, 3, 3, 3), m.normal(4))
    y = m.BatchNormalization(conv, m.normal(4), m.normal(4), m.normal(4), np.abs(m.normal(4)))
    assert op_names(after(m, [y, conv][: 1 + shared], pipeline.fold_batch_norm)) == expected


def test_a_scale_along_the_width_is_not_folded_into_the_filters():
    m = Model()
    y = m.Mul(m.Conv(m.input(1, 3, 6, 6), m.weights(4, 3, 3, 3)), m.normal(4))
    assert op_names(after(m, y, pipeline.fold_batch_norm)) == ["conv", "mul"]


def test_projections_of_one_input_merge_with_their_biases():
    m = Model()
    x = m.input(5, 16)
    q, k, v = m.linear(x, 16, 8), m.MatMul(x, m.weights(16, 8)), m.linear(x, 16, 24)
    graph = after(m, [m.MatMul(q, m.Transpose(k)), m.Softmax(v)], pipeline.fuse_horizontal)
    assert [node.shape for node in graph.nodes if isinstance(node.op, ops.Dot)] == [(5, 40), (5, 5)]


@pytest.mark.parametrize(
    ("read", "widths"),
    [(lambda m, v: [], [16, 24]), (lambda m, v: [m.Relu(v)], [16, 24]), (lambda m, v: [m.Softmax(v)], [40])],
    ids=["by nothing", "by an epilogue", "by another kernel"],
)
def test_a_returned_projection_merges_only_if_another_kernel_reads_it(read, widths):
    m = Model()
    x = m.input(5, 16)
    q, k, v = m.linear(x, 16, 8), m.linear(x, 16, 8), m.linear(x, 16, 24)
    graph = after(m, [m.Softmax(q), m.Softmax(k), v, *read(m, v)], pipeline.fuse_horizontal)
    assert [node.shape[1] for node in graph.nodes if isinstance(node.op, ops.Dot)] == widths


def test_attention_whose_weights_are_also_an_output_is_not_fused():
    m = Model()
    weights = m.Softmax(m.MatMul(m.input(2, 5, 4), m.input(2, 4, 6)))
    y = m.MatMul(weights, m.input(2, 6, 3))
    assert kernels(after(m, y)) == ["attention"]
    assert kernels(after(m, [y, weights])) == ["gemm_kernel", "softmax_kernel", "gemm_kernel"]


def test_an_epilogue_stops_where_it_would_close_a_cycle():
    m = Model()
    first = m.MatMul(m.input(4, 4), m.weights(4, 4))
    y = m.Add(m.MatMul(first, m.weights(4, 4)), first)
    assert kernels(after(m, y)) == ["gemm_kernel", "gemm_add"]


def test_inner_images_are_channels_last_and_narrow_but_the_ends_are_not():
    m = Model()
    y = m.Conv(m.Relu(m.Conv(m.input(1, 8, 6, 6), m.weights(16, 8, 1, 1))), m.weights(8, 16, 3, 3))
    results = stored_results(m, y, precision="fp16")
    assert results == ["f16[1,8,6,6]{0,2,3,1}", "f16[1,16,6,6]{0,2,3,1}", "f32[1,8,4,4]"]


def stored_results(m, outputs, **options):
    return re.findall(r"get\(.*\) : (\S+)", to_text(after(m, outputs, **options)))


def test_channels_stay_innermost_when_they_move_to_the_last_axis_and_back():
    m = Model()
    y = m.GlobalMaxPool(CASES["depthwise_block_with_channels_last_products"].build(m))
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
def test_depthwise_filters_lie_as_their_image_does(channels_last, innermost):
    m = Model()
    x = m.Transpose(m.input(1, 9, 9, 4), perm=[0, 3, 1, 2]) if channels_last else m.input(1, 4, 9, 9)
    graph = after(m, m.Conv(x, m.weights(4, 1, 3, 3), group=4))
    (filters,) = (node for node in graph.nodes if isinstance(node.op, ops.Constant))
    assert filters.type.axes[-1] == innermost


@pytest.mark.parametrize(("kind", "stored"), [("layer norm", "f16"), ("rms norm", "f16"), ("another's rms", "f32")])
def test_a_norms_result_is_narrow_and_other_quotients_are_not(kind, stored):
    m = Model()
    x = m.linear(m.input(6, 8), 8, 8)
    if kind == "layer norm":
        y = m.LayerNormalization(x, m.normal(8))
    else:
        squared = x if kind == "rms norm" else m.Relu(x)
        y = m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Mul(squared, squared), axes=[1]), 1e-6)))
    results = stored_results(m, m.ReduceMax(y, axes=[0]), precision="fp16")
    assert results[-2] == f"{stored}[6,8]"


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


def test_a_long_chain_needs_no_deep_recursion():
    m = Model()
    x = m.input(4)
    for _ in range(1500):
        x = m.Tanh(m.Neg(x))
    assert 1 < len(kernels(after(m, x))) < 50


def test_buffers_that_are_live_together_never_overlap_and_others_share():
    random = np.random.default_rng(0)
    buffers = [
        Lifetime(step, int(random.integers(1, 5000)), step, step + int(random.integers(4))) for step in range(200)
    ]
    offsets, total = plan_memory(buffers)
    for a in buffers:
        assert offsets[a.key] % ALIGNMENT == 0
        assert offsets[a.key] + a.bytes <= total
        for b in (b for b in buffers if a.key < b.key <= a.last):
            assert offsets[a.key] + a.bytes <= offsets[b.key] or offsets[b.key] + b.bytes <= offsets[a.key]
    assert total < sum(buffer.bytes for buffer in buffers) / 10


def test_a_transformers_problems_have_the_same_ids_in_every_mode():
    m = Model()
    y = CASES["transformer_block"].build(m)
    eager, balanced = ([problem.id for problem in find_problems(after(m, y, mode=mode))] for mode in (0, 50))
    assert eager == balanced


def test_snapshots_that_share_phrases_read_as_if_printed_alone():
    options = Options(precision="fp16")
    recorder = Recorder(options)
    graph = load(CASES["transformer_block"].prepared[0], options, recorder)[2]
    manager, alone = PassManager(options, Nvidia(GPUS["sm_90"]).traits, recorder), {}
    for stage, listed in pipeline.stages(options):
        for name, each in listed.items():
            graph = manager.run(graph, stage, {name: each})
            alone[manager.snapshot(graph)] = to_text(graph, origins=True)
    recorder.flush()
    assert len(set(alone.values())) > 5
    assert {key: recorder.profile.artifacts[key] for key in alone} == alone


def test_an_op_that_two_nodes_share_prints_each_ones_type_and_origin():
    relu = ops.Pointwise(ops.Fn.RELU)
    x, y = (Node(ops.Input(name, TensorType(DType.F32, (size,)))) for name, size in (("x", 2), ("y", 3)))
    first, second = ("first",), ("second",)
    nodes = x, y, Node(relu, [x], first), Node(relu, [y], first), Node(relu, [y], second)
    assert to_text(Graph(nodes, {"x": x, "y": y}, {"z": nodes[-1]}), origins=True).splitlines()[2:5] == [
        '%2 = relu(%0) : f32[2]  # "first"',
        '%3 = relu(%1) : f32[3]  # "first"',
        '%4 = relu(%1) : f32[3]  # "second"',
    ]


def test_no_kernel_grows_with_a_chain_of_views():
    def largest_kernel(pairs):
        m = Model()
        x = m.Reshape(m.linear(m.input(6, 9), 9, 35), [2, 3, 5, 7])
        for number in range(pairs):
            x = m.Reshape(m.Transpose(x, perm=[[0, 2, 1, 3], [3, 1, 0, 2], [1, 3, 2, 0]][number % 3]), [2, 3, 5, 7])
        return max(len(repr(problem.kernel)) for problem in find_problems(after(m, m.linear(x, 7, 4))))

    assert largest_kernel(600) <= 2 * largest_kernel(24)
