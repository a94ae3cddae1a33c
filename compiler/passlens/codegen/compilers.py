"""Hands a source to the tool chain of its architecture."""

from __future__ import annotations

from passlens.codegen.artifacts import Binary, BuildLog, BuildOptions, Source
from passlens.codegen.c import toolchain as c_toolchain
from passlens.kernels.architecture import Platform


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    if options.arch.platform is Platform.CPU:
        return c_toolchain.compile_source(source, options, log)
    if options.arch.platform is Platform.INTERPRETER:
        return Binary(source.name, source.text.encode(), tuple(source.arguments.values()), source.grid)
    from passlens.codegen.triton import toolchain  # imports Triton, which no other target needs

    return toolchain.compile_source(source, options, log)
