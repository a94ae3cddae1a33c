"""Compiles Triton source for a named architecture. Needs no GPU.

The stages are driven from here and not through `triton.compile`. That keeps Triton's disk cache out of cold profiles,
saves hashing its 400 MB library, and stops a config that needs too much shared memory before its slowest stages.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir, llvm
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability
from triton.compiler.compiler import ASTSource, make_backend

from passlens.codegen.artifacts import Binary, BuildFailure, BuildLog, BuildOptions, Source
from passlens.codegen.triton.module import load_function, map_type, pointer_type
from passlens.kernels.architecture import Platform
from passlens.kernels.spaces.base import shared_memory_excess
from passlens.profile.record import Outcome

# Line tables slow every stage down, and no debugger will open these kernels.
os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")
_MAX_THREADS = 1024  # of a block, on both vendors' GPUs


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    arch = options.arch
    is_amd = arch.platform is Platform.HIP
    if source.cluster > arch.max_cluster:
        raise BuildFailure(Outcome.RESOURCE_LIMIT, f"{arch.name} cannot launch a cluster of {source.cluster} blocks")
    if source.warps * arch.lanes > _MAX_THREADS:
        threads = f"{source.warps} warps of {arch.lanes} are {source.warps * arch.lanes} threads"
        raise BuildFailure(Outcome.RESOURCE_LIMIT, f"{threads}; the limit is {_MAX_THREADS}")
    target = GPUTarget(arch.platform.value, arch.name if is_amd else int(arch.name.removeprefix("sm_")), arch.lanes)
    metadata: dict[str, Any] = {}
    with log.stage("front end"):
        backend = make_backend(target)
        settings = backend.parse_options(
            {
                "num_warps": source.warps,
                "num_stages": source.stages,
                "num_ctas": source.cluster,
                "sanitize_overflow": False,
            }
        )
        stages: dict[str, Any] = {}
        backend.add_stages(stages, settings, Language.TRITON)
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        # Without the alignment, which the memory planner keeps, every load is a scalar one. Without the range, each
        # masked load on an AMD GPU is a branch, and LLVM unrolls loops of those until they spill.
        promises = [["tt.divisibility", 16], *[["tt.pointer_range", 32]] * (is_amd and options.small_buffers)]
        pointers = tuple(source.arguments.values())
        tree = ASTSource(
            load_function(source.name, source.text),
            {name: pointer_type(dtype) for name, dtype in source.arguments.items()}
            | dict.fromkeys(source.scalars, "i64")
            | {name: map_type(pointers[each.pointer], each.box) for name, each in source.maps.items()},
            attrs={(number,): promises for number in range(len(source.arguments))},
        )
        module = tree.make_ir(
            target, settings, backend.get_codegen_implementation(settings), backend.get_module_map(), context
        )

    with _llvm_level(options.opt_level if is_amd else 3):
        for name in ("ttir", "ttgir", "llir"):
            with log.stage(name):
                module = stages[name](module, metadata)
                if name == "ttgir":
                    log.texts["mlir"] = module.str_nodebug()
    if metadata["shared"] > arch.shared_bytes:
        raise BuildFailure(
            Outcome.RESOURCE_LIMIT, "needs " + shared_memory_excess(metadata["shared"], arch.shared_bytes)
        )
    if is_amd:
        with log.stage("amdgcn"):
            assembly = log.texts["assembly"] = stages["amdgcn"](module, metadata)
        with log.stage("hsaco"):
            code = stages["hsaco"](assembly, metadata)
        registers = _figure(r"\.vgpr_count:\s+(\d+)", assembly)  # accumulation registers included
        spill_bytes = _figure(r"\.private_segment_fixed_size:\s+(\d+)", assembly)
    else:
        with log.stage("ptx"):
            # Every trip count is a constant, and ptxas would spend seconds unrolling loops that are already pipelined.
            ptx = stages["ptx"](module, metadata)
            log.texts["assembly"] = ptx.replace(".address_size 64", '.address_size 64\n.pragma "nounroll";', 1)
        with log.stage("cubin"):
            code, report = _assemble(log.texts["assembly"], target.arch, options.opt_level)
        registers, spill_bytes = _figure(r"Used (\d+) registers", report), _figure(r"(\d+) bytes spill stores", report)
    return Binary(
        source.name,
        code,
        pointers,
        source.grid,
        block=metadata.get("num_warps", source.warps) * arch.lanes,
        cluster=source.cluster,
        shared_bytes=metadata["shared"],
        overlaps_launch=arch.overlaps_launches,
        registers=registers,
        spill_bytes=spill_bytes,
        # Triton cuts a wide box into strips, one for each swizzled stretch of shared memory.
        maps=tuple(
            dataclasses.replace(each, box=tuple(chosen["block_size"]), swizzle=chosen["swizzle"])
            for each, chosen in zip(source.maps.values(), metadata.get("tensordesc_meta") or (), strict=True)
        ),
    )


@contextlib.contextmanager
def _llvm_level(level: int) -> Iterator[None]:
    """Triton has no option for LLVM's level: it reads this constant. A builder has one thread, so it can be swapped."""
    highest = llvm.OPTIMIZE_O3
    llvm.OPTIMIZE_O3 = getattr(llvm, f"OPTIMIZE_O{level}")
    try:
        yield
    finally:
        llvm.OPTIMIZE_O3 = highest


def _assemble(ptx: str, capability: int, opt_level: int) -> tuple[bytes, str]:
    """The cubin, and ptxas's report of its resources, which Triton would throw away."""
    with tempfile.TemporaryDirectory() as folder:
        text, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        text.write_text(ptx)
        flags = ["-v", f"--opt-level={opt_level}", f"--gpu-name={sm_arch_from_capability(capability)}"]
        done = subprocess.run([get_ptxas(capability).path, *flags, text, "-o", cubin], capture_output=True, text=True)
        if done.returncode:
            raise BuildFailure(Outcome.COMPILE_ERROR, f"ptxas ended with status {done.returncode}", done.stderr)
        return cubin.read_bytes(), done.stderr


def _figure(pattern: str, report: str) -> int | None:
    return int(found[1]) if (found := re.search(pattern, report)) else None


def warm_up() -> None:
    """Does once, before builders are forked, what each would do on its first kernel. Starts no thread."""
    import triton.compiler.code_generator
    import triton.language.extra.cuda  # noqa: F401

    get_ptxas(90)
