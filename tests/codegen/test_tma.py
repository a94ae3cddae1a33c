"""TMA loads and stores, persistent blocks, peeled rows, and tiles whose width is not a power of two."""

import re

import pytest

import passlens
from passlens.architecture import NVIDIA_GPUS
from passlens.codegen.artifacts import BinaryCache, BuildLog, BuildOptions, Source
from passlens.codegen.cache_folder import CacheFolder
from passlens.errors import OptionError
from passlens.ir.types import DType
from passlens.platforms.candidate import compile_source
from passlens.runtime.binary import TensorMap
from passlens.runtime.targets import find_target
from passlens_app import self_test
from passlens_app.self_test_models import write_model
from tests.support.cases import CASES
from tests.support.harness import TARGETS, Case, check

GPUS = [target for target in TARGETS if target != "cpu"]


def ragged(m):
    """Builds matmuls in which no dimension is a whole number of tiles."""
    hidden = m.linear(m.input(150, 24), 24, 72)
    return m.linear(m.Relu(m.Add(m.linear(hidden, 72, 200), m.linear(hidden, 72, 200))), 200, 40)


def many_tiles(m):
    """Builds a matmul with more tiles than there are persistent blocks, and with a residual and a GELU."""
    hidden = m.linear(m.input(1110, 8), 8, 136)
    x = m.Add(m.linear(hidden, 136, 136), hidden)
    return m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), x


def transposed_batches(m):
    """Builds a batched matmul with both operands transposed. The second is shared along one batch axis."""
    a, b = m.linear(m.input(2, 3, 40, 8), 8, 24), m.linear(m.input(3, 40, 16), 16, 56)
    return m.MatMul(m.Transpose(a, perm=[0, 1, 3, 2]), b)


def slices(m):
    """Builds two matmuls of slices. One slice starts on a 16-byte boundary of its buffer, and the other does not."""
    x = m.linear(m.input(40, 8), 8, 96)
    return [
        m.MatMul(m.Slice(x, [start], [start + 40], [1]), m.weights(40, width)) for start, width in ((8, 24), (3, 21))
    ]


def padded_conv(m):
    return m.Relu(m.Conv(m.Conv(m.input(2, 8, 9, 9), m.weights(16, 8, 1, 1)), m.weights(56, 16, 3, 3), pads=[1] * 4))


