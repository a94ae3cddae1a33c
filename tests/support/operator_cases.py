"""Graphs for what ONNX's node tests leave out: real sizes, old opsets, whole networks, and known kinds of fault."""

import numpy as np
import onnx
from onnx import TensorProto

from tests.support.harness import Case

OPERATORS, FAULTS, NETWORKS = {}, {}, {}
HALF = ("native", "fp16")


def case(group, **details):
    def register(build):
        group[build.__name__] = Case(build, **details)
        return build

    return register


def integers(m, low, high, *shape, dtype=np.int64):
    return m.random.integers(low, high, shape, dtype)


# Operators


@case(OPERATORS)
def long_running_sums(m):
    x = m.input(3, 1501)
    return m.CumSum(x, 1), m.CumSum(m.input(value=integers(m, 0, 9, 70, 3)), 0, exclusive=1, reverse=1)


@case(OPERATORS)
def top_k_in_rounds_with_ties(m):
    x = m.input(value=integers(m, 0, 40, 1, 131).astype(np.float32))
    return *m.TopK(x, [7], outputs=2), *m.TopK(m.Transpose(x), [3], axis=0, largest=0, outputs=2)


@case(OPERATORS)
def transposed_convolutions(m):
    x = m.input(2, 6, 5, 7)
    odd = {"strides": [3, 2], "dilations": [2, 1], "pads": [1, 0, 2, 1], "output_padding": [1, 1], "group": 2}
    return (
        m.ConvTranspose(x, m.weights(6, 5, 4, 4), m.normal(5), strides=[2, 2], pads=[1] * 4),
        m.ConvTranspose(x, m.weights(6, 2, 3, 2), **odd),
        m.ConvTranspose(m.input(1, 4, 9), m.weights(4, 1, 2), strides=[3], group=4),
    )


@case(OPERATORS)
def recurrences_of_unequal_lengths(m):
    x, lengths = m.input(5, 3, 6), m.input(value=np.array([5, 2, 4], np.int32))

    def weights(gates):
        return m.normal(2, gates * 4, 6, scale=0.5), m.normal(2, gates * 4, 4, scale=0.5), m.normal(2, gates * 8)

    both = {"direction": "bidirectional", "hidden_size": 4}
    lstm = m.LSTM(x, *weights(4), lengths, m.normal(2, 3, 4), m.normal(2, 3, 4), m.normal(2, 12), outputs=3, **both)
    return *lstm, *m.GRU(x, *weights(3), lengths, linear_before_reset=1, outputs=2, **both)


@case(OPERATORS)
def long_integer_matmuls_are_exact(m):
    a, image = (m.input(value=integers(m, 200, 256, *shape, dtype=np.uint8)) for shape in [(2, 3, 701), (1, 122, 4, 5)])
    weights, filters = (integers(m, 100, 128, *shape, dtype=np.int8) for shape in [(701, 5), (6, 61, 3, 3)])
    zeros = np.uint8(3), np.int8(-128)
    return m.MatMulInteger(a, weights, *zeros), m.ConvInteger(image, filters, *zeros, group=2, pads=[1] * 4)


@case(OPERATORS, opset=18)
def scatters(m):
    data, updates, places = m.input(6, 5), m.input(9, 4), integers(m, -6, 6, 9, 4)
    return (
        m.ScatterElements(data, places, updates, reduction="add"),
        m.ScatterElements(data, m.input(value=places), updates, reduction="max"),
        m.ScatterND(data, [[4], [-5]], m.input(2, 5)),
    )


@case(OPERATORS)
def einsums(m):
    a, b, c = m.input(2, 3, 4, 5), m.input(2, 6, 4, 5), m.input(6, 6)
    return m.Einsum(a, b, c, equation="bqhd,bkhd,kk->hqb"), m.Einsum(a, m.input(5), equation="...i,j")


@case(OPERATORS, opset=9)
def opset_9_keeps_its_meaning(m):
    x = m.input(1, 2, 4, 3)
    resized = [m.Upsample(x, [1.0, 1.0, 1.5, 2.0], mode=mode) for mode in ("nearest", "linear")]
    parts = m.Slice(x, starts=[1], ends=[-1], axes=[3]), m.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0)
    return m.Softmax(x), m.Hardmax(x), m.Clip(x, min=-0.5), *m.TopK(x, k=2, outputs=2), *resized, *parts


@case(OPERATORS, opset=23, kernels=1)
def attention_operator_is_one_kernel(m):
    return m.Attention(*(m.input(2, 19, size) for size in (64, 32, 32)), q_num_heads=4, kv_num_heads=2, is_causal=1)


def _graph(text):
    return onnx.parser.parse_graph(text)


