"""Builds C into a shared library with the `ziglang` wheel, so that no system compiler is needed."""

from __future__ import annotations

import functools
import importlib.resources
import importlib.util
import os
import platform
import subprocess
from pathlib import Path

from passlens.codegen.artifacts import BinaryCache, BuildFailure, BuildLog, BuildOptions, Source
from passlens.codegen.cache_folder import EntryKind, key_of
from passlens.errors import HelperError, TargetError
from passlens.profile.outcomes import Outcome
from passlens.runtime.binary import Binary
from passlens.system import temporary

# With AVX-512, clang would copy short rows a column at a time, by scatters that take ten times as long as plain stores.
_PROCESSOR = "native+prefer_no_scatter" if platform.machine() == "x86_64" else "native"
# Without headers or a C library, zig has nothing of its own to build first. The few library calls that remain are
# resolved against the loading process.
_FLAGS = [
    *("-target", f"{platform.machine()}-linux-none", f"-mcpu={_PROCESSOR}", "-g0", "-w", "-fPIC", "-shared"),
    *("-nostdlib", "-fno-stack-protector", "-fno-sanitize=all", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing"),
    *("-ffp-contract=fast", "-fno-trapping-math"),
]


@functools.cache
def zig_path() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise TargetError("The cpu target builds its kernels with ziglang, which is missing. Run: pip install ziglang")
    return Path(spec.origin).with_name("zig")


def thread_pool(cache: BinaryCache | None) -> bytes:
    """Returns the shared library that launches the cpu target's kernels, from the cache if it is there."""
    text = importlib.resources.files(__package__).joinpath("thread_pool.c").read_text()
    if cache is None:
        return _build_thread_pool(text)
    key = key_of(text, cache.tools)
    if (code := cache.folder.read(EntryKind.BINARIES, key)) is None:
        cache.folder.write(EntryKind.BINARIES, key, code := _build_thread_pool(text))
    return code


def _build_thread_pool(text: str) -> bytes:
    try:
        return _run_zig(text, 3)
    except BuildFailure as failure:
        raise HelperError(
            f"The cpu target's thread pool cannot be built: {failure.reason}. Try again, or run `passlens doctor`."
        ) from failure


def _run_zig(text: str, opt_level: int) -> bytes:
    """Compiles C to a shared library. Zig gets a temporary cache of its own, so that every build is cold."""
    with temporary.shared_watch() as watch, temporary.folder() as folder:
        Path(folder, "kernel.c").write_text(text)
        done = subprocess.run(
            [zig_path(), "cc", *_FLAGS, f"-O{opt_level}", "kernel.c", "-o", "kernel.so"],
            cwd=folder,
            env={**os.environ, "ZIG_GLOBAL_CACHE_DIR": str(folder), "ZIG_LOCAL_CACHE_DIR": str(folder)},
            pass_fds=watch.descriptors,  # the watcher must wait for zig, which would otherwise recreate the folder
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise BuildFailure(
                Outcome.COMPILE_ERROR, f"the C compiler ended with status {done.returncode}", done.stderr
            )
        return Path(folder, "kernel.so").read_bytes()


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    with log.stage("clang"):
        code = _run_zig(source.text, options.opt_level)
    return Binary(source.name, code, tuple(source.arguments.values()), source.grid, shared_bytes=source.scratch_bytes)
