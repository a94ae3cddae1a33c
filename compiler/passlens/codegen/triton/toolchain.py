"""The stages of compiling Triton source that NVIDIA and AMD share. They need no GPU.

The stages are driven from here and not through `triton.compile`. That keeps Triton's disk cache out of cold profiles,
saves hashing its 400 MB library, and stops a config that needs too much shared memory before its slowest stages.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource

from passlens.architecture import Architecture, shared_memory_excess
from passlens.codegen.artifacts import Analysis, BuildFailure, BuildLog, Source
from passlens.codegen.machine_code.loops import Instruction, main_loop
from passlens.codegen.triton.module import gluon_map_type, load_function, map_type, pointer_type
from passlens.occupancy import Usage, occupancy
from passlens.profile.outcomes import SkipKind
from passlens.runtime.binary import Binary

# Line tables slow every stage down, and no debugger will open these kernels.
os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")
_MAX_THREADS = 1024  # the most threads in a block, on both vendors' GPUs

PointerAttribute = tuple[str, int]  # tells Triton a fact about a pointer argument
# The memory planner guarantees this alignment. Without the attribute, Triton vectorises no load.
_ALIGNED: PointerAttribute = ("tt.divisibility", 16)


class Lowering:
    """One source on its way through Triton's stages. The constructor runs the front end, which gives Triton IR."""

    def __init__(
        self,
        source: Source,
        arch: Architecture,
        triton_arch: str | int,
        log: BuildLog,
        pointer_attributes: Sequence[PointerAttribute] = (),
        libraries: Mapping[str, str] | None = None,
    ) -> None:
        """Parses the source into Triton IR.

        `pointer_attributes` hold for every pointer, besides its alignment. `libraries` maps the names of Triton's own
        LLVM libraries to files that replace them.
        """
        _check_block(source, arch)
        self._source, self._arch, self._log = source, arch, log
        self._stages: dict[str, Any] = {}
        self.metadata: dict[str, Any] = {}
        target = GPUTarget(arch.platform.value, triton_arch, arch.lanes)
        with log.stage("front end"):
            backend = make_backend(target)
            settings = backend.parse_options(
                {
                    "num_warps": source.warps,
                    "num_stages": source.stages,
                    "num_ctas": source.cluster,
                    "sanitize_overflow": False,
                    "extern_libs": libraries,
                    **source.options,
                }
            )
            backend.add_stages(self._stages, settings, Language.GLUON if source.is_gluon else Language.TRITON)
            self._context = ir.context()  # the context must outlive the module
            ir.load_dialects(self._context)
            backend.load_dialects(self._context)
            self._module = _syntax_tree(source, [_ALIGNED, *pointer_attributes]).make_ir(
                target, settings, backend.get_codegen_implementation(settings), backend.get_module_map(), self._context
            )

    def run(self, stage: str) -> Any:
        """Runs one of Triton's stages, and returns its output."""
        with self._log.stage(stage):
            self._module = self._stages[stage](self._module, self.metadata)
            if stage == "ttgir":
                self._log.texts["mlir"] = self._module.str_nodebug()
        return self._module

    def rewrite(self, edit: Callable[[str], str]) -> None:
        """Edits the text that the last stage produced."""
        self._module = edit(self._module)

    def to_llvm(self, canonicalise: bool = True) -> str:
        """Runs the stages up to LLVM IR and returns it.

        Raises BuildFailure if the kernel needs too much shared memory.
        """
        for stage in ("ttir", "ttgir"):
            if stage in self._stages:  # Gluon has no ttir stage
                self.run(stage)
        with contextlib.nullcontext() if canonicalise else _without_canonicalising():
            self.run("llir")
        needed, limit = self.metadata["shared"], self._arch.shared_bytes
        if needed > limit:
            raise BuildFailure.over_limit(SkipKind.SHARED_MEMORY, "needs " + shared_memory_excess(needed, limit))
        return str(self._module)

    @property
    def warps(self) -> int:
        """The warps of a block, including any that warp specialisation adds."""
        return self._source.warps * self._source.warp_groups

    def analysis(
        self, code: Sequence[Instruction], registers: int | None, static_shared_bytes: int = 0, **more_usage: int
    ) -> Analysis:
        """Returns the finished kernel's occupancy and main loop, given its code and the assembler's report."""
        shared, columns = self.metadata["shared"] + static_shared_bytes, self.metadata.get("tmem_size") or 0
        usage = Usage(self.warps, registers or 0, shared, tensor_memory_columns=columns, **more_usage)
        loop = main_loop(code, may_nest=not self._arch.is_nvidia)  # AMD's spaces have no persistent kernel
        return Analysis(occupancy(usage, self._arch) if registers is not None else None, loop)

    def binary(self, code: bytes, registers: int | None, spill_bytes: int | None) -> Binary:
        """Returns the finished code together with the launch settings that Triton chose."""
        source, metadata = self._source, self.metadata
        return Binary(
            source.name,
            code,
            tuple(source.arguments.values()),
            source.grid,
            block=self.warps * self._arch.lanes,
            cluster=source.cluster,
            shared_bytes=metadata["shared"],
            overlaps_launch=self._arch.has_dependent_launch,
            registers=registers,
            spill_bytes=spill_bytes,
            # Triton cuts a wide TMA box into narrower ones, each as wide as shared memory's swizzle pattern.
            maps=tuple(
                dataclasses.replace(each, box=tuple(chosen["block_size"]), swizzle=chosen["swizzle"])
                for each, chosen in zip(source.maps.values(), metadata.get("tensordesc_meta") or (), strict=True)
            ),
        )


