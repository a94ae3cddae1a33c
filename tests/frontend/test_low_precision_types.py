"""Types of 8 bits or fewer, their operators, and weights that stay in the file's quantised type."""

import functools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import passlens
from passlens.ir import build, codes
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import GraphBuilder
from passlens.ir.types import DType
from passlens.profile.record import Outcome
from passlens.verify.reference.session import reference_outputs
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.imported import assert_as_onnx_runtime, assert_same, built, each, evaluated

CODED = [dtype for dtype in DType if dtype.is_storage_only]


def computed(node):
    return evaluate_graph(GraphBuilder().finish({}, {"y": node}), {})["y"]


def every_number(dtype):
    return np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)


def hard_to_round(dtype):
    """Returns each number of a float type, each tie between two, their neighbours, and values out of range."""
    exact = np.unique(np.abs(every_number(dtype).astype(np.float32)))
    exact = exact[np.isfinite(exact)]
    ties = (exact + np.append(exact[1:], 2 * exact[-1] - exact[-2])) / 2
    sizes = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e-42, 3e38, np.inf]])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)


@pytest.mark.parametrize("dtype", CODED)
def test_codes_are_those_of_ml_dtypes(dtype):
    numbers = every_number(dtype)
    decoded = computed(codes.decode(build.constant(numbers.view(np.uint8)), dtype))
    np.testing.assert_array_equal(decoded, numbers.astype(dtype.compute.numpy))
    if dtype.is_read_only:
        return
    x = hard_to_round(dtype) if dtype.is_float else np.arange(-20, 20, dtype=np.int32)
    np.testing.assert_array_equal(
        computed(codes.encode(build.constant(x), dtype)), x.astype(dtype.numpy).view(np.uint8)
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [DType.I4, DType.F8E4M3FN, DType.F8E5M2FNUZ])
def test_kernels_load_and_store_them(dtype, target):
    m = Model(21)
    x = hard_to_round(dtype) if dtype.is_float else np.arange(-8, 8, dtype=np.float32)
    narrowed = m.Cast(m.input(value=x), to=helper.np_dtype_to_tensor_dtype(dtype.numpy), saturate=0)
    widened = m.Cast(m.input(value=every_number(dtype)), to=TensorProto.FLOAT)
    program = passlens.compile(m.proto(narrowed, widened), target=target, mode="eager")
    actual = program.run(m.feeds)
    program.close()
    assert_same(actual, {"narrowed": x.astype(dtype.numpy), "widened": every_number(dtype).astype(np.float32)}, 0)


def quantised_values(m, dtype, *shape):
    dtype = DType.of(np.dtype(dtype))
    if dtype.is_float:
        return m.normal(*shape, scale=8).astype(dtype.numpy)
    return np.asarray(m.random.integers(*dtype.limits, shape, endpoint=True)).astype(dtype.numpy)


def scales(m, *shape):
    return np.asarray(m.random.uniform(0.01, 0.03, shape), np.float32)


