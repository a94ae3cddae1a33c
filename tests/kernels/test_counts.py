"""The FLOPs and bytes on the roofline, against values worked out by hand."""

import itertools

import numpy as np
import pytest

import passlens
from passlens.architecture import GPUS, cpu_architecture
from passlens.driver.loading import load
from passlens.ir.index import Bound, Index, Var, flatten, unflatten
from passlens.ir.types import DType
from passlens.kernels.counts import count
from passlens.kernels.description import Buffer, Elements, Kernel, Load
from passlens.kernels.distinct_reads import elements_read
from passlens.kernels.problems import find_problems
from passlens.options import Mode, Options
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms import back_end_of
from passlens.profile.recorder import Recorder
from tests.support.graphs import Model

GPU, CPU = GPUS["sm_90"], cpu_architecture({"avx2"}, threads=1)


def counted(model, *outputs, arch=GPU, named=""):
    """Returns the FLOPs and bytes of the one kernel whose name contains `named`."""
    options, traits = Options(mode=Mode.BALANCED), back_end_of(arch).traits
    recorder = Recorder(options)
    graph, passes = load(model.proto(*outputs), options, recorder)[2], PassManager(options, traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    (problem,) = (each for each in find_problems(graph) if named in each.name)
    return count(problem.kernel, traits.has_tensor_cores)


def ids(m, *shape):
    return m.input(value=np.zeros(shape, np.int64))


def attention(m, mask, queries=256, keys=256, heads=2, width=32):
    q, k, v = m.input(heads, queries, width), m.input(heads, width, keys), m.input(heads, keys, width)
    distance = np.arange(keys) - np.arange(queries)[:, None]
    scores = m.Add(m.MatMul(q, k), np.where(mask(distance), 0, -np.inf).astype(np.float32))
    return m.MatMul(m.Softmax(scores), v)


@pytest.mark.parametrize(
    ("mask", "queries", "pairs", "keys_read"),
    [
        (lambda distance: distance <= 0, 256, 256 * 257 // 2, 256),
        (lambda distance: (distance <= 0) & (distance > -16), 256, 256 * 16 - 15 * 16 // 2, 256),
        (lambda distance: (distance <= 192) & (distance > 192 - 16), 64, 64 * 16, 64 + 15),
    ],
    ids=["causal", "window", "window at the end of a KV cache"],
)
def test_attention_counts_only_the_pairs_and_keys_that_its_mask_leaves(mask, queries, pairs, keys_read):
    m = Model()
    assert counted(m, attention(m, mask, queries)) == (2 * pairs * 4 * 32, 2 * 2 * (queries + keys_read) * 32 * 4)


def test_the_cpu_computes_every_pair_and_reads_the_mask():
    m = Model()
    found = counted(m, attention(m, lambda distance: distance <= 0), arch=CPU)
    assert found == (2 * 256 * 256 * 4 * 32, (4 * 2 * 256 * 32 + 256 * 256) * 4)


@pytest.mark.parametrize("queries", [8, 64])
def test_grouped_query_heads_read_their_shared_keys_once(queries):
    m = Model()
    q, k, v = m.input(2, 4, queries, 32), m.input(2, 1, 32, 128), m.input(2, 1, 128, 32)
    found = counted(m, m.MatMul(m.Softmax(m.MatMul(q, k)), v))
    assert found == (8 * queries * 128 * 4 * 32, (2 * 8 * queries + 2 * 2 * 128) * 32 * 4)


def test_gathers_from_many_tables_read_only_their_rows():
    m = Model()
    rows = [m.Gather(m.normal(4000, 16), ids(m, 64)) for _ in range(6)]
    assert counted(m, m.Concat(*rows, axis=1)) == (0, 6 * 64 * (2 * 16 * 4 + 8))


def test_a_gather_reads_a_small_table_once():
    m = Model()
    assert counted(m, m.Gather(m.normal(10, 16), ids(m, 500))) == (0, (10 + 500) * 16 * 4 + 500 * 8)


def test_a_summed_embedding_bag():
    m = Model()
    summed = m.ReduceSum(m.Gather(m.normal(5000, 16), ids(m, 8, 20)), [1], keepdims=0)
    assert counted(m, summed) == (8 * 20 * 16, 8 * 20 * (16 * 4 + 8) + 8 * 16 * 4)


def test_gather_elements_reads_one_element_for_each_index():
    m = Model()
    assert counted(m, m.GatherElements(m.input(32, 1000), ids(m, 32, 3), axis=1)) == (0, 32 * 3 * (4 + 8 + 4))


def test_a_matmul_of_a_slice_reads_only_the_slice():
    m = Model()
    y = m.MatMul(m.Slice(m.input(512, 64), [100], [132], [0]), m.weights(64, 128))
    assert counted(m, y) == (2 * 32 * 64 * 128, (32 * 64 + 64 * 128 + 32 * 128) * 4)


def test_rows_that_are_dropped_after_a_matmul_are_not_counted():
    m = Model()
    y = m.Slice(m.MatMul(m.input(1, 2048, 512), m.weights(512, 1024)), [2047], [2048], [1])
    assert counted(m, y, arch=CPU) == (2 * 512 * 1024, (512 + 512 * 1024 + 1024) * 4)


@pytest.mark.parametrize(
    ("side", "taps", "stride", "pad", "result", "read"),
    [(32, 1, 2, 0, 16, 16), (32, 3, 2, 0, 15, 31), (32, 3, 2, 1, 16, 33), (32, 3, 4, 1, 8, 24), (32, 3, 1, 1, 32, 34)],
)
def test_a_convolution_reads_the_pixels_under_its_taps(side, taps, stride, pad, result, read):
    """The convolution reads a padded copy, which another kernel makes."""
    m = Model()
    y = m.Conv(m.input(2, 16, side, side), m.weights(8, 16, taps, taps), strides=[stride] * 2, pads=[pad] * 4)
    weights, pixels = 8 * 16 * taps**2, 2 * result**2
    assert counted(m, y, named="conv") == (2 * pixels * weights, (2 * 16 * read**2 + weights + pixels * 8) * 4)


def test_a_broadcast_operand_is_read_once():
    m = Model()
    assert counted(m, m.Add(m.input(64, 1), m.input(1, 48))) == (64 * 48, (64 + 48 + 64 * 48) * 4)


def test_padding_is_written_but_not_read():
    m = Model()
    y = m.Pad(m.Slice(m.input(100, 30), [0], [10], [0]), [2, 1, 2, 1])
    assert counted(m, y) == (0, (10 * 30 + 14 * 32) * 4)


def test_a_concat_reads_each_part_once_and_does_no_arithmetic():
    m = Model()
    y = m.Concat(m.Slice(m.input(8, 1 << 19), [0], [300_000], [1]), m.input(8, 7), axis=1)
    assert counted(m, y) == (0, 2 * 8 * 300_007 * 4)


@pytest.mark.parametrize(("second", "columns"), [(0, 10), (1, 11), (10, 20), (50, 20)])
def test_an_operand_that_is_read_twice_counts_each_element_once(second, columns):
    m = Model()
    x = m.input(16, 100)
    y = m.Mul(m.Slice(x, [0], [10], [1]), m.Slice(x, [second], [second + 10], [1]))
    assert counted(m, y) == (16 * 10, 16 * (columns + 10) * 4)


def test_a_scatter_copies_its_data_and_adds_only_its_updates():
    m = Model()
    y = m.ScatterND(m.input(20_000, 16), ids(m, 500, 1), m.input(500, 16), reduction="add")
    assert counted(m, y, arch=CPU) == (500 * 16, (2 * 20_000 + 500) * 16 * 4 + 500 * 8)


def test_four_bit_weights_take_half_a_byte():
    m = Model()
    packed = m.random.integers(0, 256, (64, 8, 16), np.uint8)
    y = m.microsoft("MatMulNBits", m.input(1, 256), packed, m.normal(64 * 8), K=256, N=64, bits=4, block_size=32)
    assert counted(m, y) == (2 * 256 * 64, 256 * 64 // 2 + (64 * 8 + 1 + 256 + 64) * 4)  # 1 is the zero point


def test_what_a_reduction_does_once_a_row_counts_once_a_row():
    m = Model()
    x = m.input(8, 100)
    assert counted(m, m.Sqrt(m.ReduceSum(m.Mul(x, x), [1]))) == (2 * 800 + 8, (800 + 8) * 4)


def test_the_profile_has_these_counts():
    m = Model()
    y = m.Relu(m.Gather(m.normal(4000, 16), ids(m, 8)))
    with passlens.compile(m.proto(m.Add(y, m.Gather(m.normal(4000, 1), "x0"))), target="cpu", mode="eager") as program:
        (problem,) = program.profile.runs[0].problems
    assert (problem.flops, problem.bytes) == (2 * 8 * 16, 8 * (2 * 16 * 4 + 4 + 8))


@pytest.mark.parametrize("seed", range(40))
def test_the_elements_of_a_padded_strided_view_are_counted_exactly(seed):
    random = np.random.default_rng(seed)
    shape, view, steps, starts = (random.integers(*ends, 3).tolist() for ends in ((3, 9), (2, 6), (1, 4), (-2, 2)))
    element = Var("element", int(np.prod(view)))
    position = [
        at * step + start for at, step, start in zip(unflatten(Index.of(element), view), steps, starts, strict=True)
    ]
    read = Load(DType.F32, 0, flatten(position, shape), tuple(map(Bound, position, shape)))
    kernel = Kernel("view", Elements(element), (Buffer("x", DType.F32, int(np.prod(shape))),), (read,), ())
    visited = np.array(list(itertools.product(*map(range, view)))) * steps + starts
    assert elements_read(kernel, [read]) == ((visited >= 0) & (visited < shape)).all(axis=1).sum()
