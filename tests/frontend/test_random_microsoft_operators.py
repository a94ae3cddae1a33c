"""Seeded random nodes of com.microsoft. Each that ONNX Runtime runs gives its results, or is left to the host.

PASSLENS_EXAMPLES asks for more nodes of each kind.
"""

import os

import ml_dtypes
import numpy as np
import pytest

from passlens.errors import UnsupportedError
from passlens.frontend.model_file import open_model
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.session import NoReference, Session
from tests.support.graphs import Model
from tests.support.imported import evaluated

NODES = []


def kind(build):
    NODES.append(build)
    return build


class RandomModel(Model):
    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, make):
        return make() if self.pick(False, True) else None

    def some(self, **choices):
        """Gives each attribute one of its values, or leaves it out."""
        return {name: self.pick(*values) for name, values in choices.items() if self.pick(False, True)}

    def integers(self, low, high, *shape, dtype=np.int32):
        return np.asarray(self.random.integers(low, high, shape, endpoint=True)).astype(dtype)

    def quantised(self, dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        return self.integers(limits.min, limits.max, *shape, dtype=dtype)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.03, shape), np.float32)

    def scale_and_zero(self, dtype):
        shape = self.pick((), (), (1,))
        return self.scales(*shape), self.quantised(dtype, *shape)

    def quantised_input(self, dtype, *shape):
        return self.input(value=self.quantised(dtype, *shape)), *self.scale_and_zero(dtype)


def padding_mask(m, batch, queries, keys):
    ends = m.integers(1, keys, batch)
    masks = [
        ends,
        np.concatenate([ends, m.integers(0, keys - 1, batch)]),
        np.concatenate([ends, m.integers(0, keys, 2 * batch + 2)]),
        *(m.integers(0, 1, *shape) for shape in [(batch, keys), (batch, queries, keys), (batch, 1), (1, 1)]),
    ]
    return m.maybe(lambda: m.input(value=m.pick(*masks)))


def attention_bias(m, batch, heads, queries, keys):
    return m.maybe(lambda: m.input(m.pick(1, batch), m.pick(1, heads), queries, keys))


def attention_attributes(m):
    # A mask of -10,000 would leave few digits of the scores in a row that it hides whole.
    return m.some(unidirectional=[1], scale=[0.0, 0.3]) | {"mask_filter_value": m.pick(-2.0, -30.0)}


@kind
def attention(m):
    batch, queries, past, width = m.pick(1, 2), m.pick(1, 2, 5), m.pick(0, 0, 3), m.pick(12, 12, 18)
    attributes = attention_attributes(m) | ({"qkv_hidden_sizes": [12, 12, width]} if width != 12 else {})
    x, weights = m.input(batch, queries, 7), (m.weights(7, 24 + width), m.normal(24 + width))
    mask, cache = padding_mask(m, batch, queries, queries + past), m.input(2, batch, 3, past, 4) if past else None
    bias = attention_bias(m, batch, 3, queries, queries + past)
    return m.microsoft("Attention", x, *weights, mask, cache, bias, num_heads=3, outputs=m.pick(1, 2), **attributes)


@kind
def quantised_attention(m):
    batch, queries, past, dtype = m.pick(1, 2), m.pick(1, 5), m.pick(0, 3), m.pick(np.uint8, np.int8)
    x, columns = m.input(value=m.quantised(np.uint8, batch, queries, 7)), m.pick((), (36,))
    projection = m.quantised(dtype, 7, 36), m.normal(36), m.scales() / 8, m.scales(*columns)
    zeros = m.maybe(lambda: m.quantised(np.uint8)), m.maybe(lambda: m.quantised(dtype, *columns))
    mask, cache = padding_mask(m, batch, queries, queries + past), m.input(2, batch, 3, past, 4) if past else None
    inputs = x, *projection, mask, *zeros, cache
    return m.microsoft("QAttention", *inputs, num_heads=3, outputs=2, **attention_attributes(m))


@kind
def multi_head_attention(m):
    batch, queries, keys, past, width = m.pick(1, 2), m.pick(1, 3), m.pick(1, 2, 3, 5), m.pick(0, 4), m.pick(4, 4, 6)
    shapes = m.pick(
        *[[(batch, keys, 12), (batch, keys, 3 * width)]] * 3, [(batch, 3, keys, 4), (batch, 3, keys, width)]
    )
    return m.microsoft(
        "MultiHeadAttention",
        *(m.input(*shape) for shape in [(batch, queries, 12), *shapes]),
        m.maybe(lambda: m.normal(24 + 3 * width)),
        padding_mask(m, batch, queries, keys + past),
        attention_bias(m, batch, 3, queries, keys + past),
        *(m.input(batch, 3, past, size) if past else None for size in (4, width)),
        num_heads=3,
        outputs=3 if past else m.pick(1, 3),
        **attention_attributes(m),
    )


