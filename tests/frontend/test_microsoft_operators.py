"""The float operators of com.microsoft against ONNX Runtime, over their optional inputs and at odd sizes."""

import functools

import numpy as np
import pytest

import passlens
from passlens.profile.record import Engine
from passlens.verify.reference.session import reference_outputs
from tests.support.harness import TARGETS, Case, check
from tests.support.imported import assert_as_onnx_runtime, assert_same, built, each, evaluated


def int32(*values):
    return np.array(values, np.int32)


def padding_mask(m, kind, batch, queries, keys):
    masks = {
        "ends": int32(keys, keys - 2),
        "ends and starts": int32(keys, keys - 1, 2, 1),
        "keys": m.random.integers(0, 2, (batch, keys), np.int32) | np.eye(1, keys, dtype=np.int32),
        "pairs": m.random.integers(0, 2, (batch, queries, keys), np.int32) | np.eye(1, keys, dtype=np.int32),
    }
    return m.input(value=masks[kind]) if kind else None


def attention(m, mask=None, past=0, bias=None, widths=(15, 15, 15), queries=5, **attributes):
    if widths[2] != widths[0]:
        attributes["qkv_hidden_sizes"] = widths
    return m.microsoft(
        "Attention",
        *(m.input(2, queries, 11), m.weights(11, sum(widths)), m.normal(sum(widths))),
        padding_mask(m, mask, 2, queries, queries + past),
        m.input(2, 2, 3, past, 5) if past else None,
        m.input(*bias, queries, queries + past) if bias else None,
        num_heads=3,
        outputs=2 if past else 1,
        **attributes,
    )


@each(
    {},
    {"mask": "ends"},
    {"mask": "ends and starts", "scale": 0.3},
    {"mask": "keys", "mask_filter_value": -2.0},
    {"mask": "pairs", "unidirectional": 1},
    {"widths": (15, 15, 21), "bias": (1, 3)},
    {"past": 4, "unidirectional": 1, "mask": "keys"},
    {"mask": "ends", "bias": (2, 1)},
    {"past": 4, "unidirectional": 1, "queries": 1},
    {"past": 2},
)
def test_attention(options):
    assert_as_onnx_runtime(*built(attention, **options))


def multi_head(m, mask=None, past=0, bias=None, biased=False, keys=5, width=5, cached=False, **attributes):
    shapes = [(2, 3, keys, 5), (2, 3, keys, width)] if cached else [(2, keys, 15), (2, keys, 3 * width)]
    return m.microsoft(
        "MultiHeadAttention",
        *(m.input(*shape) for shape in [(2, 5, 15), *shapes]),
        m.normal(30 + 3 * width) if biased else None,
        padding_mask(m, mask, 2, 5, keys + past),
        m.input(*bias, 5, keys + past) if bias else None,
        *(m.input(2, 3, past, 5) if past else None for _ in range(2)),
        num_heads=3,
        outputs=3 if past else 1,
        **attributes,
    )


@each(
    {},
    {"keys": 7, "width": 3, "biased": True},
    {"keys": 7, "cached": True, "biased": True},
    {"mask": "ends", "scale": 0.7},
    {"mask": "keys", "bias": (2, 3), "keys": 9},
    {"mask": "pairs", "mask_filter_value": -1.5},
    {"unidirectional": 1},
    {"unidirectional": 1, "keys": 7},
    {"past": 3, "unidirectional": 1, "biased": True, "mask": "keys", "bias": (1, 1)},
)
def test_multi_head_attention(options):
    assert_as_onnx_runtime(*built(multi_head, **options))


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_heads_equal_separate_ones(packed):
    """ONNX Runtime runs the packed forms on GPUs only."""
    proto, feeds = built(multi_head, biased=True)
    parts = list(feeds.values())
    stacked = np.stack([x.reshape(2, 5, 3, 5) for x in parts[-packed:]], 3)
    bias = np.frombuffer(proto.graph.initializer[0].raw_data, np.float32)

    def build(m):
        inputs = [m.input(value=x) for x in (*parts[:-packed], stacked)]
        return m.microsoft("MultiHeadAttention", *inputs, *[None] * (packed - 1), bias, num_heads=3)

    assert_same(evaluated(*built(build)), evaluated(proto, feeds))