@case(OPERATORS)
def control_flow_reads_the_values_around_it(m):
    x = m.input(3, 4, name="x")
    is_matrix = m.Equal(m.Size(m.Shape(x)), 2)
    first, second = _graph("a () => (float t) { t = Tanh(x) }"), _graph("b () => (float u) { u = Neg(x) }")
    body = _graph(
        """body (int64 i, bool go, float[3, 4] s) => (bool more, float[3, 4] next, float[3, 4] seen) {
        two = Constant<value_int = 2>() more = Less(i, two) next = Mul(s, x) seen = Neg(s) }"""
    )
    for branch in first, second:
        branch.output[0].type.tensor_type.ClearField("shape")
    return m.Loop(9, True, m.If(is_matrix, then_branch=first, else_branch=second), body=body, outputs=2)


@case(OPERATORS)
def sequences(m):
    parts = m.SequenceInsert(m.SequenceErase(m.SplitToSequence(m.input(7, 3), 2), 1), m.input(1, 3), 0)
    return m.ConcatFromSequence(parts, axis=0), m.SequenceAt(parts, -1)


@case(OPERATORS)
def float16_to_float64_and_back(m):
    wide = m.Cast(m.input(value=m.normal(9, dtype=np.float16)), to=TensorProto.DOUBLE)
    return m.Cast(m.Mul(wide, m.input(value=m.normal(9, dtype=np.float64))), to=TensorProto.FLOAT16)


# Kinds of fault


def _large_means(x):
    wide = x.astype(np.float64)
    centred = wide - wide.mean(-1, keepdims=True)
    results = wide.mean(-1, keepdims=True), wide.mean((2, 3), keepdims=True), centred / centred.std(-1, keepdims=True)
    return [result.astype(np.float16) for result in results]


@case(FAULTS, expected=_large_means)
def float16_sums_past_its_range(m):
    x = m.input(value=(m.normal(1, 2, 3, 700, scale=300) + 900).astype(np.float16))
    pooled = m.AveragePool(x, kernel_shape=[1, 700])
    return pooled, m.GlobalAveragePool(x), m.LayerNormalization(x, np.ones(700, np.float16))


@case(FAULTS, precisions=("fp16",))
def attention_scores_past_float16(m):
    """Whole numbers are exact in fp16, so only an overflow can change the result."""
    q, k = (m.input(value=integers(m, -200, 200, *shape).astype(np.float32)) for shape in [(2, 9, 32), (2, 32, 11)])
    return m.MatMul(m.Softmax(m.Mul(m.MatMul(q, k), 1e-5)), m.input(2, 11, 8))


@case(FAULTS, precisions=HALF)
def inner_images_that_are_outputs(m):
    first = m.Conv(m.input(2, 3, 9, 7), m.weights(8, 3, 3, 3), pads=[1] * 4)
    active = m.Relu(first)
    return first, active, m.Transpose(m.Conv(active, m.weights(5, 8, 1, 1)), perm=[0, 2, 3, 1]), m.Identity(active)


@case(FAULTS)
def zeros_padded_before_pools(m):
    padded = m.Pad(m.Sub(m.input(1, 3, 6, 5), 4.0), [0, 0, 1, 1, 0, 0, 1, 1])
    window = {"kernel_shape": [3, 3], "pads": [1, 0, 0, 1]}
    return m.MaxPool(padded, **window), m.AveragePool(padded, **window)


def _odd_norm(x, scale):
    return [(x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5)) * scale]


@case(FAULTS, expected=_odd_norm)
def norm_scaled_along_another_axis(m):
    return m.LayerNormalization(m.input(2, 6, 6), m.input(6, 1))


@case(FAULTS)
def axes_of_zero_and_one(m):
    empty, single = m.input(2, 0, 3), m.input(1, 1, 3)
    joined = m.Concat(empty, m.Expand(single, [2, 1, 3]), axis=1)
    matmul = m.MatMul(m.Transpose(empty, perm=[0, 2, 1]), empty)
    return joined, matmul, m.ReduceSum(empty, [1]), m.Softmax(single, axis=0), m.CumSum(empty, 1), m.Relu(empty)


@case(FAULTS)
def negative_steps_and_indices(m):
    x = m.Slice(m.input(7, 9), [-1, 7], [-99, 0], [0, -1], [-2, -3])
    return m.Gather(x, m.input(value=[[-1, 0], [-3, 2]]), axis=-1), m.GatherND(x, m.input(value=[[-4, -1], [1, 1]]))


def _wild_indices(table, places, updates):
    scattered = table.copy()
    scattered[1] = updates[2]
    return [table[[4, 0, 1, 4, 0]], scattered]


@case(FAULTS, expected=_wild_indices)
def indices_out_of_range_stay_inside(m):
    table, places = m.input(5, 3), m.input(value=np.array([2**40, -(2**40), 1, 5, -(2**63)]))
    return m.Gather(table, places), m.ScatterND(table, m.Unsqueeze(places, [1]), m.input(5, 3))


# Networks