def rotary_tables(m, pairs):
    angles = m.normal(40, pairs, scale=3)
    return np.cos(angles), np.sin(angles)


@kind
def group_query_attention(m):
    new, old, size = m.pick(1, 3, 7), m.pick(0, 5), m.pick(16, 32)
    batch, total = 1 if old and new > 1 else m.pick(1, 2), old + new
    capacity = m.pick(old, total, total + 4, old or None)
    fresh = 0 if capacity and capacity >= total and m.pick(0, 1) else new
    lengths = m.pick(np.full(batch, total, np.int32), m.integers(new if old else 1, total, batch))
    projections = [m.input(batch, new, 4 * size), m.input(batch, fresh, 2 * size), m.input(batch, fresh, 2 * size)]
    pairs = m.pick(0, 8, size // 2)
    return m.microsoft(
        "GroupQueryAttention",
        *([m.input(batch, new, 8 * size), None, None] if fresh and m.pick(0, 1) else projections),
        *(None if capacity is None else m.input(batch, 2, capacity, size) for _ in range(2)),
        *(m.input(value=lengths - 1), np.array(total, np.int32)),
        *(rotary_tables(m, pairs) if pairs else [None, None]),
        m.maybe(lambda: m.input(value=m.integers(0, 20, batch, new, dtype=np.int64))),
        attention_bias(m, batch, 4, new, total),
        m.pick(None, None, m.normal(4)),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=int(pairs > 0),
        outputs=3,
        **m.some(local_window_size=[1, 2, 4, 20], scale=[0.0, 0.4], rotary_interleaved=[1]),
        **m.some(softcap=[0.0, 1.5], smooth_softmax=[0, 1]),
    )


@kind
def rotary_embedding(m):
    batch, length, turned = m.pick(1, 2), m.pick(1, 5), m.pick(0, 4, 8)
    x = m.input(*m.pick((batch, length, 24), (batch, 3, length, 8)))
    positions = m.input(value=m.integers(0, 20, *m.pick((), (1,), (batch, length)), dtype=np.int64))
    attributes = m.some(interleaved=[1], num_heads=[3]) | {"rotary_embedding_dim": turned}
    return m.microsoft("RotaryEmbedding", x, positions, *rotary_tables(m, m.pick(2, 4)), **attributes)


@kind
def skip_norm(m):
    name, vectors = m.pick(("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1))
    x, skip = m.input(*m.pick((2, 3, 7), (3, 7))), m.input(*m.pick((2, 3, 7), (1, 3, 7), (3, 7)))
    optional = [m.maybe(lambda: m.normal(7)) for _ in range(vectors)]
    return m.microsoft(name, x, skip, m.normal(7), *optional, outputs=m.pick(1, 4), **m.some(epsilon=[0.1]))


@kind
def simplified_norm(m):
    scale = m.normal(*m.pick((7,), (3, 7), (1, 7), (1,), (2, 1, 7)))
    attributes = m.some(axis=[-1, 1, 2], epsilon=[0.1], stash_type=[1])
    return m.SimplifiedLayerNormalization(m.input(2, 3, 7), scale, outputs=m.pick(1, 2), **attributes)


@kind
def embedding(m):
    segments = m.maybe(lambda: m.input(value=m.integers(0, 1, 2, 5)))
    tables = m.normal(13, 7), m.normal(9, 7), segments and m.normal(2, 7), m.normal(7), m.normal(7)
    mask = m.maybe(lambda: m.input(value=m.integers(0, 2, 2, 5)))
    positions = m.maybe(lambda: m.input(value=m.integers(0, 8, m.pick(1, 2), 5)))
    inputs = m.input(value=m.integers(0, 12, 2, 5)), segments, *tables, mask, positions
    attributes = m.some(epsilon=[0.1], mask_index_type=[0, 1])
    return m.microsoft("EmbedLayerNormalization", *inputs, outputs=m.pick(1, 2, 3), **attributes)


@kind
def activation(m):
    x, name = m.input(*m.pick((7,), (2, 3, 7))), m.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    bias = [m.normal(7)] if name == "BiasGelu" or (name == "FastGelu" and m.pick(0, 1)) else []
    return m.microsoft(name, x, *bias, **(m.some(alpha=[1.0, -0.5]) if name == "QuickGelu" else {}))


@kind
def fused_matmul(m):
    name, flags = m.pick(("FusedMatMul", ["trans", "transBatch"]), ("TransposeMatMul", ["trans"]))
    attributes = m.some(alpha=[0.0, 0.3], **{flag + side: [0, 1] for flag in flags for side in "AB"})
    return m.microsoft(name, *(m.input(*[3] * m.pick(1, 2, 3, 3, 4)) for _ in range(2)), **attributes)


def window(m, rank):
    """Returns a window's attributes. No stride exceeds the window, or ONNX Runtime's SAME pads would be negative."""
    padding = m.pick(
        {}, {"pads": m.integers(0, 1, 2 * rank).tolist()}, {"auto_pad": m.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    )
    return {"kernel_shape": m.integers(2, 3, rank).tolist(), "strides": m.integers(1, 2, rank).tolist(), **padding}


@kind
def fused_conv(m):
    rank, group = m.pick(1, 2), m.pick(1, 2, 4)
    geometry = window(m, rank) | m.some(dilations=[[2] * rank])
    name, parameters = m.pick(
        *[(x, []) for x in ("Relu", "Tanh", "Sigmoid")],
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.2, 0.6]),
        ("HardSigmoid", [0.4, 0.1]),
    )
    attributes = m.some(activation=[name]) | ({"activation_params": parameters} if parameters else {})
    inputs = (
        m.input(2, 4, *[7] * rank),
        m.weights(4, 4 // group, *geometry["kernel_shape"]),
        m.maybe(lambda: m.normal(4)),
    )
    return m.microsoft("FusedConv", *inputs, group=group, **geometry, **attributes)


@kind
def fused_gemm(m):
    names = "Relu", "Tanh", "Sigmoid", "Softplus", "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Softsign"
    attributes = m.some(transA=[1], transB=[1], alpha=[0.5], beta=[0.0, 2.0], activation=names)
    attributes |= {"activation_alpha": 0.3, "activation_beta": 0.4, "activation_gamma": 1.5}
    addend = m.maybe(lambda: m.normal(*m.pick((), (4,), (4, 1), (4, 4))))
    return m.microsoft("FusedGemm", m.input(4, 4), m.normal(4, 4), addend, **attributes)


@kind
def matmul_n_bits(m):
    bits, block, depth = m.pick(2, 4, 8), m.pick(16, 32), m.pick(16, 45, 96)
    blocks = -(-depth // block)
    packed = m.quantised(np.uint8, *m.pick((5, -(-blocks * bits // 8)), (5 * -(-blocks * bits // 8),)))
    return m.microsoft(
        "MatMulNBits",
        m.input(*m.pick((), (1,), (2, 3)), depth),
        m.quantised(np.uint8, 5, blocks, block * bits // 8),
        m.scales(*m.pick((5, blocks), (5 * blocks,))) / bits,
        m.pick(None, packed, m.normal(5, blocks) + 2),
        None,
        m.maybe(lambda: m.normal(5)),
        **{"K": depth, "N": 5, "bits": bits, "block_size": block},
    )


@kind
def gather_block_quantised(m):
    dtype, shape = m.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4), m.pick([19, 48], [5, 3, 40])
    bits = m.pick(2, 4, 8) if dtype is np.uint8 else 4
    per_byte, axis = (8 // bits, -1) if dtype is np.uint8 else (1, m.pick(0, 1, -1))
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // 16)
    return m.microsoft(
        "GatherBlockQuantized",
        m.quantised(dtype, *shape[:-1], shape[-1] // per_byte),
        m.input(value=m.integers(-3, 2, *m.pick((), (4,), (2, 2)), dtype=m.pick(np.int32, np.int64))),
        m.scales(*blocks),
        m.maybe(lambda: m.quantised(dtype, *blocks[:-1], -(-blocks[-1] // per_byte))),
        **{"quantize_axis": axis, "block_size": 16, "bits": bits, **m.some(gather_axis=[0, 1])},
    )


@kind
def integer_matmul_to_float(m):
    dtype, batch, rows = m.pick(np.uint8, np.int8), m.pick((), (2,)), m.pick((), (3,), (2, 3))
    columns = m.pick((), (1,), (*batch, 1, 5) if batch else (5,))
    weights, scale = m.quantised(dtype, *batch, 9, 5), m.scales(*columns)
    zero, bias = m.maybe(lambda: m.quantised(dtype, *columns)), m.maybe(lambda: m.normal(5))
    if m.pick(False, True):
        return m.microsoft("DynamicQuantizeMatMul", m.input(*rows, 9), weights, scale, zero, bias)
    x, _, x_zero = m.quantised_input(m.pick(np.uint8, dtype), *rows, 9)
    x_scale = m.scales(*m.pick((), (1,), (*rows, 1), (5,)))
    return m.microsoft("MatMulIntegerToFloat", x, weights, x_scale, scale, x_zero, zero, bias)


@kind
def quantised_gemm(m):
    dtype, columns = m.pick(np.uint8, np.int8), m.pick((), (4,))
    x = m.input(value=m.quantised(dtype, 4, 4)), m.scales(), m.quantised(dtype)
    weights = m.quantised(dtype, 4, 4), m.scales(*columns), m.quantised(dtype, *columns)
    addend = m.maybe(lambda: m.integers(-999, 999, *m.pick((), (4,), (4, 1), (4, 4))))
    result = m.pick((), (m.scales() * 4, m.quantised(dtype)))
    return m.microsoft("QGemm", *x, *weights, addend, *result, **m.some(transA=[1], transB=[1], alpha=[0.5]))


@kind
def quantise_and_dequantise(m):
    dtype, axis = m.pick(np.uint8, np.int8, np.uint16, np.int16), m.some(axis=[0, 1, -1])
    shape = m.pick((), (1,), (4,))
    parameters = m.scales(*shape), m.maybe(lambda: m.quantised(dtype, *shape))
    if m.pick(False, True):
        return m.microsoft("QuantizeLinear", m.input(4, 4, 4), *parameters, **axis)
    return m.microsoft("DequantizeLinear", m.input(value=m.quantised(dtype, 4, 4, 4)), *parameters, **axis)


@kind
def qlinear_elementwise(m):
    dtype, shapes = m.pick(np.uint8, np.int8), [(3, 5), (5,), (3, 1), ()]
    a, b = (m.quantised_input(dtype, *m.pick(*shapes)) for _ in range(2))
    result = m.scale_and_zero(dtype)
    match m.pick("Add", "Mul", "Where", "Concat", "LeakyRelu", "Sigmoid"):
        case "Add" | "Mul" as name:
            return m.microsoft(f"QLinear{name}", *a[:2], m.pick(a[2], None), *b, *result[: m.pick(1, 2)])
        case "Where":
            return m.microsoft("QLinearWhere", m.input(value=m.normal(*m.pick(*shapes)) > 0), *a, *b, *result)
        case "Concat":
            return m.microsoft("QLinearConcat", *result, *a, *a, axis=m.pick(0, -1))
        case name:
            return m.microsoft(f"QLinear{name}", *a, *result, **(m.some(alpha=[0.3]) if name == "LeakyRelu" else {}))


@kind
def qlinear_softmax(m):
    dtype = m.pick(np.uint8, np.int8)
    result = np.float32(m.pick(1 / 256, 1 / 255, 0.003, 0.3)), m.pick(dtype(np.iinfo(dtype).min), dtype(3))
    attributes = m.some(axis=[0, 1, -2]) | {"opset": m.pick(11, 13)}
    return m.microsoft("QLinearSoftmax", *m.quantised_input(dtype, 2, 3, 4), *result, **attributes)


@kind
def qlinear_pool(m):
    dtype, rank = m.pick(np.uint8, np.int8), m.pick(1, 2, 3)
    inputs = *m.quantised_input(dtype, 2, *m.integers(3, 8, rank + 1)), *m.scale_and_zero(dtype)
    if m.pick(False, False, False, True):
        return m.microsoft("QLinearGlobalAveragePool", *inputs, **m.some(channels_last=[1]))
    attributes = window(m, rank) | m.some(channels_last=[1], ceil_mode=[1], count_include_pad=[1])
    return m.microsoft("QLinearAveragePool", *inputs, **attributes)


@kind
def qlinear_conv(m):
    dtype, rank, group, filters = m.pick(np.uint8, np.int8), m.pick(1, 2), m.pick(1, 2, 6), m.pick((), (6,))
    geometry = window(m, rank) | m.some(dilations=[[2] * rank], channels_last=[1])
    x = m.input(value=m.quantised(dtype, 2, *[6] * (rank + 1))), m.scales(), m.quantised(dtype)
    weights = m.quantised(dtype, 6, 6 // group, *geometry["kernel_shape"]), m.scales(*filters), m.quantised(dtype)
    rest = m.scales() * 10, m.quantised(dtype), m.maybe(lambda: m.integers(-999, 999, 6))
    return m.microsoft("QLinearConv", *x, *weights, *rest, group=group, **geometry)


def random_node(build, seed):
    m = RandomModel(21, seed)
    outputs = build(m)
    return m.proto(*([outputs] if isinstance(outputs, str) else outputs)), m.feeds


def assert_close(ours, theirs, message):
    """A value halfway between two quantised values may go to either."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), message
    tolerance = (1e-4, 1e-4) if ours.dtype.kind == "f" else (0, 1 if ours.dtype.itemsize < 4 else 0)
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), *tolerance, err_msg=message)


@pytest.mark.parametrize("build", NODES)
def test_random_node(build):
    examples, compared = int(os.environ.get("PASSLENS_EXAMPLES", 40)), 0
    for seed in range(examples):
        proto, feeds = random_node(build, seed)
        try:
            expected = Session(ModelCopy(open_model(proto))).run(feeds).outputs
            actual = evaluated(proto, feeds)
        except (NoReference, UnsupportedError):
            continue
        for name, ours in actual.items():
            assert_close(ours, expected[name], f"seed {seed}: {name}")
        compared += 1
    assert compared >= examples // 4
