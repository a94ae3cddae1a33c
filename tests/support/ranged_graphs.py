"""Graphs with symbolic dimensions, and the check that a program for ranges agrees with ONNX Runtime at each size."""

import numpy as np
import onnxruntime
from hypothesis import strategies as st

from tests.support.graphs import Model

END = 2**63 - 1


class RangedModel(Model):
    """A builder whose inputs have named dimensions. `feeds_at` makes inputs for any sizes of them."""

    def __init__(self, opset=17):
        super().__init__(opset)
        self._declared = {}

    def tensor(self, *dims, below=None):
        """Adds an input of normal floats, or of integers from 0 to `below`."""
        name = self.input(value=np.zeros((), np.int64 if below else np.float32), declared=dims)
        self._declared[name] = dims, below
        return name

    @property
    def dimensions(self):
        return {dim for dims, _ in self._declared.values() for dim in dims if isinstance(dim, str)}

    def size(self, x, axis):
        """Returns the size of an axis as a vector of one element."""
        return self.Gather(self.Shape(x), [axis])

    def shape(self, *sizes):
        return self.Concat(*(size if isinstance(size, str) else [size] for size in sizes), axis=0)

    def positions(self, x, axis):
        return self.Range(0, self.Gather(self.Shape(x), axis), 1)

    def feeds_at(self, **sizes):
        feeds = {}
        for name, (dims, below) in self._declared.items():
            shape = [sizes.get(dim, dim) for dim in dims]
            feeds[name] = self.random.integers(0, below, shape) if below else self.normal(*shape)
        return feeds


def session_of(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def assert_agrees(run, session, feeds, tolerance=2e-4):
    outputs = run(feeds)
    for output, expected in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        actual, sizes = outputs[output.name], {name: x.shape for name, x in feeds.items()}
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (output.name, sizes)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"{output.name} at {sizes}")


def check_sizes(program, m, proto, points, tolerance=2e-4):
    """Runs each size on memory full of NaN, and again on what the largest size's infinities and wild indices left."""
    session, largest = session_of(proto), {name: max(point[name] for point in points) for name in points[0]}
    wild = {
        name: np.full_like(x, np.inf if x.dtype.kind == "f" else 2**40) for name, x in m.feeds_at(**largest).items()
    }
    for point in points:
        program.poison()
        assert_agrees(program.run, session, m.feeds_at(**point), tolerance)
        program.run(wild)
        assert_agrees(program.run, session, m.feeds_at(**point), tolerance)


GRAPHS = {}


def graph(function):
    """Registers a graph whose dimension `n` may be any size from 1 up, as may `b` if it has that too."""
    GRAPHS[function.__name__] = function
    return function


def built(name):
    """Returns the builder and the model of a registered graph."""
    m = RangedModel()
    outputs = GRAPHS[name](m)
    return m, m.proto(*([outputs] if isinstance(outputs, str) else outputs))


@graph
def reductions(m):
    x = m.tensor("b", "n", 4)
    along = [getattr(m, f"Reduce{name}")(x, axes=[1]) for name in ("Mean", "Max", "Min", "Prod", "LogSumExp", "L2")]
    return *along, m.ReduceMean(x), m.ArgMax(x, axis=1), m.ArgMin(x, axis=1, select_last_index=1)


@graph
def softmax_and_norms(m):
    x = m.tensor("b", 4, "n")
    normed = m.InstanceNormalization(x, m.normal(4), m.normal(4), epsilon=0.1)
    return m.Softmax(x), m.LogSoftmax(x), m.Softmax(x, axis=0), normed, m.LpNormalization(x), m.Hardmax(x)


@graph
def matmuls(m):
    x, y = m.tensor("b", "n", 4), m.tensor("b", "n", 3)
    rows = m.Reshape(x, [-1, 4])
    return (
        m.MatMul(m.Transpose(x, perm=[0, 2, 1]), y),
        m.Gemm(rows, m.weights(4, 5), m.normal(5)),
        m.Gemm(rows, m.Reshape(y, [-1, 3]), transA=1),
        m.Einsum(x, x, equation="bik,bjk->bij"),
    )


def attend(m, x, mask=None, width=8):
    def heads(order):
        return m.Transpose(m.Reshape(m.linear(x, width, width), [0, 0, 2, -1]), perm=order)

    scores = m.Mul(m.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 0.5)
    mixed = m.MatMul(m.Softmax(m.Add(scores, mask) if mask else scores), heads([0, 2, 1, 3]))
    return m.linear(m.Reshape(m.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width]), width, width)