def tables(m, positions, pairs):
    angles = m.normal(positions, pairs, scale=3)
    return np.cos(angles), np.sin(angles)


def grouped(m, new=5, past=None, lengths=None, packed=False, pairs=0, positions=None, bias=None, sink=False, **more):
    """Builds a GroupQueryAttention. `lengths` are each row's total, and `past` is the size of the KV cache."""
    lengths = lengths or [new + (past or 0)] * 2
    batch, total = len(lengths), max(lengths)
    widths = [160] if packed else [96, 32, 32]
    projections = [m.input(batch, new, width) for width in widths]
    return m.microsoft(
        "GroupQueryAttention",
        *projections,
        *[None] * (3 - len(widths)),
        *(None if past is None else m.input(batch, 2, past, 16) for _ in range(2)),
        *(m.input(value=int32(*lengths) - 1), np.array(total, np.int32)),
        *(tables(m, 40, pairs) if pairs else [None, None]),
        m.input(value=np.array(positions)) if positions else None,
        m.input(*bias, new, total) if bias else None,
        m.normal(6) if sink else None,
        num_heads=6,
        kv_num_heads=2,
        do_rotary=int(pairs > 0),
        outputs=3,
        **more,
    )


@each(
    {},
    {"past": 0, "packed": True, "pairs": 8, "scale": 0.4},
    {"past": 9, "lengths": [5, 5], "pairs": 8, "rotary_interleaved": 1},
    {"lengths": [5, 3], "pairs": 8},
    {"new": 7, "local_window_size": 3},
    {"new": 7, "lengths": [7, 2], "local_window_size": 3},
    {"new": 1, "past": 6},
    {"new": 1, "past": 6, "lengths": [7, 4], "pairs": 8},
    {"new": 1, "past": 12, "lengths": [5, 9], "packed": True, "local_window_size": 4},
    {"new": 3, "past": 4, "lengths": [7], "pairs": 8, "local_window_size": 2},
    {"new": 1, "past": 6, "pairs": 8, "positions": [[11], [3]]},
    {"new": 2, "pairs": 8, "positions": [[4, 9], [1, 0]]},
    {"new": 2, "past": 3, "lengths": [5], "pairs": 8, "positions": [[4, 9]]},
    {"softcap": 1.5, "bias": (2, 6)},
    {"new": 1, "past": 6, "lengths": [4, 7], "bias": (1, 1), "sink": True},
    {"smooth_softmax": 1, "local_window_size": 2},
    {"new": 7, "lengths": [7, 2], "local_window_size": 3, "softcap": 1.5},
    {"new": 7, "lengths": [7, 4], "local_window_size": 2, "sink": True},
)
def test_group_query_attention(options):
    assert_as_onnx_runtime(*built(grouped, **options))