def heads(m):
    """Builds an attention whose queries, keys and values are columns of one matmul."""
    x = m.input(2, 77, 48)
    q, k, v = (m.Reshape(m.linear(x, 48, 48), [2, 77, 2, 24]) for _ in range(3))
    scores = m.MatMul(m.Transpose(q, perm=[0, 2, 1, 3]), m.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = m.MatMul(m.Softmax(m.Div(scores, 24**0.5)), m.Transpose(v, perm=[0, 2, 1, 3]))
    return m.linear(m.Reshape(m.Transpose(mixed, perm=[0, 2, 1, 3]), [2, 77, 48]), 48, 8)


GRAPHS = {build.__name__: Case(build) for build in (ragged, many_tiles, transposed_batches, slices, padded_conv, heads)}
TILE = "v1:m=64,n=32,k=16,warps=4,stages=3"
NOT_PERSISTENT = "v1:m=16,n=128,k=64,warps=4,stages=3,tma=2"
PERSISTENT = f"{NOT_PERSISTENT},persist=1"
PINS = [
    *((name, "matmul", f"{TILE},tma=2") for name in ("ragged", "transposed_batches", "slices", "padded_conv")),
    ("ragged", "matmul", f"{TILE},tma=1"),
    ("transposed_batches", "matmul", "v1:m=16,n=16,k=16,warps=1,stages=2,split=2,tma=1"),
    ("ragged", "matmul", "v1:m=64,n=96,k=32,warps=4,stages=3,tma=2"),
    ("padded_conv", "matmul", "v1:m=64,n=48,k=32,warps=4,stages=3"),
    ("many_tiles", "matmul", PERSISTENT),
    ("many_tiles", "matmul", f"{PERSISTENT},peel=1"),
    ("heads", "attention", "v1:queries=64,keys=32,warps=4,stages=2,tma=1"),
    ("heads", "attention", "v1:queries=32,keys=16,warps=2,stages=3,tma=2"),
]


def built(name, family, config, target="cuda:sm_90", precision="fp16", **options):
    """Returns the source, the assembly and the winner of each problem of this family."""
    proto = GRAPHS[name].prepared[0]
    profile = passlens.compile(proto, target, "eager", precision, pins={family: config}, **options).profile
    winners = [problem.winner for problem in profile.runs[0].problems if problem.family == family]
    return [(*(profile.artifacts[each.artifacts[kind]] for kind in ("source", "assembly")), each) for each in winners]


def mapped(source):
    return set(re.findall(r"# (\w+)_tiles", source))


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize(("name", "family", "config"), PINS)
def test_results(target, name, family, config):
    check(GRAPHS[name], target, precision="fp16", pins={family: config})


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("precision", ["native", "bf16"])
def test_results_in_other_precisions(target, precision):
    check(GRAPHS["ragged"], target, precision=precision, pins={"matmul": f"{TILE},tma=2"})


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize(
    "config", ["v1:m=32,n=48,k=16,warps=2,stages=2", "v1:m=16,n=16,k=16,warps=1,stages=2,persist=1"]
)
def test_sums_in_the_epilogue(target, config):
    check(CASES["conv_and_group_norm_with_a_mean_of_1000"], target, pins={"matmul": config})


@pytest.mark.parametrize(("name", "family", "config"), [pin for pin in PINS if "tma" in pin[2]])
def test_tma_is_used(name, family, config):
    kernels = built(name, family, config)
    assert all("cp.async.bulk.tensor" in assembly for source, assembly, _ in kernels if mapped(source))
    wanted = {"matmul": {"b"}, "attention": {"k", "v"}}[family]
    assert any(mapped(source) >= wanted for source, _, _ in kernels)
    assert any("out0" in mapped(source) for source, _, _ in kernels) == ("tma=2" in config)


def test_only_aligned_arrays_are_mapped():
    _, aligned, unaligned = (mapped(source) for source, _, _ in built("slices", "matmul", f"{TILE},tma=2"))
    assert (aligned, unaligned) == ({"a", "b", "out0"}, {"b"})


def test_a_persistent_grid_has_a_block_for_each_multiprocessor():
    grids = [built("many_tiles", "matmul", config)[-1][2].grid for config in (PERSISTENT, NOT_PERSISTENT)]
    assert grids == [132, 140]


def test_peeling_leaves_whole_waves():
    proto, pins = GRAPHS["many_tiles"].prepared[0], {"matmul": f"{PERSISTENT},peel=1"}
    program = passlens.compile(proto, "cuda:sm_90", "eager", "fp16", pins=pins)
    (run,) = program.profile.runs
    assert [launch.name for launch in run.launches] == [
        name + suffix for name in (run.launches[0].name, run.launches[2].name) for suffix in ("", "_last_rows")
    ]
    # 66 rows of two tiles are one wave, and hold 1,056 of the 1,110 rows.
    waves = program.linked.steps[-2].binary
    assert (waves.grid, waves.maps[0].shape) == (132, (1056, 136))


@pytest.mark.parametrize("target", GPUS)
def test_a_peeled_convolution(target):
    case = Case(lambda m: m.Relu(m.Conv(m.input(3, 8, 19, 19), m.weights(24, 8, 3, 3), pads=[1] * 4)))
    pins = {"matmul": "v1:m=16,n=16,k=32,warps=1,stages=2,persist=1,peel=1"}
    assert check(case, target, precision="fp16", pins=pins).launches[-1].name.endswith("_last_rows")


def test_a_peeled_candidate_reports_the_launch_of_its_main_kernel():
    *_, winner = built("many_tiles", "matmul", "v1:m=16,n=128,k=16,warps=1,stages=2,tma=2,persist=1,peel=1")[-1]
    assert (winner.grid, winner.block) == (132, 32)


def test_the_self_test_loads_and_stores_by_tma(tmp_path):
    (case,) = (each for each in self_test._cases(find_target("cuda:sm_90")) if "TMA" in each.setting)
    write_model(tmp_path / "case.onnx", case.kernels)
    profile = passlens.compile(tmp_path / "case.onnx", "cuda:sm_90", "eager", case.precision, pins=case.pins).profile
    assert mapped(profile.artifacts[profile.runs[0].problems[-1].winner.artifacts["source"]]) == {"a", "b", "out0"}


def test_tensor_maps_come_back_from_the_cache(tmp_path):
    text = "import triton\n@triton.jit\ndef move(x, tiles):\n    tiles.store([0, 0], tiles.load([16, 0]))\n"
    maps = {"tiles": TensorMap(0, 0, (32, 128), (128, 1), (16, 128))}
    source, cache = Source("move", text, {"x": DType.F16}, 1, 4, maps=maps), BinaryCache(CacheFolder(tmp_path), "tools")
    cache.folder.create()
    logs = BuildLog(), BuildLog()
    fresh, cached = (compile_source(source, BuildOptions(NVIDIA_GPUS["sm_90"], "", cache=cache), log) for log in logs)
    assert list(logs[1].stages) == ["cache"]
    assert cached == fresh
    assert fresh.maps == (TensorMap(0, 0, (32, 128), (128, 1), (16, 64), swizzle=3),)


@pytest.mark.parametrize("target", ["cuda:sm_100", "cuda:sm_120"])
def test_later_architectures(target):
    assert "cp.async.bulk.tensor" in built("many_tiles", "matmul", PERSISTENT, target)[-1][1]


@pytest.mark.parametrize("target", ["cuda:sm_80", "hip:gfx942"])
def test_a_gpu_without_tma_refuses_the_config(target):
    with pytest.raises(passlens.Error, match="has no TMA"):
        built("ragged", "matmul", f"{TILE},tma=1", target)


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        (f"{TILE},tma=3", "tma must be"),
        (f"{TILE},split=2,peel=1", "takes no split"),
        (f"{TILE},tma=1,cluster=2", "a cluster takes no tma"),
        ("v1:m=64,n=80,k=32,warps=4,stages=3", "n must be a power of two"),
    ],
)
def test_a_malformed_config_is_refused(config, fault):
    with pytest.raises(OptionError, match=fault):
        built("ragged", "matmul", config)