@graph
def encoder(m):
    ids = m.tensor("b", "n", below=10)
    x = m.Add(m.Gather(m.normal(10, 8), ids), m.Slice(m.normal(600, 8), [0], m.size(ids, 1)))
    x = m.LayerNormalization(m.Add(x, attend(m, x)), m.normal(8), m.normal(8))
    return x, m.Gather(x, 0, axis=1), m.ReduceMean(x, axes=[1])


@graph
def causal_decoder(m):
    x = m.tensor("b", "n", 8)
    square = m.shape(m.size(x, 1), m.size(x, 1))
    mask = m.Trilu(m.Expand(np.float32(-np.inf), square), 1)
    return m.Gather(attend(m, x, mask), -1, axis=1)


@graph
def weights_masked_after_the_softmax(m):
    """Masks every key of the first query, whose weights are NaN until the same mask clears them."""
    scores, values = m.tensor("n", "n"), m.tensor("n", 3)
    keys = m.positions(scores, 1)
    hidden = m.Less(m.Add(m.Unsqueeze(keys, [1]), keys), m.size(scores, 1))
    weights = m.Softmax(m.Where(hidden, np.float32(-np.inf), scores))
    return m.MatMul(m.Where(hidden, np.float32(0), weights), values)


@graph
def convolutions(m):
    x = m.tensor("b", 3, "n")
    return (
        m.Conv(m.Conv(x, m.weights(4, 3, 3), m.normal(4), pads=[1, 1]), m.weights(2, 4, 3), pads=[1, 1], strides=[2]),
        m.Conv(x, m.weights(3, 1, 3), pads=[2, 2], dilations=[2], group=3),
        m.Conv(x, m.weights(2, 3, 4), auto_pad="SAME_UPPER", strides=[3]),
        m.ConvTranspose(x, m.normal(3, 2, 4), strides=[2], pads=[1, 1]),
    )


@graph
def pools(m):
    x = m.tensor(1, 2, "b", "n")
    window = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
    return (
        m.MaxPool(x, **window),
        m.MaxPool(x, **window, ceil_mode=1),
        m.AveragePool(x, **window),
        m.AveragePool(x, **window, count_include_pad=1),
        m.GlobalAveragePool(x),
    )


@graph
def resizes(m):
    x = m.tensor("b", 1, 2, "n")
    scales = np.float32([1, 1, 2, 2])
    return m.Resize(x, "", scales), m.Resize(x, "", scales, mode="linear"), m.Resize(x, "", scales, mode="cubic")


@graph
def positions(m):
    x = m.tensor("b", "n")
    size = m.Cast(m.size(x, 1), to=1)
    backwards = m.Range(m.Gather(m.Shape(x), 1), 0, -2)
    running = m.CumSum(x, 1), m.CumSum(x, 1, reverse=1, exclusive=1)
    return m.Add(x, m.Cast(m.positions(x, 1), to=1)), m.Div(x, m.Sqrt(size)), backwards, m.Shape(x), m.Size(x), *running


@graph
def reshapes(m):
    x = m.tensor("b", "n", 6)
    swapped = m.Reshape(x, m.shape(m.size(x, 1), 6, m.size(x, 0)))
    merged = m.Reshape(m.Transpose(x, perm=[2, 0, 1]), [3, -1])
    return m.ReduceMax(swapped, axes=[0]), m.Softmax(merged), m.Slice(merged, [1], [END], [1]), m.Tile(x, [2, 2, 1])


@graph
def joins(m):
    x, y = m.tensor("b", 2), m.tensor("n", 2)
    joined = m.Concat(m.normal(1, 2), x, y, m.normal(2, 2), y, axis=0)
    fill = m.shape(m.Mod(m.size(y, 0), [3]), 0, m.Mod(m.Neg(m.size(y, 0)), [4]), 1)
    return m.CumSum(joined, 0), m.Pad(y, fill, np.float32(7)), m.Pad(y, [1, 0, 2, 0], mode="edge")


@graph
def slices(m):
    x = m.tensor(2, "n")
    return (
        m.Slice(x, [-3], [END], [1]),
        m.Slice(x, [0], [5], [1]),
        m.Slice(x, [-1], [-END], [1], [-2]),
        m.Slice(x, m.Div(m.size(x, 1), [2]), [END], [1]),
        m.Gather(x, m.Sub(m.size(x, 1), [1]), axis=1),
        m.Gather(x, [0, -1], axis=1),
    )


@graph
def shifted(m):
    """Has an empty result at the size 1."""
    x = m.tensor("n", 2)
    steps = m.Sub(m.Slice(x, [1], [END]), m.Slice(x, [0], [-1]))
    return steps, m.ReduceSum(steps, [0])


