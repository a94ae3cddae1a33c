"""AMD's schedules and heuristics: their results on the interpreter, and their assembly."""

import re

import numpy as np
import pytest

import passlens
from passlens import platforms
from passlens.architecture import AMD_GPUS
from passlens.kernels.spaces.amd import compute_unit
from passlens.profile.record import Outcome, SkipKind
from passlens.tuning.quick_tune_lists import shipped_list
from tests.support.amd_interpreter import interpret_as
from tests.support.built import attention, built, eager_pick, gemm, heaviest
from tests.support.cases import CASES
from tests.support.graphs import Model
from tests.support.harness import Case, check


@pytest.mark.parametrize(
    ("arch", "precision"), [("gfx942", "fp16"), ("gfx1201", "native"), ("gfx1100", "fp16"), ("gfx90a", "tf32")]
)
@pytest.mark.parametrize("name", ["gemm", "strided_dilated_grouped_conv", "attention_with_rows_masked_whole"])
def test_the_eager_picks_are_right(name, arch, precision, monkeypatch):
    interpret_as(monkeypatch, arch)
    check(CASES[name], "interpreter", precision=precision)


@pytest.mark.parametrize("dies", [2, 3, 8])
@pytest.mark.parametrize(
    ("name", "family", "config"),
    [
        ("gemm", "matmul", "v1:m=16,n=16,k=32,warps=1,stages=2,split=2"),
        ("attention", "attention", "v1:queries=16,keys=32,warps=1,stages=2"),
    ],
)
def test_grouping_blocks_by_die_computes_every_tile_once(name, family, config, dies):
    run = check(CASES[name], "interpreter", pins={family: f"{config},dies={dies}"})
    assert all(problem.winner.grid > dies for problem in run.problems if problem.family == family)


@pytest.mark.parametrize("grid", [9, 16, 21])
def test_each_die_gets_a_run_of_neighbouring_tiles(grid):
    problem = heaviest(gemm(16 * grid, 32, 16), "gfx942")
    space = platforms.back_end_of(AMD_GPUS["gfx942"])
    config = space.space(problem.kernel).config_type.parse("v1:m=16,n=16,k=32,warps=1,stages=1,dies=8")
    (formula,) = re.findall(r"block = (block.*)", space.generate(problem.kernel, config).text)
    tiles = eval(formula, {"block": np.arange(grid), "tl": np})
    assert [tile for die in range(8) for tile in tiles[die::8]] == list(range(grid))


def product_on_rdna(a, b, monkeypatch, precision="native"):
    interpret_as(monkeypatch, "gfx1201")
    m = Model()
    proto = m.proto(m.MatMul(m.input(*a.shape, name="a"), m.input(*b.shape, name="b")))
    with passlens.compile(proto, "interpreter", "eager", precision) as program:
        (result,) = program.run({"a": a, "b": b}).values()
    return result


@pytest.mark.parametrize(("precision", "limit"), [("native", 2**-22), ("tf32", 2**-13)])
def test_bf16_parts_keep_the_precision(precision, limit, monkeypatch):
    """The operands are positive, so that any bias of the parts would add up."""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 32, 32)).astype(np.float32)
    exact = a.astype(np.float64) @ b
    assert np.abs(product_on_rdna(a, b, monkeypatch, precision) / exact - 1).max() < limit


def test_bf16_parts_keep_infinities_nans_and_the_largest_number(monkeypatch):
    a, b = np.zeros((32, 32), np.float32), np.full((32, 32), 0.7, np.float32)
    a[:4, 0] = np.inf, -np.inf, np.nan, np.finfo(np.float32).max
    a[4, 0] = np.array(0x7FFFFFFF, np.uint32).view(np.float32)  # a NaN that rounding would carry into the sign
    np.testing.assert_allclose(product_on_rdna(a, b, monkeypatch), a[:, :1] * b[:1], 1e-6)


@pytest.mark.parametrize("sizes", [(8, 12, 1024, 64), (1, 12, 512, 64)])
@pytest.mark.parametrize(("arch", "longest"), [("gfx942", 339), ("gfx1201", 348)])
def test_attentions_loop_is_short_and_repeats_no_matrix_instruction(arch, longest, sizes):
    """The limit is for 16 queries by 64 keys in each warp, which take 32 matrix instructions."""
    problem = heaviest(attention(*sizes), arch)
    queries, keys, warps = map(int, re.findall(r"=(\d+)", eager_pick(problem, arch))[:3])
    loop, work = built(problem, arch)[1].analysis.main_loop, queries // warps * keys / (16 * 64)
    assert (loop.is_loop, loop.matrix, loop.spills) == (True, 32 * work, 0)
    assert loop.instructions <= longest * work
    assert min(loop.shared_loads) >= 8


def long_decode_step():
    m = Model()
    keys, values = (m.Concat(m.input(32, 4095, 128), m.Relu(m.input(32, 1, 128)), axis=1) for _ in "kv")
    scores = m.MatMul(m.input(32, 4, 128), m.Transpose(keys, perm=[0, 2, 1]))
    return m.proto(m.MatMul(m.Softmax(scores), values), keys, values)