def borrowing(m):
    """A layer that reads another layer's KV cache has no keys and values of its own."""
    tokens = m.input(1, 1, 64), m.input(1, 0, 32), m.input(1, 0, 32), m.input(1, 2, 9, 16), m.input(1, 2, 9, 16)
    inputs = *tokens, m.input(value=int32(7)), np.int32(8), *tables(m, 40, 8)
    return m.microsoft("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3)


def test_a_node_that_does_not_fit_the_importer_runs_on_the_host():
    def vector_times_matrices(m):
        weights = m.random.integers(0, 255, (2, 9, 5), np.uint8), np.float32(m.random.uniform(0.1, 1, (2, 1, 5)))
        return m.microsoft("DynamicQuantizeMatMul", m.input(9), *weights)

    proto, feeds = built(vector_times_matrices)
    with passlens.compile(proto, target="cpu", mode="eager") as program:
        assert [segment.engine for segment in program.profile.runs[0].segments] == [Engine.ONNX_RUNTIME]
        assert_same(program.run(feeds), reference_outputs(proto, feeds)[1])


def rotary(m, shape=(2, 5, 18), pairs=3, offset=False, **attributes):
    positions = np.array([7]) if offset else m.random.integers(0, 20, (2, 5))
    return m.microsoft(
        "RotaryEmbedding", m.input(*shape), m.input(value=positions), *tables(m, 20, pairs), **attributes
    )


@each(
    {},
    {"interleaved": 1},
    {"offset": True},
    {"shape": (2, 3, 5, 6), "interleaved": 1},
    {"shape": (2, 5, 21), "pairs": 2, "num_heads": 3, "rotary_embedding_dim": 4},
    {"shape": (2, 3, 5, 8), "pairs": 4, "num_heads": 3, "rotary_embedding_dim": 6, "offset": True},
)
def test_rotary_embedding(options):
    assert_as_onnx_runtime(*built(rotary, **options))


def skip_norm(m, simplified=False, skip=(2, 3, 7), beta=False, bias=False, **attributes):
    optional = [m.normal(7) if given else None for given in ([bias] if simplified else [beta, bias])]
    name = "SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization"
    return m.microsoft(name, m.input(2, 3, 7), m.input(*skip), m.normal(7), *optional, outputs=4, **attributes)


@each(
    {},
    {"beta": True, "skip": (3, 7)},
    {"bias": True, "skip": (1, 3, 7), "epsilon": 0.1},
    {"simplified": True},
    {"simplified": True, "bias": True, "epsilon": 0.1},
)
def test_skip_norms(options):
    assert_as_onnx_runtime(*built(skip_norm, **options))


@each({}, {"axis": 1, "epsilon": 0.3})
def test_simplified_layer_norm(options):
    def build(m):
        scale = m.normal(*(2, 3, 7)[options.get("axis", -1) :])
        return m.SimplifiedLayerNormalization(m.input(2, 3, 7), scale, outputs=2, **options)

    assert_as_onnx_runtime(*built(build))


def embedding(m, segments=False, mask=False, positions=0, **attributes):
    def ids(count, rows=2):
        return m.input(value=m.random.integers(0, count, (rows, 5), np.int32))

    return m.microsoft(
        "EmbedLayerNormalization",
        *(ids(13), ids(2) if segments else None),
        *(m.normal(13, 7), m.normal(9, 7), m.normal(2, 7) if segments else None, m.normal(7), m.normal(7)),
        m.input(value=int32([1, 1, 1, 0, 0], [1, 0, 1, 1, 1])) if mask else None,
        ids(9, positions) if positions else None,
        outputs=3,
        **attributes,
    )


@each({}, {"segments": True, "mask": True}, {"positions": 2, "epsilon": 0.1}, {"positions": 1, "mask": True})
def test_embed_layer_norm(options):
    assert_as_onnx_runtime(*built(embedding, **options))


def activations(m):
    x = m.input(3, 5, 7)
    biased = [m.microsoft(name, x, m.normal(7)) for name in ("BiasGelu", "FastGelu")]
    plain = [m.microsoft(name, x) for name in ("Gelu", "FastGelu", "QuickGelu")]
    return *biased, *plain, m.microsoft("QuickGelu", x, alpha=-0.5)


def test_activations():
    assert_as_onnx_runtime(*built(activations))


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((3, 5), (5, 7), {"alpha": 0.3}),
        ((2, 5, 3), (7, 5), {"transA": 1, "transB": 1}),
        ((5,), (2, 5, 7), {"transA": 1}),
        ((3, 2, 4, 5), (5, 2, 4, 7), {"transBatchA": 1, "transBatchB": 1}),
        ((5, 2, 3), (7, 2, 5), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    assert_as_onnx_runtime(*built(lambda m: m.microsoft("FusedMatMul", m.input(*a), m.input(*b), **attributes)))


def fused_conv(m, bias=False, residual=False, **attributes):
    optional = m.normal(6) if bias else None, m.input(1, 6, 4, 3) if residual else None
    geometry = {"group": 2, "strides": [2, 2], "pads": [1, 0, 1, 1]}
    return m.microsoft("FusedConv", m.input(1, 4, 7, 6), m.weights(6, 2, 3, 3), *optional, **geometry, **attributes)


@each(
    {},
    {"activation": "Relu", "bias": True, "residual": True},
    {"activation": "Tanh", "residual": True},
    {"activation": "Sigmoid"},
    {"activation": "LeakyRelu", "activation_params": [0.3]},
    {"activation": "Clip", "activation_params": [-0.2, 0.6], "bias": True},
    {"activation": "HardSigmoid", "activation_params": [0.4, 0.1]},
)
def test_fused_conv(options):
    assert_as_onnx_runtime(*built(fused_conv, **options))


@each({"activation": "Relu"}, {"activation": "LeakyRelu", "activation_alpha": 0.2, "alpha": 0.5, "transB": 1})
def test_fused_gemm(options):
    assert_as_onnx_runtime(
        *built(lambda m: m.microsoft("FusedGemm", m.input(3, 5), m.normal(5, 5), m.normal(5), **options))
    )


@pytest.mark.parametrize(("channels_last", "activation"), [(0, 0), (1, 1)])
def test_group_norm(channels_last, activation):
    """ONNX Runtime has it on GPUs only. The reference spells it with InstanceNormalization."""
    attributes = {"groups": 3, "activation": activation, "channels_last": channels_last, "epsilon": 0.01}
    shape = (2, 3, 5, 6) if channels_last else (2, 6, 3, 5)
    assert_as_onnx_runtime(
        *built(lambda m: m.microsoft("GroupNorm", m.input(*shape), m.normal(6), m.normal(6), **attributes))
    )


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (attention, {"do_rotary": 1}, "its attribute do_rotary is 1"),
        (grouped, {"k_quant_type": "PER_TENSOR"}, "its attribute k_quant_type is 'PER_TENSOR'"),
        (rotary, {"is_packed_batching": 1}, "is_packed_batching"),
        (fused_conv, {"activation": "Swish"}, "its activation is 'Swish'"),
    ],
)
def test_what_is_not_compiled_is_refused_by_name(build, options, cause):
    with pytest.raises(passlens.Error, match=cause):
        evaluated(*built(build, **options))


