"""Random graphs for Hypothesis. The examples are seeded, and PASSLENS_EXAMPLES asks for more of them."""

import math
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SIZES = st.sampled_from([1, 2, 3, 5, 8, 17])


STEPS = []


def step(function):
    """Registers a step, which takes a tensor and its shape and returns another tensor and its shape."""
    STEPS.append(function)
    return function


def axis_of(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return tuple(shape)


@step
def unary(m, draw, x, shape, pool):
    return getattr(m, draw(st.sampled_from(["Relu", "Tanh", "Neg", "Sigmoid", "Atan", "Elu", "Abs"])))(x), shape


@step
def binary(m, draw, x, shape, pool):
    fresh = m.normal(*(size if draw(st.booleans()) else 1 for size in shape[draw(st.integers(0, len(shape))) :]))
    other = draw(st.sampled_from([fresh, *(name for name, its in pool if its == shape and name != x)]))
    return getattr(m, draw(st.sampled_from(["Add", "Mul", "Max", "Min"])))(x, other), shape


@step
def transpose(m, draw, x, shape, pool):
    order = draw(st.permutations(range(len(shape))))
    return m.Transpose(x, perm=order), tuple(shape[axis] for axis in order)


@step
def reshape(m, draw, x, shape, pool):
    shuffled, cut = draw(st.permutations(shape)), draw(st.integers(0, min(len(shape), 3)))
    shape = (*shuffled[:cut], math.prod(shuffled[cut:]))
    return m.Reshape(x, shape), shape


@step
def slice_(m, draw, x, shape, pool):
    axis, stride = axis_of(draw, shape), draw(st.sampled_from([1, 2, -1, -3]))
    start = draw(st.integers(-shape[axis], shape[axis] - 1))
    count = len(range(shape[axis])[start::stride])
    return m.Slice(x, [start], [stride * 10**6], [axis], [stride]), resized(shape, axis, count)


@step
def pad(m, draw, x, shape, pool):
    axis, low, high = axis_of(draw, shape), draw(st.integers(0, 2)), draw(st.integers(0, 2))
    mode = draw(st.sampled_from(["constant", "edge"]))
    return m.Pad(x, [low, high], 0.5, [axis], mode=mode), resized(shape, axis, shape[axis] + low + high)


@step
def concat(m, draw, x, shape, pool):
    axis, other = axis_of(draw, shape), draw(st.sampled_from([name for name, its in pool if its == shape]))
    return m.Concat(x, other, axis=axis), resized(shape, axis, 2 * shape[axis])


@step
def gather(m, draw, x, shape, pool):
    axis, count = axis_of(draw, shape), draw(SIZES)
    indices = m.input(value=m.random.integers(-shape[axis], shape[axis], count))
    return m.Gather(x, indices, axis=axis), resized(shape, axis, count)


@step
def reduce(m, draw, x, shape, pool):
    axis, kind = axis_of(draw, shape), draw(st.sampled_from(["ReduceMean", "ReduceMax", "ReduceL2"]))
    result = getattr(m, kind)(x, [axis])
    return (m.Add(x, result), shape) if draw(st.booleans()) else (result, resized(shape, axis, 1))


@step
def along_an_axis(m, draw, x, shape, pool):
    axis = axis_of(draw, shape)
    return m.Softmax(x, axis=axis) if draw(st.booleans()) else m.CumSum(x, axis), shape


@step
def matmul(m, draw, x, shape, pool):
    if len(shape) > 1 and shape[-2] < 40 and draw(st.booleans()):
        flipped = m.Transpose(x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        return m.MatMul(m.Softmax(m.Mul(m.MatMul(x, flipped), 1 / shape[-1])), x), shape
    return m.linear(x, shape[-1], columns := draw(SIZES)), resized(shape, -1, columns)


@step
def window(m, draw, x, shape, pool):
    if (rank := len(shape) - 2) < 1:
        return x, shape
    taps, stride = draw(st.sampled_from([1, 3])), draw(st.integers(1, 2))
    where = {"kernel_shape": [taps] * rank, "strides": [stride] * rank, "pads": [taps // 2] * 2 * rank}
    space = [-(-size // stride) for size in shape[2:]]
    if kind := draw(st.sampled_from(["", "", "MaxPool", "AveragePool"])):
        return getattr(m, kind)(x, **where), (*shape[:2], *space)
    group, filters = draw(st.sampled_from([(1, 5), (shape[1], shape[1])]))
    weights = m.weights(filters, shape[1] // group, *[taps] * rank)
    return m.Conv(x, weights, m.normal(filters), group=group, **where), (shape[0], filters, *space)


def random_tensors(m, draw, steps):
    shape = tuple(draw(st.lists(SIZES, min_size=1, max_size=4).filter(lambda sizes: math.prod(sizes) < 1500)))
    pool = [(m.input(*shape), shape)]
    for _ in range(steps):
        pool.append(draw(st.sampled_from(STEPS))(m, draw, *draw(st.sampled_from(pool[:-3:-1])), pool))
    return pool


def random_graph(m, draw):
    pool = random_tensors(m, draw, draw(st.integers(3, 9)))
    return list(dict.fromkeys([pool[-1][0], pool[-2][0], draw(st.sampled_from(pool))[0]]))


def seeded(examples):
    return settings(
        max_examples=int(os.environ.get("PASSLENS_EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def chain_of_views(m, draw, length):
    """Builds a chain of views from one matmul's epilogue to the next matmul's operand."""
    x, shape = m.Reshape(m.linear(m.input(6, 9), 9, 35), [2, 3, 5, 7]), (2, 3, 5, 7)
    for _ in range(length):
        x, _ = transpose(m, draw, x, shape, [])
        x = m.Reshape(x, shape := tuple(draw(st.permutations(shape))))
        axis, kind = axis_of(draw, shape), draw(st.sampled_from(["", "", "flip", "roll", "shift"]))
        if kind == "flip":
            x = m.Slice(x, [-1], [-100], [axis], [-1])
        elif kind == "roll":
            x = m.Concat(m.Slice(x, [1], [100], [axis]), m.Slice(x, [0], [1], [axis]), axis=axis)
        elif kind == "shift":
            x = m.Pad(m.Slice(x, [1], [100], [axis]), [1, 0], 0.5, [axis])
    return m.linear(x, shape[-1], 4)