@pytest.mark.parametrize(
    ("arch", "precision", "model", "in_slices"),
    [
        ("gfx1201", "fp16", lambda: attention(8, 8, 1024, 128), False),
        ("gfx1100", "fp16", lambda: attention(1, 8, 1024, 256), True),
        ("gfx1100", "native", lambda: attention(1, 12, 256, 64), True),
        ("gfx1201", "fp16", long_decode_step, True),
    ],
    ids=["heads of 128", "heads of 256", "float32", "decode step"],
)
def test_attention_does_not_spill_on_rdna(arch, precision, model, in_slices):
    problem = heaviest(model(), arch, precision)
    binary, _ = built(problem, arch)
    assert (binary.spill_bytes, "head=" in eager_pick(problem, arch)) == (0, in_slices)


def test_the_main_loop_of_sliced_heads_is_the_one_over_the_keys():
    """A step of its inner loop has 6 matrix instructions for a warp, and the values take 24 more."""
    problem = heaviest(attention(1, 12, 256, 64), "gfx1100", "native")
    _, log = built(problem, "gfx1100", "v1:queries=64,keys=32,warps=8,stages=1,head=16")
    assert log.analysis.main_loop.matrix == 30


def test_a_short_loop_is_not_unrolled_if_that_would_spill():
    m = Model()
    x = m.Conv(m.Relu(m.input(16, 224, 56, 56)), m.weights(128, 224, 1, 1), m.weights(128))
    problem = heaviest(m.proto(m.Conv(m.Relu(x), m.weights(16, 128, 1, 1))), "gfx1201")
    binary, log = built(problem, "gfx1201", "v1:m=128,n=128,k=32,warps=8,stages=2")
    assert (binary.spill_bytes, log.analysis.main_loop.is_loop) == (0, True)


def test_eager_mode_passes_over_a_pick_that_spills_but_not_a_pin(monkeypatch):
    def candidates(**options):
        run = passlens.compile(attention(8, 8, 1024, 256), "hip:gfx1100", "eager", "fp16", **options).profile.runs[0]
        return next(problem for problem in run.problems if problem.family == "attention").candidates

    monkeypatch.setattr(compute_unit, "_SAFE_REGISTERS", 400)  # as if the estimates were far too low
    first, *_, last = candidates()
    assert (first.heuristic, first.outcome, first.obstacle) == (True, Outcome.RESOURCE_LIMIT, SkipKind.REGISTERS)
    assert first.main_loop.spills and last.selected and not last.main_loop.spills
    (pinned,) = candidates(pins={"attention": first.config})
    assert pinned.selected and pinned.main_loop.spills


def test_the_options_reach_triton():
    problem, tile = heaviest(gemm(256, 4096, 256), "gfx942"), "v1:m=64,n=64,k=32,warps=4,stages=2"
    _, log = built(problem, "gfx942", f"{tile},nonkdim=16,kpack=2,waves_per_eu=3")
    assert "v_mfma_f32_16x16x16" in log.texts["assembly"]
    assert "kWidth = 8" in log.texts["mlir"]
    assert (log.analysis.occupancy.warps, log.analysis.occupancy.limit) == (12, "waves_per_eu")


@pytest.mark.parametrize(
    ("target", "fields", "reason"),
    [
        ("cuda:sm_90", "k=32,nonkdim=16", "are for AMD GPUs"),
        ("hip:gfx1201", "k=32,nonkdim=16", "gfx1201 has none"),
        ("hip:gfx950", "k=32,kpack=2", "no kpack for gfx950"),
        ("hip:gfx942", "k=16,kpack=2", "at least 32 terms"),
        ("hip:gfx942", "k=32,nonkdim=32", "at least that many rows"),
        ("hip:gfx942", "k=32,waves_per_eu=9", "at most 8 wavefronts"),
        ("hip:gfx942", "k=32,nonkdim=8", "must be 16 or 32"),
        ("hip:gfx942", "k=32,dies=0", "dies must be from 1"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(target, fields, reason):
    pins = {"matmul": f"v1:m=16,n=64,warps=4,stages=2,{fields}"}
    with pytest.raises(passlens.Error, match=reason):
        passlens.compile(gemm(64, 64, 64), target, "eager", "fp16", pins=pins)


@pytest.mark.parametrize("arch", AMD_GPUS)
def test_every_listed_config_applies_to_its_architecture(arch):
    for family, model in ("matmul", gemm(512, 512, 512)), ("attention", attention(1, 4, 512, 64)):
        space = platforms.back_end_of(AMD_GPUS[arch]).space(heaviest(model, arch).kernel)
        listed = [space.config_type.parse(x) for configs in shipped_list(arch)[family].values() for x in configs]
        assert listed
        assert not [config for config in (*listed, *space.configs()) if space.why_invalid(config)]


def decode_step(m):
    q, k, v = (m.input(1, 2, 1, 32) for _ in "qkv")
    keys, values = (m.Concat(m.input(1, 2, 299, 32), new, axis=2) for new in (k, v))
    return m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(keys, perm=[0, 1, 3, 2]))), values), keys, values


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_a_decode_step_writes_its_kv_cache_with_one_warp_in_a_block(arch, monkeypatch):
    interpret_as(monkeypatch, arch)
    (problem,) = check(Case(decode_step), "interpreter", precision="fp16").problems
    assert ",warps=1," in problem.winner.config


@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_the_pick_for_wide_heads_is_right_on_rdna(precision, monkeypatch):
    def build(m):
        scores = m.Mul(m.MatMul(m.input(1, 40, 136), m.input(1, 136, 72)), 0.1)
        return m.MatMul(m.Softmax(scores), m.input(1, 72, 136))

    interpret_as(monkeypatch, "gfx1100")
    (problem,) = check(Case(build), "interpreter", precision=precision).problems
    assert "head=" in problem.winner.config