def decoder_step(m):
    return grouped(m, new=1, past=6, lengths=[7, 4], pairs=8, sink=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "build",
    [
        functools.partial(attention, mask="keys", unidirectional=1),
        functools.partial(grouped, past=0, lengths=[5, 1], pairs=8, local_window_size=3),
        decoder_step,
        functools.partial(multi_head, unidirectional=1, keys=7),
        functools.partial(grouped, past=0, lengths=[5, 2], local_window_size=2, softcap=1.5),
        borrowing,
    ],
    ids=["attention", "prompt", "step", "more keys than queries", "padded window", "borrowed cache"],
)
def test_attention_is_one_kernel(build, target):
    run = check(Case(build), target)
    assert [problem.family for problem in run.problems].count("attention") == 1


@pytest.mark.parametrize("target", TARGETS)
def test_a_fused_layer_takes_the_kernels_of_its_plain_spelling(target):
    """The three kernels are a matmul with its bias and GELU, a matmul with the additions after it, and the norm."""

    def layer(m):
        x = m.input(2, 5, 12)
        hidden = m.microsoft("BiasGelu", m.microsoft("FusedMatMul", x, m.weights(12, 20), alpha=0.5), m.normal(20))
        vectors = (m.normal(12) for _ in range(3))
        return m.microsoft("SkipLayerNormalization", m.MatMul(hidden, m.weights(20, 12)), x, *vectors)

    check(Case(layer, kernels=3), target)
