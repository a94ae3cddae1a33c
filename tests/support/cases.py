"""The graphs that the verify harness runs. Their sizes are no multiple of any tile."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tests.support.harness import CASES, case

__all__ = ["CASES"]

HALF = ("native", "fp16")
EVERY = ("native", "tf32", "fp16", "bf16")
LOWEST = float(np.finfo(np.float32).min)


# Pointwise


@case(kernels=1)
def pointwise_chain(m):
    x, y = m.input(3, 37, 5), m.input(37, 1)
    return m.Sub(m.Mul(m.Tanh(m.Add(x, y)), m.Sigmoid(x)), m.Erf(m.Mul(m.Neg(m.Abs(y)), x)))


@case(opset=20)
def maths(m):
    x = m.input(value=np.linspace(-6, 6, 97, dtype=np.float32))
    positive = m.Add(m.Abs(x), 0.01)
    parts = [getattr(m, name)(x) for name in ("Exp", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign", "Softplus")]
    parts += [m.Log(positive), m.Sqrt(positive), m.Reciprocal(positive), m.Pow(positive, x), m.Pow(x, 5.0)]
    parts += [m.Gelu(x), m.Gelu(x, approximate="tanh"), m.Elu(x), m.Selu(x), m.LeakyRelu(x), m.HardSwish(x)]
    parts += [m.Clip(x, -1.0, 2.0), m.Mod(x, 1.7, fmod=1), m.Mish(x), m.Tanh(m.Mul(x, 1e-4))]
    # Each is brought to the same scale, so that none can hide behind another's size.
    return m.Concat(*(m.Div(part, m.Add(m.Abs(part), 1e-3 if part is parts[-1] else 1.0)) for part in parts), axis=0)


def _special_values(x):
    with np.errstate(all="ignore"):
        return [
            np.stack(
                [np.maximum(x, 0), np.maximum(x, 1), np.minimum(1, x), np.where(x > 0, x, -1), np.tanh(x), np.exp(x)]
            )
        ]


@case(expected=_special_values)
def nan_and_infinity(m):
    x = m.input(value=np.array([np.nan, np.inf, -np.inf, -2, 0, 3, -200, 200], np.float32))
    parts = [m.Relu(x), m.Max(x, 1.0), m.Min(1.0, x), m.Where(m.Greater(x, 0.0), x, -1.0), m.Tanh(x), m.Exp(x)]
    return m.Concat(*(m.Unsqueeze(part, [0]) for part in parts), axis=0)


@case()
def integers_and_logic(m):
    a = m.input(value=m.random.integers(-50, 50, (7, 9)))
    b = m.input(value=m.random.choice([-7, -1, 2, 5], 9))
    flag = m.Xor(m.Not(m.Less(a, b)), m.And(m.Equal(b, 2), m.GreaterOrEqual(a, -20)))
    small = m.Cast(m.Abs(a), to=TensorProto.UINT8)
    return m.Where(flag, m.Div(a, b), m.Add(m.Mod(a, b), m.Mul(a, 2**40))), flag, m.Cast(m.Add(small, small), to=1)


# Moving elements


@case(kernels=1)
def views(m):
    x = m.Transpose(m.Reshape(m.input(6, 35), [2, 3, 7, 5]), perm=[2, 0, 3, 1])
    x = m.Slice(m.Reshape(x, [14, -1]), [12, 1], [-100, 14], [0, 1], [-3, 2])
    return m.Tile(m.Pad(x, [1, 0, 2, 3], 0.5), [2, 1])


@case()
def pads(m):
    x = m.input(2, 5, 6)
    padded = [m.Pad(x, [0, 2, 1, 0, 1, 3], mode=mode) for mode in ("reflect", "edge")]
    return *padded, m.Pad(m.Pad(m.Exp(x), [0, 1, -2, 0, 0, 1], 2.0), [1, 0, 1, 0, 1, 0], -1.0)


@case(kernels=1)
def concat(m):
    x = m.input(2, 3, 11)
    left, right = m.Split(x, [4, 7], axis=2, outputs=2)
    return m.Relu(m.Concat(right, m.Exp(m.input(2, 3, 1)), left, m.normal(2, 3, 5), axis=-1))


@case()
def gathers(m):
    ids = m.input(value=m.random.integers(-13, 13, (3, 5)), name="ids")
    data = m.input(4, 13, 6)
    picks = m.input(value=m.random.integers(0, 4, (2, 13, 5)).astype(np.int32))
    pairs = m.input(value=m.random.integers(-4, 4, (5, 2)))
    return (
        m.Gather(m.normal(13, 19), ids),
        m.Gather(data, ids, axis=1),
        m.GatherElements(data, picks),
        m.GatherND(data, pairs),
    )


@case()
def shape_arithmetic(m):
    x = m.input(2, 3, 4)
    size = m.Gather(m.Shape(x), 2)
    flat = m.Reshape(x, m.Concat([-1], m.Unsqueeze(size, [0]), axis=0))
    return m.Add(flat, m.Cast(m.Range(0, size, 1), to=1)), m.Shape(flat), m.Identity(x)


@case()
def empty_and_unit_dimensions(m):
    empty, one = m.input(0, 3), m.input(1, 1)
    return m.Relu(empty), m.ReduceSum(empty, [0]), m.Concat(empty, m.input(2, 3), axis=0), m.Softmax(m.MatMul(one, one))


# Reductions


@case(kernels=1)
def softmax(m):
    return m.Softmax(m.Mul(m.input(3, 7, 45), 3.0))


@case(kernels=1)
def softmax_over_channels(m):
    return m.Softmax(m.input(2, 21, 5, 9), axis=1)


@case(opset=11, kernels=1)
def softmax_of_opset_11(m):
    return m.Softmax(m.input(3, 4, 5), axis=1)


def _log_softmax(x):
    shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
    return [(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))).astype(np.float32)]


@case(expected=_log_softmax, precisions=HALF, kernels=1)
def log_of_softmax_with_logits_of_100(m):
    logits = m.random.uniform(-100, 100, (5, 37)).astype(np.float32)
    logits[:, :2] = 100, -100
    return m.Log(m.Softmax(m.input(value=logits)))


@case(kernels=1)
def layer_norm(m):
    x = m.Add(m.input(2, 19, 77), m.input(2, 19, 77))
    return m.LayerNormalization(m.Add(x, 30.0), m.normal(77), m.normal(77))


@case(opset=11, kernels=1)
def decomposed_layer_norm(m):
    x = m.input(5, 3, 50)
    centred = m.Sub(x, m.ReduceMean(x, axes=[-1]))
    deviation = m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), axes=[-1]), 1e-12))
    return m.Add(m.Mul(m.Div(centred, deviation), m.normal(50)), m.normal(50))


@case(precisions=("fp16",))
def rms_norm_whose_squares_leave_fp16(m):
    x = m.MatMul(m.input(9, 40), m.weights(40, 33) * 2000)
    return m.MatMul(m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Pow(x, 2.0), axes=[-1]), 1e-6))), m.weights(33, 5))


@case(opset=21)
def group_and_instance_norm(m):
    x = m.Conv(m.input(2, 4, 7, 5), m.weights(12, 4, 1, 1))
    grouped = m.GroupNormalization(x, m.normal(12), m.normal(12), num_groups=3)
    return m.InstanceNormalization(m.Relu(grouped), m.normal(12), m.normal(12))


@case()
def reductions(m):
    x = m.input(5, 6, 7)
    return (
        m.ReduceSum(x, [0, 2]),
        m.ReduceMax(x, axes=[1], keepdims=0),
        m.ReduceProd(x, axes=[0]),
        m.ReduceLogSumExp(x),
        m.ArgMin(x, axis=2),
    )


@case(expected=lambda x: [x.max(1), x.min(0)])
def nan_through_reductions(m):
    values = m.normal(6, 41)
    values[2, 17] = np.nan
    x = m.input(value=values)
    return m.ReduceMax(x, axes=[1], keepdims=0), m.ReduceMin(x, axes=[0], keepdims=0)


@case(kernels=1)
def long_row(m):
    return m.Softmax(m.input(2, 40_009))


# Windows


@case()
def pools(m):
    x = m.Sub(m.input(2, 5, 11, 9), 3.0)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    return (
        m.MaxPool(x, **window),
        m.AveragePool(x, **window, ceil_mode=1),
        m.AveragePool(x, **window, count_include_pad=1),
    )


@case(kernels=1)
def zero_pad_before_max_pool(m):
    return m.MaxPool(m.Pad(m.Sub(m.input(1, 3, 6, 7), 5.0), [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2])


@case(precisions=EVERY, kernels=2)
def conv(m):
    y = m.Conv(m.input(2, 5, 13, 11), m.weights(19, 5, 3, 3), m.normal(19), pads=[1, 1, 1, 1])
    return m.Relu(y)


@case(precisions=HALF)
def strided_dilated_grouped_conv(m):
    x = m.Relu(m.input(2, 12, 14, 9))
    return m.Conv(x, m.weights(18, 4, 3, 2), strides=[2, 1], dilations=[1, 3], pads=[2, 0, 1, 3], group=3)


@case()
def depthwise_1d_and_3d_conv(m):
    depthwise = m.Conv(
        m.input(1, 6, 9, 7), m.weights(12, 1, 3, 3), m.normal(12), group=6, auto_pad="SAME_UPPER", strides=[2, 2]
    )
    return (
        depthwise,
        m.Conv(m.input(2, 3, 17), m.input(4, 3, 5)),
        m.Conv(m.input(1, 2, 4, 5, 3), m.weights(3, 2, 2, 3, 1)),
    )


@case()
def overlapping_windows(m, images=(2, 5, 11)):
    """Builds channels-last windows, which can be computed in strips. No length is a multiple of a strip."""
    x = m.Transpose(m.Sub(m.input(*images, 6), 3.0), perm=[0, 3, 1, 2])
    sequence = m.Transpose(m.input(1, 13, 3), perm=[0, 2, 1])
    return (
        m.Relu(m.Conv(x, m.weights(6, 1, 3, 3), m.normal(6), group=6, pads=[1, 2, 0, 2])),
        m.Conv(x, m.weights(12, 1, 2, 5), group=6, pads=[0, 2, 0, 2], strides=[1, 2]),
        m.MaxPool(x, kernel_shape=[2, 3], pads=[1, 1, 0, 1]),
        m.Conv(sequence, m.weights(3, 1, 7), group=3, pads=[6, 0]),
    )


@case(precisions=HALF, kernels=6)
def depthwise_block_with_channels_last_matmuls(m):
    """Builds a ConvNeXt block, whose channels move to the last axis and back."""
    x = m.Conv(m.input(2, 3, 10, 18), m.weights(16, 3, 2, 2), strides=[2, 2])
    y = m.Conv(x, m.weights(16, 1, 7, 7), m.normal(16), group=16, pads=[3] * 4)
    y = m.LayerNormalization(m.Transpose(y, perm=[0, 2, 3, 1]), m.normal(16), m.normal(16))
    y = m.linear(m.Relu(m.linear(y, 16, 40)), 40, 16)
    return m.Add(m.Transpose(y, perm=[0, 3, 1, 2]), x)


@case(precisions=HALF, kernels=6)
def residual_block(m):
    def conv_and_norm(x, channels):
        y = m.Conv(x, m.weights(32, channels, 3, 3), m.normal(32), pads=[1, 1, 1, 1])
        return m.BatchNormalization(y, m.normal(32), m.normal(32), m.normal(32), np.abs(m.normal(32)) + 0.5)

    x = m.MaxPool(m.Relu(conv_and_norm(m.input(1, 3, 11, 13), 3)), kernel_shape=[2, 2], strides=[2, 2])
    y = m.Relu(m.Add(conv_and_norm(x, 32), x))
    return m.Gemm(m.Flatten(m.GlobalAveragePool(y)), m.weights(7, 32), m.normal(7), transB=1), x


# Matmuls


@case(precisions=EVERY, kernels=1)
def gemm(m):
    return m.Relu(m.linear(m.input(67, 83), 83, 51))


@case(opset=20, kernels=1)
def gemm_with_tanh_gelu(m):
    """The GELU's arguments reach from where exp overflows to where it vanishes."""
    x = m.input(value=m.normal(33, 24) * np.geomspace(1e-2, 30, 33, dtype=np.float32)[:, None])
    y = m.Gelu(m.MatMul(x, m.weights(24, 19)), approximate="tanh")
    return m.Div(y, m.Add(m.Abs(y), 1.0))