def _convolution(m, x, before, after, taps=3, stride=1, group=1):
    filters = m.weights(after, before // group, taps, taps)
    x = m.Conv(x, filters, strides=[stride] * 2, pads=[taps // 2] * 4, group=group)
    return m.BatchNormalization(
        x, 1 + m.normal(after, scale=0.2), *m.normal(2, after, scale=0.3), 0.5 + m.normal(after) ** 2
    )


def _silu(m, x):
    return m.Mul(x, m.Sigmoid(x))


@case(NETWORKS, precisions=HALF)
def detector(m):
    """Builds a detector like YOLO: split blocks, a pooling pyramid, an upsampled neck, and boxes from distributions."""

    def unit(x, *sizes):
        return _silu(m, _convolution(m, x, *sizes))

    kept, changed = m.Split(unit(m.input(1, 3, 24, 24), 3, 16, 3, 2), axis=1, outputs=2)
    fine = unit(m.Concat(kept, changed, m.Add(changed, unit(changed, 8, 8)), axis=1), 24, 16, 1)
    pyramid = [unit(fine, 16, 8, 3, 2)]
    for _ in range(2):
        pyramid.append(m.MaxPool(pyramid[-1], kernel_shape=[5, 5], pads=[2] * 4))
    coarse = m.Concat(*pyramid, axis=1)
    neck = m.Concat(m.Resize(coarse, "", [1.0, 1.0, 2.0, 2.0], mode="nearest"), fine, axis=1)
    heads = [
        m.Reshape(m.Conv(x, m.weights(21, size, 1, 1), m.normal(21)), [1, 21, -1])
        for x, size in ((neck, 40), (coarse, 24))
    ]
    bins, classes = m.Split(m.Concat(*heads, axis=2), [16, 5], axis=1, outputs=2)
    shares = m.Softmax(m.Transpose(m.Reshape(bins, [1, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    distances = m.Reshape(m.Conv(shares, np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1)), [1, 4, -1])
    near, far = m.Split(distances, axis=1, outputs=2)
    anchors = m.normal(1, 2, 180)
    return m.Concat(m.Sub(anchors, near), m.Add(anchors, far), m.Sigmoid(classes), axis=1)


@case(NETWORKS, precisions=HALF)
def mobile_net(m):
    """Builds inverted residuals with depthwise convolutions, ReLU6, hard swish, and squeeze and excitation."""
    x = m.HardSwish(_convolution(m, m.input(2, 3, 21, 21), 3, 8, stride=2))
    for taps, stride in (3, 2), (5, 1):
        y = m.Clip(_convolution(m, x, 8, 24, 1), 0.0, 6.0)
        y = m.HardSwish(_convolution(m, y, 24, 24, taps, stride, group=24))
        squeezed = m.Relu(m.Conv(m.GlobalAveragePool(y), m.weights(6, 24, 1, 1), m.normal(6)))
        y = _convolution(m, m.Mul(y, m.HardSigmoid(m.Conv(squeezed, m.weights(24, 6, 1, 1)))), 24, 8, 1)
        x = m.Add(x, y) if stride == 1 else y
    return m.Gemm(m.Flatten(m.GlobalAveragePool(x)), m.weights(8, 10), m.normal(10))


@case(NETWORKS, precisions=HALF)
def diffusion_block(m):
    """Builds a U-Net level: a time embedding, exported group norms, cross-attention, and a skip connection."""
    image, time, prompt = m.input(1, 16, 10, 10), m.input(value=np.array([37], np.float32)), m.input(1, 7, 12)
    angles = m.Mul(m.Unsqueeze(time, [1]), np.logspace(0, -3, 4, dtype=np.float32))
    embedding = m.Reshape(m.linear(m.Concat(m.Sin(angles), m.Cos(angles), axis=1), 8, 16), [1, 16, 1, 1])

    def norm(x):
        groups = m.InstanceNormalization(m.Reshape(x, [0, 4, -1]), np.ones(4, np.float32), np.zeros(4, np.float32))
        return _silu(
            m, m.Add(m.Mul(m.Reshape(groups, m.Shape(x)), 1 + m.normal(16, 1, 1, scale=0.2)), m.normal(16, 1, 1))
        )

    def heads(x, size, order):
        return m.Transpose(m.Reshape(m.MatMul(x, m.weights(size, 16)), [1, -1, 2, 8]), perm=order)

    skip = m.Add(m.Conv(norm(image), m.weights(16, 16, 3, 3), pads=[1] * 4), embedding)
    low = m.Conv(norm(skip), m.weights(16, 16, 3, 3), pads=[0, 0, 1, 1], strides=[2, 2])
    tokens = m.Transpose(m.Reshape(low, [1, 16, 25]), perm=[0, 2, 1])
    scores = m.Mul(m.MatMul(heads(tokens, 16, [0, 2, 1, 3]), heads(prompt, 12, [0, 2, 3, 1])), 8**-0.5)
    mixed = m.Transpose(m.MatMul(m.Softmax(scores), heads(prompt, 12, [0, 2, 1, 3])), perm=[0, 1, 3, 2])
    low = m.Add(low, m.Reshape(mixed, [1, 16, 5, 5]))
    up = m.ConvTranspose(low, m.weights(16, 8, 4, 4), strides=[2, 2], pads=[1] * 4)
    smooth = m.Resize(low, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    return m.Conv(m.Concat(up, smooth, skip, axis=1), m.weights(4, 40, 3, 3), pads=[1] * 4)
