"""The passes that only max mode tries, and `--add-pass` runs."""

import numpy as np
import pytest

import passlens
from passlens.errors import OptionError
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.matmul_graphs import WIDTH, layer_norm, rms_norm, spelled_layer_norm


def gated(m, x):
    return m.MatMul(m.Mul(m.Sigmoid(m.linear(x, WIDTH, 32)), m.linear(x, WIDTH, 32)), m.weights(32, WIDTH))


def folded(build, target, **options):
    run = check(Case(build), target, precision="fp16", add_passes=["fold_norms"], **options)
    return [problem.family for problem in run.problems for _ in range(problem.uses)]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize("norm", [layer_norm, spelled_layer_norm, rms_norm])
def test_a_norm_between_matmuls_needs_no_kernel(norm, rows, target):
    def build(m):
        x = m.Add(m.linear(m.input(2, rows, 80), 80, WIDTH), m.input(2, rows, WIDTH))
        return m.Add(x, gated(m, norm(m, x)))

    assert folded(build, target) == ["matmul"] * 3


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("norm", "rows", "kernels"), [(rms_norm, 3, 2), (rms_norm, 32, 2), (rms_norm, 33, 3), (layer_norm, 3, 3)]
)
def test_every_mode_folds_the_rms_norms_of_a_decode_step(norm, rows, kernels, target):
    case = Case(lambda m: m.linear(norm(m, m.linear(m.input(rows, 80), 80, WIDTH)), WIDTH, 24), kernels=kernels)
    check(case, target, precision="fp16")


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_residual_reads_the_folded_norm_too(target):
    def build(m):
        x = m.input(19, WIDTH)
        for _ in range(3):
            x = layer_norm(m, m.Add(m.linear(m.Relu(m.linear(x, WIDTH, 32)), 32, WIDTH), x))
        return x

    assert folded(build, target) == [*["matmul"] * 6, "reduce"]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_tail_of_a_split_k_matmul_sums_the_rows(target):
    case = Case(lambda m: m.linear(layer_norm(m, m.linear(m.input(3, 7, 128), 128, WIDTH)), WIDTH, 24))
    pins = {"matmul": "v1:m=16,n=16,k=16,warps=2,stages=2,split=2"}
    run = check(case, target, precision="fp16", add_passes=["fold_norms"], pins=pins)
    assert [launch.name.endswith("tail") for launch in run.launches] == [False, False, True, False, True]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_rows_of_a_folded_norm_may_be_moved(target):
    def build(m):
        y = layer_norm(m, m.linear(m.input(5, 6, 16), 16, WIDTH))
        rolled = m.Concat(m.Slice(y, [2], [6], [1]), m.Slice(y, [0], [2], [1]), axis=1)
        return m.linear(m.Transpose(rolled, perm=[1, 0, 2]), WIDTH, 24)

    assert folded(build, target) == ["matmul"] * 2


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_large_weights_of_a_norm_do_not_take_its_input_out_of_fp16(target):
    def build(m):
        x = m.MatMul(m.input(19, 16), m.weights(16, WIDTH) * 5000)
        return m.linear(m.LayerNormalization(x, m.normal(WIDTH, scale=30), m.normal(WIDTH)), WIDTH, 24)

    assert folded(build, target) == ["matmul"] * 2


@pytest.mark.parametrize(("offset", "deterministic"), [(1000.0, False), (0.0, True)])
def test_a_norm_keeps_its_kernel_beside_a_large_offset_and_where_sums_must_be_repeatable(offset, deterministic):
    def build(m):
        return m.linear(layer_norm(m, m.Add(m.linear(m.input(19, 16), 16, WIDTH), offset)), WIDTH, 24)

    assert folded(build, "interpreter", deterministic=deterministic) == ["matmul", "reduce", "matmul"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("space", "scale", "taps"), [((5, 6), 2, "2x2 g4"), ((7,), 2, "2 g2"), ((5, 6), 3, "3x3")])
def test_a_convolution_after_upsampling_reads_the_small_image(space, scale, taps, target):
    def build(m):
        x = m.Resize(m.Relu(m.input(2, 40, *space)), "", [1.0, 1.0, *[float(scale)] * len(space)])
        return m.Relu(m.Conv(x, m.weights(24, 40, *[3] * len(space)), m.normal(24), pads=[1, 1] * len(space)))

    run = check(Case(build), target, add_passes=["fold_upsampling"])
    (name,) = (problem.name for problem in run.problems if problem.family == "matmul")
    assert name.endswith(taps)


@pytest.mark.parametrize("target", TARGETS)
def test_the_parts_of_a_concatenated_image_are_not_copied(target):
    def build(m):
        x = m.input(1, 8, 6, 5)
        parts = (m.Relu(m.Conv(x, m.weights(filters, 8, 1, 1))) for filters in (8, 12))
        return m.Relu(m.Conv(m.Concat(*parts, axis=1), m.weights(16, 20, 3, 3), m.normal(16), pads=[1] * 4))

    run = check(Case(build), target, add_passes=["split_joined_images"])
    assert not [problem for problem in run.problems if "concat" in problem.ops]


def test_only_those_passes_can_be_added():
    proto = Case(lambda m: m.Relu(m.input(value=np.ones(3, np.float32)))).prepared[0]
    with pytest.raises(OptionError, match="'fuse_attention' is no pass that can be added"):
        passlens.compile(proto, "cpu", add_passes=["fuse_attention"])