@case(precisions=HALF, kernels=1)
def batched_matmul(m):
    return m.Transpose(
        m.MatMul(m.input(2, 1, 19, 35), m.Transpose(m.input(3, 21, 35), perm=[0, 2, 1])), perm=[0, 2, 1, 3]
    )


@case()
def vector_and_integer_matmuls(m):
    whole = m.input(value=m.random.integers(-9, 9, (5, 7)).astype(np.int32))
    return (
        m.MatMul(m.input(23), m.input(23, 3)),
        m.MatMul(m.input(2, 5, 9), m.normal(9)),
        m.Gemm(m.input(6, 4), m.input(3, 6), m.input(4, 1), transA=1, transB=1, alpha=0.5, beta=-2.0),
        m.MatMul(whole, m.Transpose(whole)),
    )


@case(precisions=HALF, kernels=1)
def intermediate_that_is_an_output(m):
    y = m.linear(m.input(9, 20), 20, 11)
    return y, m.Sigmoid(y)


def _half_matmul(x, w):
    return [(x.astype(np.float32) @ w.astype(np.float32) * 0.5).astype(x.dtype)]


@case(expected=_half_matmul)
def float16_model(m):
    x, w = (m.input(value=m.normal(*shape, dtype=np.float16)) for shape in ((9, 37), (37, 21)))
    return m.Mul(m.MatMul(x, w), np.float16(0.5))


