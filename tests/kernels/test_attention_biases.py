"""An attention loads biases and masks as small, coalesced tiles."""

import re

import numpy as np
import pytest

import passlens
from passlens.ir.types import DType
from passlens.kernels.bias_loads import bias_views, grid_loads
from passlens.kernels.problems import find_problems
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.operand_graphs import attentions, bias_and_padding, gathered_biases
from tests.support.passes import after

TMA = {"attention": "v1:queries=64,keys=64,warps=4,stages=2,tma=2"}


def attention_kernel(build, **options):
    m = Model()
    problems = find_problems(after(m, build(m, **options), precision="fp16"))
    return next(problem.kernel for problem in problems if problem.kernel.family == "attention")


def types_by_size(kernel):
    return {buffer.size: buffer.dtype for buffer in kernel.buffers}


def test_layers_that_share_a_bias_and_a_mask_read_them_apart():
    types = types_by_size(attention_kernel(bias_and_padding))
    assert max(types) == 2 * 128 * 128
    assert (types[2 * 128 * 128], types[2 * 128]) == (DType.F16, DType.F32)


def test_a_large_bias_stays_in_float32():
    assert types_by_size(attention_kernel(bias_and_padding, scale=100.0))[2 * 128 * 128] is DType.F32


def test_a_bias_for_relative_positions_is_indexed_without_division():
    """A Conformer shifts each row of its bias by padding the matrix and reshaping it."""

    def build(m):
        padded = m.Pad(m.input(2, 2, 128, 255), [0, 0, 0, 1, 0, 0, 0, 0])
        shifted = m.Reshape(m.Slice(m.Reshape(padded, [2, 2, 256, 128]), [1], [256], [2]), [2, 2, 128, 255])
        return attentions(m, lambda logits: m.Add(logits, m.Slice(shifted, [0], [128], [3])))

    kernel = attention_kernel(build)
    (load,) = (x for x in kernel.values if hasattr(x, "buffer") and kernel.buffers[x.buffer].size == 4 * 128 * 255)
    strides = dict(load.index.terms)
    assert (strides[kernel.core.query], strides[kernel.core.key], load.guard) == (254, 1, ())


def causal_with_bias(m):
    mask = np.triu(np.full((136, 136), -np.inf, np.float32), 1)
    bias = m.input(1, 2, 136, 136)
    return attentions(m, lambda logits: m.Add(m.Add(logits, bias), mask), batch=1, tokens=136)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "build",
    [lambda m: bias_and_padding(m, tokens=136), lambda m: gathered_biases(m, tokens=136), causal_with_bias],
    ids=["bias and padding", "gathered", "causal"],
)
def test_whole_tiles_and_a_last_short_one(build, target):
    check(Case(build), target, precision="fp16", pins=TMA)


def built(build, target, pins):
    m = Model()
    profile = passlens.compile(m.proto(build(m)), target=target, mode="eager", precision="fp16", pins=pins).profile
    winner = next(problem.winner for problem in profile.runs[0].problems if problem.family == "attention")
    return {kind: profile.artifacts[artifact] for kind, artifact in winner.artifacts.items()}


def test_triton_runs_a_gathers_threads_along_the_first_axis():
    """The transposed tile of `load_biases` relies on this."""
    texts = built(gathered_biases, "cuda:sm_90", TMA)
    assert texts["source"].count("tl.trans(") == 1
    layouts = set(re.findall(r"(?:tt.load|async_copy).*tensor<64x64x!tt.ptr<f32>, (#\w+)>", texts["mlir"]))
    assert layouts
    assert all(re.search(rf"{layout} = .*order = \[0, 1\]", texts["mlir"]) for layout in layouts)


def test_gathered_biases_build_for_amd():
    pins = {"attention": "v1:queries=32,keys=32,warps=1,stages=1"}
    assert "v_mfma" in built(gathered_biases, "hip:gfx942", pins)["assembly"]


def constant_bias(m):
    return attentions(m, lambda logits: m.Add(logits, m.normal(1, 2, 133, 133)), tokens=133)


def bias_from_a_table(m):
    table = m.Gather(m.normal(40, 4), m.random.integers(0, 40, (133, 133)))
    bias = m.Unsqueeze(m.Transpose(table, perm=[2, 0, 1]), [0])
    return attentions(m, lambda logits: m.Add(logits, bias), heads=4, tokens=133)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("build", [constant_bias, bias_from_a_table])
def test_a_bias_with_rows_of_an_odd_length_is_padded_for_tma(build, target):
    kernel = attention_kernel(build)
    (view,) = bias_views(kernel, kernel.core, kernel.core.score).values()
    assert (view.strides[-2], kernel.buffers[view.buffer].dtype) == (136, DType.F16)
    check(Case(build), target, precision="fp16", pins=TMA)


def on_a_grid(m, rows, columns):
    """SAM's position terms: each query has a bias for each row of keys, and one for each column."""
    tokens = rows * columns
    bias = m.Add(m.input(1, 2, tokens, rows, 1), m.input(1, 2, tokens, 1, columns))
    return attentions(m, lambda x: m.Add(x, m.Reshape(bias, [1, 2, tokens, tokens])), batch=1, tokens=tokens)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("rows", "columns", "loads"), [(3, 64, 2), (2, 128, 1), (12, 16, 1), (8, 24, 0), (9, 16, 0)])
def test_biases_by_the_row_and_the_column_of_a_key(rows, columns, loads, target):
    check(Case(lambda m: on_a_grid(m, rows, columns)), target, pins=TMA)
    kernel = attention_kernel(on_a_grid, rows=rows, columns=columns)
    assert len(grid_loads(kernel, kernel.core, kernel.core.score, 64)) == loads


@pytest.mark.parametrize("target", TARGETS)
def test_scores_that_are_reshaped_into_a_grid_stay_in_the_attention(target):
    def biased(m, logits):
        grid = m.Add(m.Reshape(logits, [2, 8, 16, 8, 16]), m.input(2, 8, 16, 8, 1))
        return m.Reshape(m.Add(grid, m.input(2, 8, 16, 1, 16)), [1, 2, 128, 128])

    run = check(Case(lambda m: attentions(m, lambda logits: biased(m, logits), batch=1)), target)
    assert [problem.family for problem in run.problems if problem.family != "pointwise"] == ["attention"]


def test_split_kv_masks_its_loads_of_a_grids_biases():
    """The last part of the keys takes as many steps as the others, and so runs past the last row."""
    proto = Case(lambda m: on_a_grid(m, 5, 64)).prepared[0]
    pins = {"attention": "v1:queries=64,keys=64,warps=4,stages=2,split=2"}
    profile = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins=pins).profile
    source = profile.artifacts[profile.runs[0].problems[-1].winner.artifacts["source"]]
    loads = re.findall(r"tl\.load\(.*", source.partition("for step")[2].partition("def ")[0])
    assert len(loads) == 4 and all("mask=" in load for load in loads)
