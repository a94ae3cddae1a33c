"""Compiles Triton source for a named architecture. Needs no GPU.

The stages are driven from here and not through `triton.compile`. That keeps Triton's disk cache out of cold profiles,
saves hashing its 400 MB library, and stops a config that needs too much shared memory before its slowest stages.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability
from triton.compiler.compiler import ASTSource, make_backend

from passlens.codegen.artifacts import Binary, BuildFailure, BuildLog, BuildOptions, Source
from passlens.codegen.triton.module import load_function, pointer_type
from passlens.kernels.spaces.base import shared_memory_excess
from passlens.profile.record import Outcome

# Line tables slow every stage down, and no debugger will open these kernels.
os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    arch = options.arch
    target = GPUTarget("cuda", int(arch.name.removeprefix("sm_")), arch.lanes)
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
        tree = ASTSource(
            load_function(source.name, source.text),
            {name: pointer_type(dtype) for name, dtype in source.arguments.items()}
            | dict.fromkeys(source.scalars, "i64"),
            # Without this promise, which the memory planner keeps, every load is a scalar one.
            attrs={(number,): [["tt.divisibility", 16]] for number in range(len(source.arguments))},
        )
        module = tree.make_ir(
            target, settings, backend.get_codegen_implementation(settings), backend.get_module_map(), context
        )

    for name in ("ttir", "ttgir", "llir"):
        with log.stage(name):
            module = stages[name](module, metadata)
            if name == "ttgir":
                log.texts["mlir"] = module.str_nodebug()
    if metadata["shared"] > arch.shared_bytes:
        raise BuildFailure(
            Outcome.RESOURCE_LIMIT, "needs " + shared_memory_excess(metadata["shared"], arch.shared_bytes)
        )
    with log.stage("ptx"):
        # Every trip count is a constant, and ptxas would spend seconds unrolling loops that are already pipelined.
        ptx = stages["ptx"](module, metadata)
        log.texts["assembly"] = ptx.replace(".address_size 64", '.address_size 64\n.pragma "nounroll";', 1)
    with log.stage("cubin"):
        cubin, report = _assemble(log.texts["assembly"], target.arch, options.opt_level)
    return Binary(
        source.name,
        cubin,
        tuple(source.arguments.values()),
        source.grid,
        block=metadata.get("num_warps", source.warps) * arch.lanes,
        cluster=source.cluster,
        shared_bytes=metadata["shared"],
        overlaps_launch=arch.overlaps_launches,
        registers=_figure(r"Used (\d+) registers", report),
        spill_bytes=_figure(r"(\d+) bytes spill stores", report),
    )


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