@case(expected=_half_matmul)
def bfloat16_model(m):
    x, w = (m.input(value=m.normal(*shape, dtype=ml_dtypes.bfloat16)) for shape in ((9, 37), (37, 21)))
    return m.Mul(m.MatMul(x, w), np.asarray(0.5, ml_dtypes.bfloat16))


# Attention


def _padded_mask(m, batch, keys):
    return m.input(value=(np.arange(keys) < np.array([[keys - 9], [4]])[:batch]).astype(np.int64), name="mask")


@case(precisions=EVERY, kernels=1)
def attention(m):
    q, k, v = m.input(2, 2, 37, 24), m.input(2, 2, 24, 45), m.input(2, 2, 45, 20)
    bias = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(_padded_mask(m, 2, 45), [1, 2]), to=1)), LOWEST)
    return m.MatMul(m.Softmax(m.Add(m.Div(m.MatMul(q, k), 24**0.5), bias)), v)


def _masked_attention(q, k, v, allowed):
    with np.errstate(all="ignore"):
        scores = np.where(allowed, q.astype(np.float64) @ k, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return [(np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v).astype(np.float32)]


@case(precisions=HALF, expected=_masked_attention, kernels=1)
def attention_with_rows_masked_whole(m):
    q, k, v = m.input(2, 21, 8), m.input(2, 8, 150), m.input(2, 150, 8)
    allowed = np.arange(150) >= np.arange(21)[:, None] * 8  # whole tiles of keys, and the last rows, are masked
    weights = m.Softmax(m.Add(m.MatMul(q, k), m.Where(m.input(value=allowed), 0.0, -np.inf)))
    return m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), v)


