"""Compiles Triton source to an AMD code object."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from triton import knobs
from triton._C.libtriton import llvm

from passlens.codegen.artifacts import BuildLog, BuildOptions, Source
from passlens.codegen.machine_code import amdgcn
from passlens.codegen.triton.toolchain import Lowering, PointerAttribute, number_in_report
from passlens.runtime.binary import Binary

# Without this attribute, each masked load is a branch, and LLVM unrolls loops of those until registers spill.
_UNDER_2_GIB: PointerAttribute = ("tt.pointer_range", 32)
# Triton's in-thread transpose is on by default for gfx942, and in later versions for RDNA too. Without it, an operand
# that is not contiguous along K, such as attention's V, is read from LDS two bytes at a time.
_TRANSPOSING = "gfx942", "gfx11", "gfx12"
_KERNEL_ATTRIBUTE = '"amdgpu-flat-work-group-size"'
# LLVM's optimiser infers these attributes, so only -O0 needs them added. Without them a kernel asks the runtime for a
# heap, a queue and a hostcall buffer, and a host without PCIe atomics refuses the last.
_NO_SERVICES = " ".join(
    f'"amdgpu-no-{service}"'
    for service in ("hostcall-ptr", "heap-ptr", "default-queue", "completion-action", "multigrid-sync-arg")
)


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    """Compiles a kernel, and does so again without unrolling if that made it spill.

    LLVM unrolls a short loop whole, and may then issue the loads of all its steps at once.
    """
    binary = _compiled(source, options, log)
    assert log.analysis
    if binary.spill_bytes and not log.analysis.main_loop.is_loop and "scf.for" in log.texts["mlir"]:
        with _without_unrolling():
            return _compiled(source, options, log)
    return binary


def _compiled(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    try:
        lowering = _lowered(source, options, log, transposes=options.arch.name.startswith(_TRANSPOSING))
    except RuntimeError:  # the in-thread transpose fails on some operands that are joined from several loads
        lowering = _lowered(source, options, log, transposes=False)
    if options.opt_level == 0:
        lowering.rewrite(lambda text: text.replace(_KERNEL_ATTRIBUTE, f"{_NO_SERVICES} {_KERNEL_ATTRIBUTE}"))
    assembly = log.texts["assembly"] = lowering.run("amdgcn")
    registers = number_in_report(r"\.vgpr_count:\s+(\d+)", assembly)  # accumulation registers included
    spill_bytes = number_in_report(r"\.private_segment_fixed_size:\s+(\d+)", assembly)
    log.analysis = lowering.analysis(
        amdgcn.read(assembly),
        registers,
        scalar_registers=number_in_report(r"NumSGPRsForWavesPerEU: (\d+)", assembly) or 0,
        reserved_registers=number_in_report(r"NumVGPRsForWavesPerEU: (\d+)", assembly) or 0,
    )
    return lowering.binary(lowering.run("hsaco"), registers, spill_bytes)


def _lowered(source: Source, options: BuildOptions, log: BuildLog, transposes: bool) -> Lowering:
    lowering = Lowering(source, options.arch, options.arch.name, log, [_UNDER_2_GIB] if options.small_buffers else [])
    with _llvm_level(options.opt_level), knobs.amd.scope():
        knobs.amd.use_in_thread_transpose = transposes
        lowering.to_llvm()
    return lowering


@contextlib.contextmanager
def _llvm_level(level: int) -> Iterator[None]:
    """Sets LLVM's optimisation level for a while, by patching the constant that Triton reads.

    Triton has no option for this. Patching is safe because a builder has one thread.
    """
    highest = llvm.OPTIMIZE_O3
    llvm.OPTIMIZE_O3 = getattr(llvm, f"OPTIMIZE_O{level}")
    try:
        yield
    finally:
        llvm.OPTIMIZE_O3 = highest


@contextlib.contextmanager
def _without_unrolling() -> Iterator[None]:
    """Keeps LLVM from unrolling loops for a while, by giving the kernel an attribute just before it is optimised."""
    optimise = llvm.optimize_module

    def with_attribute(module: Any, *arguments: object) -> None:
        kernel = next(function for function in module.get_functions() if not function.is_declaration())
        kernel.add_fn_attr("amdgpu-unroll-threshold", "0")
        optimise(module, *arguments)

    llvm.optimize_module = with_attribute
    try:
        yield
    finally:
        llvm.optimize_module = optimise