def dequantised_matmul(m, dtype=ml_dtypes.int4, shape=(45, 13), block=16, axis=0, zero=True):
    blocks = [-(-size // block) if at == axis else size for at, size in enumerate(shape)] if block else [shape[axis]]
    parameters = [scales(m, *blocks), quantised_values(m, dtype, *blocks)][: 2 if zero else 1]
    weights = m.DequantizeLinear(quantised_values(m, dtype, *shape), *parameters, axis=axis, block_size=block)
    return m.MatMul(m.input(3, shape[0]), weights)


@each(
    {},
    {"dtype": ml_dtypes.uint4, "shape": (32, 14), "axis": 1, "block": 4},
    {"dtype": np.int8, "zero": False},
    {"dtype": ml_dtypes.uint4, "block": 0, "axis": 1},
    {"dtype": ml_dtypes.float8_e4m3fn, "block": 0, "zero": False},
)
def test_dequantised_weights(options):
    assert_as_onnx_runtime(*built(dequantised_matmul, **options))


def n_bits(m, bits=4, depth=45, columns=13, block=16, zero=None, bias=False, rows=(2, 3), **attributes):
    blocks = -(-depth // block)
    zeros = {
        "packed": quantised_values(m, np.uint8, columns * -(-blocks * bits // 8)),
        "float": m.normal(columns, blocks) + 8,
    }
    return m.microsoft(
        "MatMulNBits",
        *(
            m.input(*rows, depth),
            quantised_values(m, np.uint8, columns, blocks, block * bits // 8),
            scales(m, columns * blocks),
        ),
        zeros.get(zero),
        None,
        m.normal(columns) if bias else None,
        **{"K": depth, "N": columns, "bits": bits, "block_size": block, **attributes},
    )


@each(
    {},
    {"zero": "packed", "bias": True},
    {"zero": "float", "block": 32, "depth": 64},
    {"bits": 8, "zero": "packed"},
    {"bits": 8, "rows": (1,)},
    {"bits": 2, "zero": "packed", "depth": 80},
    {"accuracy_level": 4, "depth": 64, "block": 32},
)
def test_matmul_n_bits(options):
    assert_as_onnx_runtime(*built(n_bits, **options), tolerance=1e-4)


def test_three_bits_are_refused():
    with pytest.raises(passlens.Error, match="its weights have 3 bits"):
        evaluated(*built(n_bits, bits=3))


def gathered(m, dtype=ml_dtypes.int4, zero=False, gather_axis=0, quantize_axis=1, bits=4):
    per_byte = 8 // bits if dtype is np.uint8 else 1
    blocks = [(2, 48), (19, 3)][quantize_axis]
    return m.microsoft(
        "GatherBlockQuantized",
        *(
            quantised_values(m, dtype, 19, 48 // per_byte),
            m.input(value=[[0, 18, -1], [7, 99, -19]]),
            scales(m, *blocks),
        ),
        quantised_values(m, dtype, blocks[0], -(-blocks[1] // per_byte)) if zero else None,
        **{"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16, "bits": bits},
    )


@each(
    {},
    {"dtype": ml_dtypes.uint4, "zero": True, "gather_axis": 1},
    {"dtype": ml_dtypes.uint4, "quantize_axis": 0},
    {"dtype": np.uint8},
    {"dtype": np.uint8, "zero": True},
    {"dtype": np.uint8, "zero": True, "bits": 8},
    {"dtype": np.uint8, "bits": 2},
)
def test_gather_block_quantised(options):
    assert_as_onnx_runtime(*built(gathered, **options))


def integer_to_float(m, dynamic=False, dtype=np.uint8, columns=(), zero=True, bias=False, depth=19, width=7):
    weights = quantised_values(m, dtype, depth, width), scales(m, *columns)
    optional = quantised_values(m, dtype, *columns) if zero else None, m.normal(width) if bias else None
    if dynamic:
        return m.microsoft("DynamicQuantizeMatMul", m.input(2, 3, depth), *weights, *optional)
    x = m.input(value=quantised_values(m, np.uint8, 2, 3, depth))
    return m.microsoft("MatMulIntegerToFloat", x, weights[0], scales(m), weights[1], np.uint8(99), *optional)


@pytest.mark.parametrize("dynamic", [False, True])
@each({}, {"dtype": np.int8, "zero": False, "depth": 301}, {"dtype": np.int8, "columns": (7,), "bias": True})
def test_integer_matmuls_with_float_results(options, dynamic):
    assert_as_onnx_runtime(*built(integer_to_float, dynamic, **options))


def test_quantised_attention():
    def attention(m):
        x, weights = m.input(value=quantised_values(m, np.uint8, 2, 5, 11)), quantised_values(m, np.int8, 11, 36)
        lengths = m.input(value=np.array([5, 3], np.int32))
        inputs = x, weights, m.normal(36), scales(m) / 8, scales(m, 36), lengths, np.uint8(120), np.zeros(36, np.int8)
        return m.microsoft("QAttention", *inputs, num_heads=3)

    assert_as_onnx_runtime(*built(attention))


@pytest.mark.parametrize("segments", [False, True])
def test_quantised_embeddings(segments):
    def embeddings(m):
        ids = [m.input(value=m.random.integers(0, count, (2, 5), np.int32)) for count in (13, 2)]
        tables = [quantised_values(m, np.uint8, *shape) for shape in [(13, 7), (9, 7), (2, 7), (7,), (7,)]]
        inputs = [*ids, *tables, ids[1], *(scales(m) for _ in tables), *(quantised_values(m, np.uint8) for _ in tables)]
        for position in () if segments else (1, 4, 10, 15):
            inputs[position] = None
        return m.microsoft("QEmbedLayerNormalization", *inputs, outputs=2)

    assert_as_onnx_runtime(*built(embeddings))


def qlinear(m, dtype):
    def step():
        return scales(m), quantised_values(m, dtype)

    def tensor(*shape):
        return m.input(value=quantised_values(m, dtype, *shape)), *step()

    image, window = tensor(2, 5, 7, 6), {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    probability, wide = (np.float32(1 / 256), dtype(np.iinfo(dtype).min)), (np.float32(0.1), dtype(3))
    filters = quantised_values(m, dtype, 4, 6, 3, 2), scales(m, 4), np.zeros(4, dtype)
    matrix = quantised_values(m, dtype, 7, 9), scales(m, 7), np.zeros(7, dtype)
    return [
        m.microsoft("QLinearAdd", *image, *tensor(7, 1), *step()),
        m.microsoft("QLinearMul", *tensor(3, 5), *tensor(), scales(m)),
        m.microsoft("QLinearLeakyRelu", *image, *step(), alpha=0.2),
        m.microsoft("QLinearSigmoid", *image, *probability),
        m.microsoft("QLinearSoftmax", *image, *probability, axis=1, opset=13),
        m.microsoft("QLinearSoftmax", *image, *probability, axis=2, opset=11),
        m.microsoft("QLinearAveragePool", *image, *step(), **window),
        m.microsoft("QLinearAveragePool", *image, *step(), **window, channels_last=1, count_include_pad=1),
        m.microsoft("QLinearGlobalAveragePool", *image, *step(), channels_last=1),
        m.microsoft("QLinearConcat", *step(), *tensor(3, 2), *tensor(3, 5), axis=-1),
        m.microsoft("QLinearWhere", m.input(value=m.normal(3, 5) > 0), *tensor(3, 5), *tensor(5), *step()),
        m.microsoft("QLinearConv", *image, *filters, *wide, channels_last=1),
        m.microsoft(
            "QGemm", *tensor(9, 3), *matrix, quantised_values(m, np.int8, 7).astype(np.int32), *wide, transA=1, transB=1
        ),
        m.microsoft("QuantizeLinear", m.input(3, 5), *step()),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_qlinear_family(dtype):
    """A value halfway between two quantised values may go to either."""
    proto, feeds = built(qlinear, dtype)
    expected = reference_outputs(proto, feeds)[1]
    for name, ours in evaluated(proto, feeds).items():
        assert (ours.dtype, ours.shape) == (expected[name].dtype, expected[name].shape), name
        steps = np.abs(ours.astype(int) - expected[name])
        assert steps.max() <= 1 and steps.mean() <= 0.01, name


def test_qlinear_reduce_mean():
    """ONNX Runtime has no kernel for it."""

    def mean(m, spelled):
        x, steps = (
            m.input(value=quantised_values(m, np.uint8, 3, 5, 7)),
            (np.float32(0.02), np.uint8(9), scales(m), np.uint8(4)),
        )
        if not spelled:
            return m.microsoft("QLinearReduceMean", x, *steps, axes=[1], keepdims=0)
        return m.QuantizeLinear(m.ReduceMean(m.DequantizeLinear(x, *steps[:2]), [1], keepdims=0), *steps[2:])

    assert_same(evaluated(*built(mean, False)), reference_outputs(*built(mean, True))[1], 0)


def quantised_convolution(m):
    filters = m.DequantizeLinear(quantised_values(m, np.int8, 48, 40, 3, 3), scales(m, 48), axis=0)
    return m.Conv(m.Relu(m.input(1, 40, 5, 4)), filters)


def table(m):
    weights = m.DequantizeLinear(
        quantised_values(m, ml_dtypes.uint4, 256, 128), scales(m, 256, 4), axis=1, block_size=32
    )
    return m.MatMul(m.Gather(weights, m.input(value=[3, 255, 0])), m.Transpose(weights))


# Each entry has a graph and the bytes that its weights would take in float32.
QUANTISED = {
    "4 bits": (functools.partial(n_bits, depth=200, columns=130, block=32, zero="packed"), 200 * 130 * 4),
    "int4 blocks": (functools.partial(dequantised_matmul, shape=(130, 201), block=32), 130 * 201 * 4),
    "float8": (
        functools.partial(dequantised_matmul, dtype=ml_dtypes.float8_e5m2, shape=(99, 130), block=0, zero=False),
        99 * 130 * 4,
    ),
    "integer matmul": (functools.partial(integer_to_float, dtype=np.int8, depth=301, width=500), 301 * 500 * 4),
    "convolution": (quantised_convolution, 48 * 40 * 9 * 4),
    "table that is read twice": (table, 256 * 128 * 4),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", QUANTISED)
def test_weights_stay_quantised_in_memory(name, target):
    model, float32_bytes = QUANTISED[name]
    run = check(Case(model, opset=21), target)
    assert run.weight_bytes + run.arena_bytes < 0.5 * float32_bytes


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
def test_quantised_matmuls_compile_for_gpus(target):
    def both(m):
        return [QUANTISED[name][0](m) for name in ("4 bits", "float8")]

    program = passlens.compile(built(both)[0], target=target, mode="eager", precision="fp16")
    assert {candidate.outcome for _, candidate in program.profile.runs[0].candidates()} == {Outcome.UNMEASURED}


@pytest.mark.parametrize("packed", [False, True])
def test_quantised_projections_of_one_input_are_one_matmul(packed):
    def projections(m):
        x, parts = m.input(3, 40), []
        for columns in (16, 8, 24):
            if packed:
                weights = (
                    quantised_values(m, np.uint8, columns, 3, 8),
                    scales(m, columns, 3),
                    quantised_values(m, np.uint8, columns, 2),
                )
                parts.append(m.microsoft("MatMulNBits", x, *weights, K=40, N=columns, block_size=16))
            else:
                parts.append(m.MatMul(x, m.DequantizeLinear(quantised_values(m, np.int8, 40, columns), scales(m))))
        return m.Concat(*parts[::-1], axis=1)

    run = check(Case(projections, opset=21), "cpu")
    assert [problem.name for problem in run.problems if problem.family == "matmul"] == ["gemm m3 n48 k40"]
    assert run.weight_bytes < 0.5 * 40 * 48 * 4


def test_packed_weights_in_a_file_and_beside_it(tmp_path):
    proto, feeds = built(dequantised_matmul)
    expected = evaluated(proto, feeds)
    onnx.save(proto, tmp_path / "inside.onnx")
    onnx.save(proto, tmp_path / "beside.onnx", save_as_external_data=True, size_threshold=0)
    for name in ("inside.onnx", "beside.onnx"):
        assert_same(evaluated(tmp_path / name, feeds), expected, 0)


def with_sparse_weights(indices):
    m = Model()
    proto = m.proto(m.MatMul(m.input(2, 3), "w"))
    values, places = numpy_helper.from_array(m.normal(2), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 4]))
    return proto, m.feeds


@pytest.mark.parametrize("indices", [[1, 11], [[0, 3], [2, 1]]])
def test_sparse_initializers(indices):
    assert_as_onnx_runtime(*with_sparse_weights(indices))


@pytest.mark.parametrize("indices", [[1, 12], [[0, -1], [2, 1]], [1, 2, 3]])
def test_sparse_indices_that_do_not_fit(indices):
    with pytest.raises(passlens.Error, match="indices of the sparse tensor 'w'"):
        evaluated(*with_sparse_weights(indices))