@contextlib.contextmanager
def _without_canonicalising() -> Iterator[None]:
    """Leaves MLIR's canonicaliser and CSE out of a stage. On the LLVM dialect they only do slowly what LLVM does next.

    Triton has no option for this, so the functions that add those passes are patched. That is safe because a builder
    has one thread.
    """
    common = passes.common
    usual = common.add_canonicalizer, common.add_cse
    common.add_canonicalizer = common.add_cse = lambda manager: None
    try:
        yield
    finally:
        common.add_canonicalizer, common.add_cse = usual


def _check_block(source: Source, arch: Architecture) -> None:
    if source.cluster > arch.max_cluster:
        raise BuildFailure.over_limit(
            SkipKind.CANNOT_LAUNCH, f"{arch.name} cannot launch a cluster of {source.cluster} blocks"
        )
    if source.warps * arch.lanes > _MAX_THREADS:
        threads = f"{source.warps} warps of {arch.lanes} are {source.warps * arch.lanes} threads"
        raise BuildFailure.over_limit(SkipKind.CANNOT_LAUNCH, f"{threads}; the limit is {_MAX_THREADS}")


def _syntax_tree(source: Source, pointer_attributes: Sequence[PointerAttribute]) -> Any:
    pointers = tuple(source.arguments.values())
    spell_map = gluon_map_type if source.is_gluon else map_type
    signature = (
        {name: pointer_type(dtype) for name, dtype in source.arguments.items()}
        | dict.fromkeys(source.scalars, "i64")
        | {name: spell_map(pointers[each.pointer], each.box) for name, each in source.maps.items()}
    )
    attributes = {(number,): list(map(list, pointer_attributes)) for number in range(len(pointers))}
    tree = GluonASTSource if source.is_gluon else ASTSource
    return tree(load_function(source.name, source.text), signature, attrs=attributes)


def number_in_report(pattern: str, report: str) -> int | None:
    """Returns the number that the pattern's group matches in a tool's report, or None if there is no match."""
    return int(found[1]) if (found := re.search(pattern, report)) else None


def warm_up() -> None:
    """Does the set-up that each builder would do for its first kernel, once before they are forked.

    Starts no thread.
    """
    import triton.compiler.code_generator
    import triton.language.extra.cuda  # noqa: F401

    get_ptxas(90)
