"""Real AMD code objects, built with no GPU and no ROCm."""

import functools

import pytest

import passlens
from passlens.architecture import AMD_GPUS
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.graphs import Model

INSTRUCTIONS = {"gfx90a": "v_mfma", "gfx942": "v_mfma", "gfx950": "v_mfma", "gfx1100": "v_wmma", "gfx1201": "v_wmma"}
SMALL_TILES = {"matmul": "v1:m=32,n=32,k=32,warps=2,stages=2", "attention": "v1:queries=16,keys=32,warps=1,stages=1"}


@functools.cache
def graph(kind):
    if kind == "attention":
        return CASES["attention"].prepared[0]
    m = Model()
    if kind == "gemm":
        return m.proto(m.MatMul(m.input(197, 256), m.weights(256, 192)))
    return m.proto(m.Conv(m.input(1, 64, 14, 14), m.weights(96, 64, 3, 3), pads=[1, 1, 1, 1]))


def matmul(kind, arch, precision="fp16", pins=SMALL_TILES):
    """Returns the winner of the matmul or attention problem, and its assembly."""
    profile = passlens.compile(graph(kind), target=f"hip:{arch}", mode="eager", precision=precision, pins=pins).profile
    family = "attention" if kind == "attention" else "matmul"
    (winner,) = (problem.winner for problem in profile.runs[0].problems if problem.family == family)
    return winner, profile.artifacts[winner.artifacts["assembly"]]


@pytest.mark.parametrize("arch", AMD_GPUS)
@pytest.mark.parametrize("kind", ["gemm", "conv", "attention"])
def test_matmuls_use_tensor_cores(kind, arch):
    winner, assembly = matmul(kind, arch)
    assert INSTRUCTIONS[arch] in assembly
    assert f"amdgcn-amd-amdhsa--{arch}" in assembly
    assert f".wavefront_size: {AMD_GPUS[arch].lanes}" in assembly
    assert f".max_flat_workgroup_size: {winner.block}" in assembly
    assert (winner.outcome, winner.time_us) == (Outcome.UNMEASURED, None)
    assert 0 < winner.registers <= 256
    assert 0 < winner.shared_bytes <= AMD_GPUS[arch].shared_bytes


@pytest.mark.parametrize(
    ("arch", "precision", "instruction"),
    [
        ("gfx942", "native", "v_mfma_f32_16x16x4_f32"),
        ("gfx942", "tf32", "_xf32"),
        ("gfx90a", "tf32", "bf16"),
        ("gfx1201", "native", "v_wmma_f32_16x16x16_bf16"),
    ],
)
def test_float32_matmuls_use_them_too(arch, precision, instruction):
    pins = {"matmul": "v1:m=16,n=16,k=16,warps=1,stages=1"}
    assert instruction in matmul("gemm", arch, precision, pins)[1]


def test_a_convolution_keeps_its_loop_and_loads_without_branches():
    winner, assembly = matmul("conv", "gfx1100")
    assert ("buffer_load" in assembly, "global_load" in assembly, winner.spill_bytes) == (True, False, 0)


@pytest.mark.parametrize("arch", AMD_GPUS)
def test_split_sums_compile_to_atomics(arch):
    m = Model()
    y = m.Reshape(m.Conv(m.input(1, 16, 32, 32), m.weights(32, 16, 1, 1)), [1, 2, -1])
    proto = m.proto(m.InstanceNormalization(y, m.normal(2), m.normal(2)))
    profile = passlens.compile(proto, target=f"hip:{arch}", mode="eager", precision="fp16", pins=SMALL_TILES).profile
    (fused,) = (problem.winner for problem in profile.runs[0].problems if problem.family == "matmul")
    assert "_atomic_" in profile.artifacts[fused.artifacts["assembly"]]
    assert {candidate.outcome for _, candidate in profile.runs[0].candidates()} == {Outcome.UNMEASURED}


def test_spills_are_recorded():
    winner, _ = matmul("gemm", "gfx1100", pins={"matmul": "v1:m=64,n=128,k=16,warps=1,stages=1"})
    assert (winner.registers, winner.spill_bytes > 0) == (256, True)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("v1:m=32,n=32,k=128,warps=4,stages=8", r"needs \d+ KiB of shared memory; the limit is 64"),
        ("v1:m=32,n=32,k=32,warps=4,stages=2,cluster=2", "a cluster of 2 blocks cannot be launched"),
        ("v1:m=32,n=32,k=32,warps=32,stages=2", "2048 threads; the limit is 1024"),
    ],
)
def test_a_config_beyond_the_limits_is_refused_with_its_numbers(config, reason):
    with pytest.raises(passlens.Error, match=reason):
        matmul("conv", "gfx942", pins={"matmul": config})