@case(precisions=("fp16",))
def unfused_scores_and_mask_that_leave_fp16(m):
    q, k = (
        m.input(value=m.random.integers(-3, 4, shape).astype(np.float32) * 128) for shape in ((2, 9, 16), (2, 16, 13))
    )
    bias = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(_padded_mask(m, 2, 13), [1]), to=1)), LOWEST)
    weights = m.Softmax(m.Add(m.Mul(m.MatMul(q, k), 2.0), bias))
    return weights, m.MatMul(weights, m.input(2, 13, 5)), m.Softmax(bias)


@case(precisions=HALF, kernels=7)
def transformer_block(m):
    x = m.input(2, 19, 48)

    def heads(order):
        return m.Transpose(m.Reshape(m.linear(x, 48, 48), [2, 19, 3, 16]), perm=order)

    scores = m.MatMul(m.Mul(heads([0, 2, 1, 3]), 0.5), m.Mul(heads([0, 2, 3, 1]), 0.5))
    mask = m.Where(m.Cast(m.Unsqueeze(_padded_mask(m, 2, 19), [1, 2]), to=TensorProto.BOOL), 0.0, -np.inf)
    mixed = m.Transpose(m.MatMul(m.Softmax(m.Add(scores, mask)), heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = m.LayerNormalization(m.Add(m.linear(m.Reshape(mixed, [2, 19, 48]), 48, 48), x), m.normal(48), m.normal(48))
    hidden = m.linear(y, 48, 70)
    gelu = m.Mul(m.Mul(hidden, m.Add(m.Erf(m.Div(hidden, 2**0.5)), 1.0)), 0.5)
    return m.LayerNormalization(m.Add(m.linear(gelu, 70, 48), y), m.normal(48), m.normal(48))


# Split sums


def _group_norm_in_float64(x, groups):
    grouped = x.astype(np.float64).reshape(x.shape[0], groups, -1)
    centred = grouped - grouped.mean(-1, keepdims=True)
    return (centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)).reshape(x.shape).astype(np.float32)


def _as_exported_group_norm(m, x, shape, groups):
    normal = m.InstanceNormalization(
        m.Reshape(x, [0, groups, -1]), np.ones(groups, np.float32), np.zeros(groups, np.float32)
    )
    return m.Reshape(normal, list(shape))


# Whole numbers, so that the convolution is exact in every precision, and only the statistics can be wrong.
_FILTERS = np.random.default_rng(1).integers(-1, 2, (18, 2, 1, 1)).astype(np.float32)


def _conv_and_norm(x):
    y = np.einsum("nchw,kc->nkhw", x, _FILTERS[:, :, 0, 0]) + np.float32(1000)
    return [_group_norm_in_float64(y, 2)]


@case(precisions=HALF, expected=_conv_and_norm)
def conv_and_group_norm_with_a_mean_of_1000(m):
    x = m.input(value=m.random.integers(-1, 2, (2, 2, 23, 21)).astype(np.float32))
    return _as_exported_group_norm(m, m.Conv(x, _FILTERS, np.full(18, 1000, np.float32)), (2, 18, 23, 21), 2)


@case(expected=lambda x: [_group_norm_in_float64(x, 2)])
def long_norm_with_a_mean_of_1000(m):
    x = m.input(value=m.random.integers(-1, 2, (1, 6, 55, 53)).astype(np.float32) + 1000)
    return _as_exported_group_norm(m, x, (1, 6, 55, 53), 2)


@case()
def long_sums(m):
    along_rows = m.ReduceMean(m.Relu(m.linear(m.input(8201, 3), 3, 5)), axes=[0])
    along_columns = m.ReduceSum(m.Abs(m.MatMul(m.input(3, 4), m.weights(4, 8203))), [1])
    return along_rows, along_columns, m.ReduceSum(m.Exp(m.input(3, 2, 3001)), [0, 2])


@case(precisions=HALF)
def skinny_gemm(m):
    x = m.input(3, 2048)
    return m.Add(m.linear(x, 2048, 21), m.input(3, 21)), m.Relu(m.linear(x, 2048, 19))
