"""No result depends on an optional pass. Each is tried with and without, on a graph whose GPU kernels it changes."""

import numpy as np
import pytest
from msgspec.structs import replace

from passlens.passes import pipeline
from passlens.passes.conv import align_channels, fuse_prologues
from passlens.passes.matmul import align_products
from passlens.passes.memory import copy_strided_operands
from passlens.platforms.gpu import TritonBackEnd
from tests.support.attention_graphs import MASKS, channels_first
from tests.support.concat_graphs import branches
from tests.support.conv_graphs import inception, split_block, transition
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.image_graphs import neck, preactivated
from tests.support.loop_graphs import gated_cell, sliced_steps
from tests.support.matmul_graphs import WIDTH, chunked, gated, layer_norm, rms_norm
from tests.support.operand_graphs import experts, flattened
from tests.support.quantised_graphs import rounded, two_layers, weights
from tests.support.relative_graphs import one_table
from tests.support.rotary_graphs import rotary_after_norm


def repeated_work(m):
    x, w = m.input(5, 24), m.constant(m.weights(24, 16))
    return m.Tanh(m.MatMul(x, w)), m.Relu(m.MatMul(x, w))


def neutral_operands(m):
    return m.Div(m.Add(m.Mul(m.input(5, 7), 1.0), 0.0), 4.0)


def rolled(m):
    x = m.input(3, 7, 5)
    return m.Relu(m.Concat(m.Slice(x, [2], [7], [1]), m.Slice(x, [0], [2], [1]), axis=1))


def last_row(m):
    return m.Gather(m.Relu(m.linear(m.input(2, 9, 24), 24, 16)), -1, axis=1)


def conv_and_batch_norm(m):
    y = m.Conv(m.input(1, 8, 5, 6), m.weights(16, 8, 3, 3))
    return m.BatchNormalization(y, m.normal(16), m.normal(16), m.normal(16), np.abs(m.normal(16)) + 0.5)


def two_convolutions(m):
    return m.Conv(m.Relu(m.Conv(m.input(1, 4, 6, 5), m.weights(16, 4, 3, 3))), m.weights(8, 16, 3, 3))


def self_attention(m):
    x = m.input(1, 12, 32)
    q, k, v = (m.linear(x, 32, 16) for _ in "qkv")
    return m.MatMul(m.Softmax(m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), 0.25)), v)


def returned_keys(m):
    k = m.Tanh(m.input(1, 16, 64))
    return m.MatMul(m.Softmax(m.MatMul(m.input(1, 64, 16), k)), m.input(1, 64, 16)), k


def between_matmuls(norm, rows):
    return lambda m: m.linear(norm(m, m.linear(m.input(rows, 80), 80, WIDTH)), WIDTH, 24)


def upsampled(m):
    x = m.Resize(m.Relu(m.input(1, 40, 3, 4)), "", [1.0, 1.0, 2.0, 2.0])
    return m.Conv(x, m.weights(24, 40, 3, 3), pads=[1] * 4)


def joined_images(m):
    return m.Conv(m.Concat(m.Relu(m.input(1, 8, 4, 5)), m.Tanh(m.input(1, 12, 4, 5)), axis=1), m.weights(16, 20, 3, 3))


def quantised_activation(m):
    return m.Neg(rounded(m, m.Tanh(rounded(m, m.input(6, 20))), size=1.0))


def quantised_siblings(m):
    x = rounded(m, m.input(6, 32))
    a, b = (m.MatMul(x, weights(m, 32, 64)) for _ in range(2))
    return m.MatMul(a, m.Transpose(b))


def quantised_fan_out(m):
    x = rounded(m, m.Relu(m.linear(m.input(6, 20), 20, 16)))
    return m.Softmax(x), m.ReduceMax(x, [0])


def quantised(build):
    return Case(build, opset=21)


