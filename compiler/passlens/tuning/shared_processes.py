"""Keeps the builders and the device process alive between compiles, and stops them when this process exits."""

from __future__ import annotations

import atexit
import os

from passlens.system.forks import ProcessLock
from passlens.tuning.bench import Bench
from passlens.tuning.builder_pool import BuilderPool

# The keys hold the process id, since a forked child must not talk to its parent's helpers.
_builders: dict[tuple[int, int, bool], BuilderPool] = {}
_benches: dict[tuple[int, str, int | None], Bench] = {}
_lock = ProcessLock()


def builders(count: int, preload_triton: bool) -> BuilderPool:
    with _lock:
        return _builders.setdefault((os.getpid(), count, preload_triton), BuilderPool(count, preload_triton))


def bench(target: str, threads: int | None) -> Bench:
    with _lock:
        return _benches.setdefault((os.getpid(), target, threads), Bench(target, threads))


@atexit.register
def stop() -> None:
    """Stops all helper processes. The next compile starts new ones."""
    with _lock:
        helpers: list[tuple[int, BuilderPool | Bench]] = [(key[0], pool) for key, pool in _builders.items()]
        helpers += [(key[0], process) for key, process in _benches.items()]
        _builders.clear()
        _benches.clear()
    for owner, helper in helpers:
        if owner == os.getpid():
            helper.close()