@graph
def sorts_and_scatters(m):
    x, rows = m.tensor("b", "n"), m.tensor("n", below=3)
    count = m.Min(m.size(x, 1), [4])
    sums = m.ScatterND(m.normal(3), m.Unsqueeze(rows, [1]), m.ReduceSum(x, [0], keepdims=0), reduction="add")
    return *m.TopK(x, count, outputs=2), *m.TopK(x, m.size(x, 1), largest=0, outputs=2), sums


@graph
def rows_that_may_be_missing(m):
    """Is padded for the size 0 too."""
    x, rows, table = m.tensor("n", 4), m.tensor("n", below=3), m.tensor(3, 4)
    y = m.Reshape(m.Mul(m.linear(x, 4, 4), m.Gather(table, rows)), m.shape(m.size(x, 0), 4))
    sums = m.ScatterND(table, m.Unsqueeze(rows, [1]), y, reduction="add")
    gram = m.MatMul(m.Transpose(x), y)
    return y, sums, gram, m.ReduceSum(y, [0]), m.Softmax(m.Concat(y, table, axis=0), axis=0)


# Each step takes a tensor of rank 3 and gives another, for any sizes of at least 1.
STEPS = []
AXES = st.integers(0, 2)


def step(function):
    STEPS.append(function)
    return function


@step
def pointwise(m, draw, x):
    return getattr(m, draw(st.sampled_from(["Tanh", "Sigmoid", "Neg", "Softplus"])))(x)


@step
def transpose(m, draw, x):
    return m.Transpose(x, perm=draw(st.permutations(range(3))))


@step
def reshape(m, draw, x):
    a, b, c = (m.size(x, axis) for axis in draw(st.permutations(range(3))))
    return m.Reshape(x, m.shape(*draw(st.sampled_from([(a, b, c), (a, -1, 1), (1, -1, c), (m.Mul(a, b), 1, c)]))))


@step
def reduce(m, draw, x):
    name = draw(st.sampled_from(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"]))
    reduced = getattr(m, name)(x, axes=sorted(draw(st.sets(AXES, min_size=1, max_size=2))))
    return m.Sub(x, reduced) if draw(st.booleans()) else reduced


@step
def softmax(m, draw, x):
    return m.Softmax(x, axis=draw(AXES))


@step
def self_attention(m, draw, x):
    return m.MatMul(m.Softmax(m.MatMul(m.Tanh(x), m.Transpose(m.Tanh(x), perm=[0, 2, 1]))), x)


@step
def gram(m, draw, x):
    return m.Tanh(m.MatMul(m.Transpose(x, perm=[0, 2, 1]), m.Slice(x, [0], [2], [2])))


@step
def slice_(m, draw, x):
    start, end, stride = draw(st.sampled_from([(0, 3, 1), (-2, END, 1), (0, END, 2), (-1, -END, -1), (-1, END, 1)]))
    return m.Slice(x, [start], [end], [draw(AXES)], [stride])


@step
def concat(m, draw, x):
    axis = draw(AXES)
    return m.Concat(*draw(st.permutations([x, m.Neg(x), m.ReduceMax(x, axes=[axis])]))[:2], axis=axis)


@step
def pad(m, draw, x):
    pads, mode = [draw(st.integers(0, 2)) for _ in range(6)], draw(st.sampled_from(["constant", "edge"]))
    return m.Pad(x, pads, np.float32(0.5), mode=mode)


@step
def window(m, draw, x):
    geometry = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [draw(st.integers(1, 3)) for _ in range(2)]}
    image, kind = m.Unsqueeze(x, [1]), draw(st.sampled_from(["Conv", "MaxPool", "AveragePool"]))
    filters = [m.weights(1, 1, 3, 3)] if kind == "Conv" else []
    return m.Squeeze(getattr(m, kind)(image, *filters, **geometry), [1])


@step
def add_positions(m, draw, x):
    axis = draw(AXES)
    shares = m.Div(m.Cast(m.positions(x, axis), to=1), m.Cast(m.size(x, axis), to=1))
    return m.Add(x, m.Reshape(shares, [-1 if at == axis else 1 for at in range(3)]))


@step
def running_sum(m, draw, x):
    return m.Tanh(m.CumSum(x, draw(AXES), reverse=draw(st.integers(0, 1))))


@st.composite
def random_ranged_graphs(draw):
    """Returns a model and its outputs. Its dimensions are `n`, and perhaps `b`."""
    m = RangedModel()
    tensors = [m.tensor(*draw(st.permutations(["n", draw(st.sampled_from(["b", 1, 2])), 3])))]
    for chosen in draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5)):
        tensors.append(chosen(m, draw, tensors[-1]))
    return m, list(dict.fromkeys([tensors[-1], draw(st.sampled_from(tensors[1:]))]))
