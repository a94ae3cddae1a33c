"""The interpreter's tool chain, which compiles nothing: a kernel's source is its binary."""

from __future__ import annotations

from passlens.codegen.artifacts import BuildLog, BuildOptions, Source
from passlens.runtime.binary import Binary


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    pointers, maps = tuple(source.arguments.values()), tuple(source.maps.values())
    return Binary(source.name, source.text.encode(), pointers, source.grid, maps=maps)