# No target here runs its float8 types. test_quantised.py evaluates its result with NumPy.
ONLY_FOR_GFX942 = {"halve_float8"}
ONLY_WITH_RANGES = {"skip_padding"}  # tests/ranges tries it with and without
# For each pass, a graph and its precision.
GRAPHS = {
    "align_channels": (Case(split_block), "fp16"),
    "align_products": (Case(lambda m: m.MatMul(m.input(9, 21), m.weights(21, 16))), "native"),
    "canonicalise_attention": (Case(channels_first), "native"),
    "choose_layouts": (Case(two_convolutions), "native"),
    "concat_in_place": (Case(branches), "fp16"),
    "copy_returned_factors": (Case(returned_keys), "fp16"),
    "copy_strided_operands": (Case(lambda m: flattened(m, (2, 16, 9), [0, 2, 1])), "native"),
    "defer_upsampling": (Case(neck), "native"),
    "drop_unused_rows": (Case(last_row), "native"),
    "eliminate_common_subexpressions": (Case(repeated_work), "native"),
    "find_bands": (Case(MASKS["window"][0]), "native"),
    "fold_batch_norm": (Case(conv_and_batch_norm), "native"),
    "fold_norms": (Case(between_matmuls(layer_norm, 19)), "fp16"),
    "fold_norms_of_few_rows": (Case(between_matmuls(rms_norm, 3)), "fp16"),
    "fold_rotary": (Case(rotary_after_norm), "native"),
    "fold_upsampling": (Case(upsampled), "native"),
    "fuse_attention": (Case(self_attention), "native"),
    "fuse_relative_positions": (Case(one_table), "fp16"),
    "fuse_gathers": (Case(lambda m: experts(m, 2, columns=4)), "native"),
    "merge_convolutions": (Case(inception), "native"),
    "reorder_pools": (Case(transition), "native"),
    "fuse_horizontal": (Case(self_attention), "native"),
    "fuse_prologues": (Case(preactivated), "fp16"),
    "group_tokens": (Case(lambda m: experts(m, 3, count=2, depth=16, columns=4)), "native"),
    "move_quantisers": (quantised(lambda m: two_layers(m, np.uint8, rows=5)), "native"),
    "multiply_levels": (quantised(lambda m: two_layers(m, rows=5)), "native"),
    "narrow_storage": (Case(two_convolutions), "fp16"),
    "pair_products": (Case(lambda m: gated(m, 9, 16)), "native"),
    "place_quantisers": (quantised(quantised_fan_out), "native"),
    "roll_loops": (Case(gated_cell), "native"),
    "share_kernels": (Case(sliced_steps), "native"),
    "shorten_quantisers": (quantised(quantised_fan_out), "native"),
    "simplify_algebra": (Case(neutral_operands), "native"),
    "simplify_reshapes": (Case(rolled), "native"),
    "split_chunks": (Case(chunked), "native"),
    "split_joined_images": (Case(joined_images), "native"),
    "split_reduce": (Case(lambda m: m.ReduceMean(m.Abs(m.input(2, 9000)), axes=[1])), "native"),
    "stack_products": (quantised(quantised_siblings), "native"),
    "tabulate_levels": (quantised(quantised_activation), "native"),
}


@pytest.fixture
def small_graphs_are_worth_it(monkeypatch):
    """Lowers the thresholds below which some passes leave a graph alone."""
    traits = TritonBackEnd.traits.fget
    monkeypatch.setattr(TritonBackEnd, "traits", property(lambda self: replace(traits(self), work_worth_a_kernel=1)))
    monkeypatch.setattr(align_channels, "_LEAST_WORK", 1)
    monkeypatch.setattr(align_products, "_LEAST_WORK", 1)
    monkeypatch.setattr(copy_strided_operands, "_LAUNCH_COST", 0)
    monkeypatch.setattr(fuse_prologues, "_LEAST_PIXELS", 1)


@pytest.mark.usefixtures("small_graphs_are_worth_it")
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", [*sorted(pipeline.OPTIONAL - ONLY_FOR_GFX942 - ONLY_WITH_RANGES), *pipeline.EXTRA])
def test_a_pass_changes_the_kernels_and_not_the_result(name, target):
    case, precision = GRAPHS[name]
    toggled = {"add_passes" if name in pipeline.EXTRA else "skip_passes": [name]}
    runs = [check(case, target, precision=precision, **options) for options in ({}, toggled)]
    first, second = ({problem.id: problem.uses for problem in run.problems} for run in runs)
    assert first != second
