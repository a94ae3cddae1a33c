"""The limits that prune configs agree with real builds, and a binary that cannot be launched never wins."""

import dataclasses
import functools

import numpy as np
import pytest

import passlens
from passlens.architecture import GPUS
from passlens.codegen.artifacts import BuildLog
from passlens.codegen.triton.toolchain import Lowering
from passlens.kernels.problems import find_problems
from passlens.platforms import back_end_of
from passlens.platforms.candidate import generate
from passlens.profile.record import SkipKind
from tests.support.built import built, heaviest
from tests.support.graphs import Model


@functools.cache
def graph(kind):
    m = Model()
    if kind == "attention":
        q, k, v = (m.Relu(m.input(32, 512, 64)) for _ in range(3))
        return m.proto(m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]))), v))
    if kind == "conv":
        return m.proto(m.Conv(m.Relu(m.input(1, 32, 16, 16)), m.weights(64, 32, 3, 3), pads=[1, 1, 1, 1]))
    if kind == "int8":
        scale, zero = np.float32(0.05), np.int8(0)
        x = m.DequantizeLinear(m.QuantizeLinear(m.input(512, 256), scale, zero), scale, zero)
        return m.proto(m.MatMul(x, m.DequantizeLinear(m.normal(256, 256, scale=30).astype(np.int8), scale, zero)))
    if kind == "unaligned":
        return m.proto(m.MatMul(m.Relu(m.input(128, 255)), m.Relu(m.input(255, 127))))
    x = m.input(512, 256)
    return m.proto(m.MatMul(x if kind == "float32 input" else m.Relu(x), m.weights(256, 256)))


@functools.cache
def kernel(kind):
    problems = find_problems(passlens.compile(graph(kind), "interpreter", "eager", "fp16").linked.graph)
    return next(problem.kernel for problem in problems if problem.kernel.family in ("matmul", "attention"))


def built_bytes(kind, config, arch):
    generated = generate(kernel(kind), config, back_end_of(arch))
    name = arch.name if arch.name.startswith("gfx") else int(arch.name[3:])
    lowering = Lowering(generated.steps[generated.main].source, arch, name, BuildLog())
    lowering.to_llvm()
    return lowering.metadata["shared"]


TILE = "v1:m=64,n=32,k=32,warps=4,stages=3"
KEYS = "v1:queries=64,keys=32,warps=4,stages=3"


@pytest.mark.parametrize(
    ("name", "kind", "config"),
    [
        *((name, "gemm", TILE) for name in GPUS),
        *(
            (name, kind, TILE)
            for name in ("sm_90", "gfx942")
            for kind in ("conv", "float32 input", "int8", "unaligned")
        ),
        *((name, "attention", KEYS) for name in ("sm_86", "sm_90", "gfx1100")),
        *((name, "gemm", "v1:m=64,n=16,k=32,warps=4,stages=3,tma=2,persist=1") for name in ("sm_90", "sm_120")),
        ("sm_90", "gemm", "v1:m=32,n=32,k=32,warps=4,stages=4"),
    ],
)
def test_the_lower_bound_on_shared_memory_is_never_more_than_a_build_takes(name, kind, config):
    arch = dataclasses.replace(GPUS[name], units=4)
    space = back_end_of(arch).space(kernel(kind))
    least, taken = space.shared_bytes(space.config_type.parse(config)).least, built_bytes(kind, config, arch)
    assert least <= taken
    if config == TILE and kind != "unaligned":
        assert least >= 0.8 * taken


def test_a_tile_that_fills_the_lds_once_is_not_pruned():
    space = back_end_of(GPUS["gfx942"]).space(kernel("gemm"))
    fitting, deeper = (space.config_type.parse(f"v1:m=256,n=128,k=64,warps=8,stages={stages}") for stages in (2, 3))
    assert space.shared_bytes(fitting).least == 48 * 1024
    assert space.why_pruned(deeper).reason == "would need at least 96 KiB of shared memory; the limit is 64"


def gemm_with_float32_result():
    m = Model()
    return m.proto(m.MatMul(m.Relu(m.input(2048, 2048)), m.Relu(m.input(2048, 2048))))


def gemm_with_float32_epilogue():
    m = Model()
    return m.proto(m.Relu(m.MatMul(m.Relu(m.input(2048, 2048)), m.Relu(m.input(2048, 2048)))))


def attention_with_float32_bias():
    m = Model()
    q, k, v = (m.Relu(m.input(128, *shape)) for shape in ((49, 16), (16, 196), (196, 64)))
    return m.proto(m.MatMul(m.Softmax(m.Add(m.MatMul(q, k), m.input(128, 49, 196))), v))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("sm_90", gemm_with_float32_result),
        ("sm_120", gemm_with_float32_epilogue),
        ("sm_89", attention_with_float32_bias),
    ],
)
def test_the_eager_pick_leaves_room_for_tiles_that_are_no_operands(name, model):
    """A tile of results or biases passes through shared memory too."""
    binary, _ = built(heaviest(model(), name), name)
    assert binary.shared_bytes <= GPUS[name].shared_bytes


def test_too_much_tensor_memory_is_neither_picked_nor_accepted():
    profile = passlens.compile(graph("attention"), "cuda:sm_100", "eager").profile
    ((winner,),) = (problem.candidates for problem in profile.runs[0].problems if problem.family == "attention")
    assert "trap;" not in profile.artifacts[winner.artifacts["assembly"]]
    with pytest.raises(passlens.Error, match=r"needs \d+ columns of tensor memory; the limit is 512"):
        pins = {"attention": "v1:queries=64,keys=256,warps=8,stages=1"}
        passlens.compile(graph("attention"), "cuda:sm_100", "eager", pins=pins)


def test_hip_launches_fewer_than_2_to_the_32_threads():
    m = Model()
    proto = m.proto(m.Softmax(m.input(1, 8, name="x", declared=["rows", 8])))
    compiled = functools.partial(passlens.compile, proto, "hip:gfx942", "eager", dim_params={"rows": 1 << 24})
    with pytest.raises(passlens.Error, match="16,777,216 blocks of 256 are 4,294,967,296 threads"):
        compiled(pins={"reduce": "v1:rows=1,warps=4"})
    (problem,) = find_problems(compiled().linked.graph)
    space = back_end_of(GPUS["gfx942"]).space(problem.kernel)
    assert space.why_pruned(space.config_type(rows=1, warps=4)).kind is SkipKind.CANNOT_LAUNCH


@pytest.mark.parametrize("level", [0, 1])
def test_no_amd_kernel_asks_for_a_hostcall_buffer(level):
    m = Model()
    program = passlens.compile(m.proto(m.Erf(m.input(64))), "hip:gfx942", "eager", opt_level=level)
    (step,) = program.linked.steps
    assert b"global_buffer" in step.binary.code
    assert b"hidden_hostcall_buffer" not in step.binary.code
