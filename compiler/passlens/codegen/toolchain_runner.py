"""Runs any back end's tool chain, through the binary cache.

This is all that a builder process does, so the module imports no generator and no NumPy.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable

from passlens.codegen.artifacts import BuildLog, BuildOptions, Source
from passlens.codegen.binary_cache import compile_through_cache
from passlens.runtime.binary import Binary


def run(tool_chain: str, source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    """Returns the binary of a source, or raises BuildFailure.

    `tool_chain` names a module, which is imported only if the cache lacks the binary.
    """

    def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
        binary: Binary = importlib.import_module(tool_chain).compile_source(source, options, log)
        return binary

    if options.cache:
        return compile_through_cache(compile_source, options.cache, source, options, log)
    return compile_source(source, options, log)


# A function like `run`, which may use a builder process.
Runner = Callable[[str, Source, BuildOptions, BuildLog], Binary]
