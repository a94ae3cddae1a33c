"""The stages of compiling Triton source that both vendors share. Needs no GPU.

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
from passlens.codegen.artifacts import BuildFailure, BuildLog, Source
from passlens.codegen.triton.module import gluon_map_type, load_function, map_type, pointer_type
from passlens.profile.outcomes import SkipKind
from passlens.runtime.binary import Binary

# Line tables slow every stage down, and no debugger will open these kernels.
os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")
_MAX_THREADS = 1024  # of a block, on both vendors' GPUs

PointerAttribute = tuple[str, int]  # an attribute of a pointer argument
# Without the alignment, which the memory planner keeps, every load is a scalar one.
_ALIGNED: PointerAttribute = ("tt.divisibility", 16)


class Lowering:
    """One source on its way through Triton's stages. It starts as Triton's IR."""

    def __init__(
        self,
        source: Source,
        arch: Architecture,
        triton_arch: str | int,
        log: BuildLog,
        pointer_attributes: Sequence[PointerAttribute] = (),
        libraries: Mapping[str, str] | None = None,
    ) -> None:
        """`pointer_attributes` are those that hold for every pointer, besides its alignment.

        `libraries` are files of LLVM code, by the names of those of Triton's own that they replace.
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
                }
            )
            backend.add_stages(self._stages, settings, Language.GLUON if source.is_gluon else Language.TRITON)
            self._context = ir.context()  # the module lives in it
            ir.load_dialects(self._context)
            backend.load_dialects(self._context)
            self._module = _syntax_tree(source, [_ALIGNED, *pointer_attributes]).make_ir(
                target, settings, backend.get_codegen_implementation(settings), backend.get_module_map(), self._context
            )

    def run(self, stage: str) -> Any:
        """Takes the kernel through one of Triton's stages, and gives what that makes."""
        with self._log.stage(stage):
            self._module = self._stages[stage](self._module, self.metadata)
            if stage == "ttgir":
                self._log.texts["mlir"] = self._module.str_nodebug()
        return self._module

    def rewrite(self, edit: Callable[[str], str]) -> None:
        """Changes the text that the last stage made."""
        self._module = edit(self._module)

    def to_llvm(self, canonicalise: bool = True) -> str:
        """The stages that both vendors have. After them, the kernel's shared memory is known."""
        for stage in ("ttir", "ttgir"):
            if stage in self._stages:  # Gluon starts at the second
                self.run(stage)
        with contextlib.nullcontext() if canonicalise else _without_canonicalising():
            self.run("llir")
        needed, limit = self.metadata["shared"], self._arch.shared_bytes
        if needed > limit:
            raise BuildFailure.over_limit(SkipKind.SHARED_MEMORY, "needs " + shared_memory_excess(needed, limit))
        return str(self._module)

    def binary(self, code: bytes, registers: int | None, spill_bytes: int | None) -> Binary:
        source, metadata = self._source, self.metadata
        return Binary(
            source.name,
            code,
            tuple(source.arguments.values()),
            source.grid,
            block=metadata.get("num_warps", source.warps) * self._arch.lanes,
            cluster=source.cluster,
            shared_bytes=metadata["shared"],
            overlaps_launch=self._arch.has_dependent_launch,
            registers=registers,
            spill_bytes=spill_bytes,
            # Triton cuts a wide box into strips, one for each swizzled stretch of shared memory.
            maps=tuple(
                dataclasses.replace(each, box=tuple(chosen["block_size"]), swizzle=chosen["swizzle"])
                for each, chosen in zip(source.maps.values(), metadata.get("tensordesc_meta") or (), strict=True)
            ),
        )


@contextlib.contextmanager
def _without_canonicalising() -> Iterator[None]:
    """Leaves MLIR's canonicaliser and CSE out of a stage. On LLVM's dialect they only do slowly what LLVM does next.

    Triton has no option for it: it lists a stage's passes with these functions. A builder has one thread.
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
    """The number that a tool's report has in the pattern's group."""
    return int(found[1]) if (found := re.search(pattern, report)) else None


def warm_up() -> None:
    """Does once, before builders are forked, what each would do on its first kernel. Starts no thread."""
    import triton.compiler.code_generator
    import triton.language.extra.cuda  # noqa: F401

    get_ptxas(90)
