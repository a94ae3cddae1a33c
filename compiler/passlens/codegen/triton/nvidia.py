"""Compiles Triton source to a cubin."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability

from passlens.architecture import Architecture
from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Source
from passlens.codegen.machine_code import sass
from passlens.codegen.triton.eviction import with_eviction_hints
from passlens.codegen.triton.im2col_ptx import with_im2col_copies
from passlens.codegen.triton.ptxas_faults import safe_for_ptxas
from passlens.codegen.triton.toolchain import Lowering, number_in_report
from passlens.codegen.triton.warp_groups_ptx import with_warp_groups
from passlens.codegen.triton.wgmma_waits import with_safe_waits
from passlens.errors import TargetError
from passlens.ir.dtypes import DType
from passlens.profile.outcomes import Outcome, SkipKind
from passlens.runtime.binary import Binary
from passlens.system import temporary

_COMMON_MATH = Path(__file__).with_name("common_math.ll")
_RARER_MATH = re.compile(r"\btl\.(log|erf|sin|cos|floor|ceil|float64)\b")
_MISSING_FUNCTION = re.compile(r"^declare .*@__nv_", re.MULTILINE)


def check_assembler(arch: Architecture) -> None:
    """Raises TargetError for a GPU that is newer than ptxas."""
    capability = int(arch.name.removeprefix("sm_"))
    ptxas, name = get_ptxas(capability), sm_arch_from_capability(capability)
    if f"'{name}'" not in subprocess.run([ptxas.path, "--help"], capture_output=True, text=True).stdout:
        variable = "TRITON_PTXAS_BLACKWELL_PATH" if capability >= 100 else "TRITON_PTXAS_PATH"
        raise TargetError(
            f"The GPU is {arch.name}, which the ptxas of CUDA {ptxas.version} that comes with Triton cannot build for. "
            f"Set {variable} to the ptxas of a newer CUDA toolkit, or use --target cpu."
        )


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    capability = int(options.arch.name.removeprefix("sm_"))
    lowering = _lowered(source, options.arch, capability, log)
    _check_limits(lowering.metadata, source, options.arch)
    # Every trip count is a constant, and ptxas would spend seconds unrolling loops that are already pipelined.
    ptx = lowering.run("ptx").replace(".address_size 64", '.address_size 64\n.pragma "nounroll";', 1)
    ptx = ptx if source.is_gluon else with_safe_waits(ptx)  # Gluon schedules write their own waits
    ptx = with_warp_groups(ptx, source.warp_groups)
    log.texts["assembly"] = ptx = with_eviction_hints(with_im2col_copies(safe_for_ptxas(ptx), source), source)
    with log.stage("cubin"):
        code, report = _assemble(ptx, capability, options.opt_level)
    registers = number_in_report(r"Used (\d+) registers", report)
    static_shared_bytes = number_in_report(r"(\d+) bytes smem", report) or 0
    log.analysis = lowering.analysis(sass.read(code, source.name, capability), registers, static_shared_bytes)
    return lowering.binary(code, registers, number_in_report(r"(\d+) bytes spill stores", report))


def _lowered(source: Source, arch: Architecture, capability: int, log: BuildLog) -> Lowering:
    """Lowers a source to LLVM IR. It tries a small math library first, since reading all of libdevice is slow."""
    canonicalise = source.is_gluon or bool(source.maps)  # other kernels get the same machine code without it
    if not _RARER_MATH.search(source.text) and DType.F64 not in source.arguments.values():
        lowering = Lowering(source, arch, capability, log, libraries={"libdevice": str(_COMMON_MATH)})
        if not _MISSING_FUNCTION.search(lowering.to_llvm(canonicalise)):
            return lowering
    lowering = Lowering(source, arch, capability, log)
    lowering.to_llvm(canonicalise)
    return lowering


def _check_limits(metadata: Mapping[str, Any], source: Source, arch: Architecture) -> None:
    """Checks the limits that Triton leaves to its launcher. A kernel with too much tensor memory would trap."""
    if (columns := metadata["tmem_size"] or 0) > arch.tensor_memory_columns:
        reason = f"needs {columns} columns of tensor memory; the limit is {arch.tensor_memory_columns}"
        raise BuildFailure.over_limit(SkipKind.TENSOR_MEMORY, reason)
    if scratch := metadata["global_scratch_size"]:
        reason = f"needs {scratch} bytes of global scratch memory for each block, which Passlens does not provide"
        raise BuildFailure.over_limit(SkipKind.CANNOT_LAUNCH, reason)
    if source.warp_groups > 1 and metadata["shared"] > source.shared_bytes:
        reason = "Triton exchanges values through shared memory of its own, in which the warp groups would collide"
        raise BuildFailure.over_limit(SkipKind.DOES_NOT_APPLY, reason)


def _assemble(ptx: str, capability: int, opt_level: int) -> tuple[bytes, str]:
    """Runs ptxas. Returns the cubin, and the report of registers and spills that Triton would discard."""
    with temporary.folder() as folder:
        text, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        text.write_text(ptx)
        flags = ["-v", f"--opt-level={opt_level}", f"--gpu-name={sm_arch_from_capability(capability)}"]
        done = subprocess.run([get_ptxas(capability).path, *flags, text, "-o", cubin], capture_output=True, text=True)
        if done.returncode:
            raise BuildFailure(Outcome.COMPILE_ERROR, f"ptxas ended with status {done.returncode}", done.stderr)
        return cubin.read_bytes(), done.stderr
