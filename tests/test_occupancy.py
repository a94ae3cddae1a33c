"""Occupancy, compared with NVIDIA's calculator, the CUDA driver and LLVM's AMDGPU back end."""

import itertools
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import triton
from triton._C.libtriton import llvm

import passlens
from passlens.architecture import AMD_GPUS, AMD_KIN, GPUS, NVIDIA_GPUS, amd_architecture, nvidia_architecture
from passlens.codegen.machine_code import sass
from passlens.occupancy import LIMITS, Usage, occupancy, waves
from passlens.profile import codec, events
from passlens.profile.record import Occupancy, OccupancyLimit, Waves
from passlens.profile.summary import summarise
from passlens.runtime.targets import find_target
from passlens.tuning.candidates import Candidates
from tests.support.built import attention, conv, gemm
from tests.support.cases import CASES
from tests.support.disassembly import assert_decoded_alike, disassembled
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    int threads; size_t shared;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = 32; gpu.numSms = 1; gpu.sharedMemPerBlock = 49152; gpu.reservedSharedMemPerBlock = 1024;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN; kernel.numBlockBarriers = 1;
    while (scanf("%d %d %d %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor, &gpu.maxThreadsPerMultiprocessor,
                 &gpu.sharedMemPerBlockOptin, &threads, &kernel.numRegs, &shared) == 7) {
        gpu.sharedMemPerMultiprocessor = gpu.sharedMemPerBlockOptin + 1024; kernel.maxDynamicSharedSizeBytes = shared;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""


def blocks(usage, arch):
    return resident.blocks if (resident := occupancy(usage, arch)) else 0


@pytest.mark.skipif(not shutil.which("g++"), reason="NVIDIA's calculator is a C++ header")
def test_nvidias_calculator_agrees(tmp_path):
    (tmp_path / "main.cc").write_text(CALCULATOR)
    headers = Path(triton.__file__).parent / "backends/nvidia/include"
    subprocess.run(["g++", "-I", headers, "main.cc"], cwd=tmp_path, check=True)
    sizes = (1, 2, 4, 8, 12, 32), (16, 33, 41, 72, 97, 168, 255), (0, 2100, 16384, 24577, 49152, 76801, 101376, 200000)
    cases = list(itertools.product(NVIDIA_GPUS.values(), itertools.starmap(Usage, itertools.product(*sizes))))
    lines = (
        f"{arch.name[3:-1]} {arch.name[-1]} {32 * LIMITS[arch.name].warps} {arch.shared_bytes} "
        f"{32 * usage.warps} {usage.registers} {usage.shared_bytes}\n"
        for arch, usage in cases
    )
    answers = subprocess.check_output([tmp_path / "a.out"], input="".join(lines), text=True).split()
    assert [blocks(usage, arch) for arch, usage in cases] == list(map(int, answers))


@pytest.mark.parametrize("name", [*AMD_GPUS, *AMD_KIN])
def test_llvm_agrees_on_amd_gpus(name):
    """LLVM counts only static shared memory, so these kernels declare theirs. A block has a wavefront on each SIMD."""
    arch = amd_architecture(name)
    sizes = [(registers, 10, 0) for registers in (24, 65, 97, 121, 169, 256)] + [(8, 99, 0), (8, 10, 20480)]
    text = "".join(
        f"@lds{number} = addrspace(3) global [{max(shared, 4)} x i8] undef\n"
        f'define amdgpu_kernel void @f{number}() "amdgpu-flat-work-group-size"="{4 * arch.lanes},{4 * arch.lanes}" {{\n'
        f"store volatile i8 0, ptr addrspace(3) @lds{number}\n"
        f'call void asm sideeffect "", "~{{v{vector - 1}}},~{{s{scalar}}}"()\nret void }}\n'
        for number, (vector, scalar, shared) in enumerate(sizes)
    )
    llvm.init_targets()
    assembly = llvm.translate_to_asm(text, "amdgcn-amd-amdhsa", name, "", [], False, False)
    reported = re.findall(r"TotalNumSgprs: (\d+).*?NumVgprs: (\d+).*?Occupancy: (\d+)", assembly, re.DOTALL)
    for (scalar, vector, expected), (_, _, shared) in zip(reported, sizes, strict=True):
        assert blocks(Usage(4, int(vector), shared, int(scalar)), arch) == int(expected), (vector, scalar, shared)


@pytest.mark.parametrize(
    ("arch", "usage", "expected"),
    [
        ("gfx942", Usage(4, 100, 32768), Occupancy(8, 32, OccupancyLimit.SHARED_MEMORY, 2)),
        ("gfx942", Usage(4, 170, 0), Occupancy(8, 32, OccupancyLimit.REGISTERS, 2)),
        ("gfx942", Usage(1, 20, 0), Occupancy(32, 32, OccupancyLimit.WARPS, 32)),
        ("gfx950", Usage(4, 20, 32768), Occupancy(16, 32, OccupancyLimit.SHARED_MEMORY, 4)),  # 26 steps of 1,280 bytes
        ("sm_90", Usage(1, 20, 0), Occupancy(32, 64, OccupancyLimit.BLOCKS, 32)),
        ("sm_100", Usage(4, 32, 0, 0, 256), Occupancy(8, 64, OccupancyLimit.TENSOR_MEMORY, 2)),
    ],
)
def test_the_limit_is_named(arch, usage, expected):
    assert occupancy(usage, GPUS[arch]) == expected


def test_a_gpu_with_unknown_limits_has_no_occupancy():
    assert occupancy(Usage(4, 32, 0), nvidia_architecture(130)) is None


@pytest.mark.parametrize(("grid", "count", "last"), [(4, 1, 4 / 264), (264, 1, 1), (265, 2, 1 / 264)])
def test_the_last_wave_holds_the_rest(grid, count, last):
    assert waves(grid, Occupancy(8, 64, OccupancyLimit.REGISTERS, 2), GPUS["sm_90"]) == Waves(count, last, 132)


def test_the_figures_reach_the_json_and_survive_the_cache_and_the_event_stream(tmp_path):
    pins, winners = {"matmul": "v1:m=64,n=64,k=128,warps=4,stages=2"}, []
    for _ in "cold", "warm":
        options = {"precision": "fp16", "pins": pins, "cache": tmp_path}
        profile = passlens.compile(gemm(512, 1024, 512), "hip:gfx942", "eager", **options).profile
        winners += [problem.winner for problem in profile.runs[0].problems if problem.family == "matmul"]
    cold, warm = winners
    assert "cache" in warm.stages
    assert (warm.occupancy, warm.waves, warm.main_loop) == (cold.occupancy, cold.waves, cold.main_loop)
    assert events.from_line(events.to_line(events.CandidateUpdated("", warm))).candidate == warm
    problems = json.loads(codec.to_json(summarise(profile)))["runs"][0]["problems"]
    (shown,) = next(each for each in problems if each["family"] == "matmul")["candidates"]
    assert shown["occupancy"] == {"warps": 8, "max_warps": 32, "limit": "shared memory", "blocks": 2}
    assert shown["waves"] == {"count": 1, "last": 64 / 608, "units": 304}
    assert shown["main_loop"]["global_loads"] == {"16": 8}


@pytest.mark.parametrize("target", [each for each in GPU_TARGETS if each == "cuda"])
def test_the_driver_and_nvdisasm_agree_on_many_kernels(target, monkeypatch):
    from cuda.bindings import driver

    from passlens.runtime.cuda import CudaDevice

    seen, add = [], Candidates.add
    monkeypatch.setattr(Candidates, "add", lambda self, built: (seen.append(built), add(self, built)))
    for proto in gemm(4096, 1024, 1024), gemm(1, 1024, 4096), conv(8, 64, 28, 128), attention(4, 8, 1024, 64):
        passlens.compile(proto, target, "balanced", precision="fp16").close()
    for case in list(CASES.values())[::8]:
        passlens.compile(case.prepared[0], target, "eager", precision=case.precisions[-1]).close()
    device, binaries = CudaDevice(0), [each.executable.steps[each.executable.main].binary for each in seen]
    for each, binary in zip(seen, binaries, strict=True):
        handle = device.load(binary)
        with device.current():
            _, expected = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(handle, binary.block, binary.shared_bytes)
        device.unload(handle)
        assert each.candidate.occupancy.blocks == expected, each.candidate
    capability = int(find_target(target).arch.name[3:])
    with ThreadPoolExecutor(4) as threads:
        for binary, text in zip(binaries, threads.map(disassembled, [each.code for each in binaries]), strict=True):
            assert_decoded_alike(sass.read(binary.code, binary.name, capability), text)
    assert len(seen) >= 50
    assert len({each.candidate.occupancy.limit for each in seen}) >= 3


def test_eager_mode_gives_a_float32_gemm_of_32_rows_a_tile_that_barely_spills():
    m = Model()
    proto = m.proto(m.Add(m.linear(m.input(32, 768), 768, 768), m.input(32, 768)))
    (problem,) = passlens.compile(proto, "cuda:sm_90", "eager").profile.runs[0].problems
    assert problem.candidates[-1].spill_bytes < 256
