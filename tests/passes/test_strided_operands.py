"""A matmul's strided operand is read in another order, or copied once, if that is cheaper than single loads."""

import pytest

from passlens.passes.matmul import align_products
from passlens.passes.memory import copy_strided_operands
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.operand_graphs import flattened
from tests.support.passes import after, kernels

CHANNELS_LAST, TRANSPOSED = [0, 1, 3, 2], [0, 2, 1]


def kernels_of(shape, order, columns):
    m = Model()
    return kernels(after(m, flattened(m, shape, order, columns), precision="tf32"))


@pytest.mark.parametrize(
    ("shape", "order", "columns", "expected"),
    [
        ((8, 512, 250), TRANSPOSED, 256, ["copy_kernel", "gemm_kernel"]),
        ((8, 512, 256), TRANSPOSED, 256, ["gemm_kernel"]),
        ((8, 512, 250), TRANSPOSED, 16, ["gemm_kernel"]),
        ((2, 64, 25), TRANSPOSED, 256, ["gemm_kernel"]),
        ((8, 250, 10, 64), CHANNELS_LAST, 256, ["gemm_kernel"]),
    ],
    ids=["unaligned", "in vectors along M", "read once", "small", "K in another order"],
)
def test_an_operand_is_copied_only_where_that_pays(shape, order, columns, expected):
    assert kernels_of(shape, order, columns) == expected


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_weights_take_the_order_of_k(target):
    run = check(Case(lambda m: flattened(m, (2, 9, 5, 16), CHANNELS_LAST), kernels=1), target)
    assert sum(span.rewrites.get("reorder_k", 0) for span in run.spans) == 1


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("config", ["block=1024,warps=4,rows=32", "block=8192,warps=8,rows=256"])
def test_a_copy_transposes_in_tiles_that_overhang(config, target, monkeypatch):
    monkeypatch.setattr(copy_strided_operands, "_LAUNCH_COST", 0)
    pins = {"pointwise": f"v1:{config}"}
    check(Case(lambda m: flattened(m, (2, 40, 45), TRANSPOSED), kernels=2), target, pins=pins)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_short_runs_of_k_are_copied_by_a_transpose(target, monkeypatch):
    monkeypatch.setattr(copy_strided_operands, "_LAUNCH_COST", 0)
    pins = {"pointwise": "v1:block=1024,warps=4,rows=32"}  # this is refused for any other copy
    check(Case(lambda m: flattened(m, (2, 40, 13, 3), [0, 2, 1, 3]), kernels=2), target, pins=pins)


def token_mixing(m, tokens=20, width=136):
    """Builds an MLP-Mixer's block, which multiplies along the tokens of a sequence that came from an image."""
    image = m.Conv(m.input(2, 4, 1, tokens), m.weights(width, 4, 1, 1))
    x = m.Transpose(m.Reshape(image, [2, width, tokens]), perm=[0, 2, 1])
    hidden = m.Relu(m.MatMul(m.Transpose(m.Softmax(x), perm=[0, 2, 1]), m.weights(tokens, 16)))
    x = m.Add(x, m.Transpose(m.MatMul(hidden, m.weights(16, tokens)), perm=[0, 2, 1]))
    return m.MatMul(m.Softmax(x), m.weights(width, 8))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_mixing_an_odd_number_of_tokens_copies_nothing(target, monkeypatch):
    monkeypatch.setattr(copy_strided_operands, "_LAUNCH_COST", 0)
    monkeypatch.setattr(align_products, "_LEAST_WORK", 1)
    check(Case(token_mixing, kernels=7), target, precision="fp16")


def shuffled(m):
    x = m.Relu(m.Conv(m.input(2, 4, 5, 6), m.weights(32, 4, 1, 1)))
    x = m.Reshape(m.Transpose(m.Reshape(x, [2, 2, 16, 5, 6]), perm=[0, 2, 1, 3, 4]), [2, 32, 5, 6])
    return m.Conv(x, m.weights(24, 32, 1, 1))


def with_given_filters(m):
    x = m.Relu(m.Conv(m.input(2, 4, 5, 6), m.weights(16, 4, 1, 1)))
    return m.Conv(x, m.input(value=m.weights(12, 8, 3, 3)), group=2, pads=[1] * 4)


def channels_last(m):
    return m.Conv(m.Relu(m.Conv(m.input(2, 4, 5, 6), m.weights(16, 4, 1, 1))), m.weights(8, 16, 3, 3))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("build", "copies"), [(shuffled, 1), (with_given_filters, 1), (channels_last, 0)])
def test_a_convolution_gets_channels_last_operands(build, copies, target, monkeypatch):
    monkeypatch.setattr(copy_strided_operands, "_LAUNCH_COST", 0)
    run = check(Case(build), target)
    assert sum(span.rewrites.get("copy_operand", 0) for span in run.spans) == copies
