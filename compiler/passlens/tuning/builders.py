"""The pool of builder processes. One that hangs or crashes costs its candidate and nothing else."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from passlens.processes import ProcessLost, ProcessTimeout, exchange, spawn
from passlens.profile.record import Outcome

if TYPE_CHECKING:
    from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Executable
    from passlens.kernels.description import Kernel

BUILD_TIMEOUT_S = 120.0
# A compiler makes and frees small objects by the million. These keep freed ones at hand, and the heap from shrinking.
_MALLOC_SETTINGS = (
    "glibc.malloc.tcache_count=20000:glibc.malloc.top_pad=0x1000000:glibc.malloc.mmap_threshold=0x2000000"
)


class Builders:
    """Starting is instant: the fork server does its imports while the caller loads the model."""

    def __init__(self, count: int, preload_triton: bool) -> None:
        self.count, self._preload_triton = count, preload_triton
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._closed = False
        self._forking = threading.RLock()
        self._idle: queue.LifoQueue[Builder] = queue.LifoQueue()
        self._all = [Builder(self, f"builder {number + 1}") for number in range(count)]
        for builder in reversed(self._all):
            self._idle.put(builder)

    @property
    def alive(self) -> bool:
        return self._server is not None and self._server[0].poll() is None

    def start(self) -> socket.socket:
        """Starts the fork server, unless it is running. The first build would, too."""
        with self._forking:
            if self._closed:
                raise ProcessLost("the builders have been stopped")
            if self._server is None or not self.alive:
                # With its thread pool, NumPy's BLAS would make forking unsafe.
                environment = {
                    "PASSLENS_PRELOAD": "triton" if self._preload_triton else "",
                    "OPENBLAS_NUM_THREADS": "1",
                    "TRITON_INTERPRET": "0",
                    "TRITON_BACKENDS_IN_TREE": "1",  # or it reads the entry points of every installed package
                    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", _MALLOC_SETTINGS),
                }
                self._server = spawn("passlens.tuning.builder_process", environment)
            return self._server[1]

    @contextlib.contextmanager
    def take(self) -> Iterator[Builder]:
        """An idle builder, once there is one."""
        builder = self._idle.get()
        try:
            yield builder
        finally:
            self._idle.put(builder)

    def fork(self) -> tuple[int, Connection]:
        ours, theirs = socket.socketpair()
        with contextlib.suppress(OSError):
            with self._forking, theirs:
                socket.send_fds(self.start(), [b"."], [theirs.fileno()])
            if len(answer := ours.recv(8, socket.MSG_WAITALL)) == 8:
                return int.from_bytes(answer, "little"), Connection(ours.detach())
        ours.close()
        raise ProcessLost("the builders' fork server has ended")

    def close(self) -> None:
        self._closed = True
        for builder in self._all:
            builder.kill()
        if self._server:
            process, control = self._server
            process.kill()
            process.wait()
            control.close()


class Builder:
    def __init__(self, pool: Builders, lane: str) -> None:
        self._pool, self.lane = pool, lane
        self._process: tuple[int, Connection] | None = None

    def start(self) -> Connection:
        """Waits until the builder's process exists."""
        process = self._process = self._process or self._pool.fork()
        return process[1]

    def build(
        self, kernel: Kernel, options: BuildOptions, allowance: float = math.inf
    ) -> tuple[Executable | BuildFailure, BuildLog]:
        """`allowance` is the seconds that a tuning budget has left."""
        # Not imported above, since it would load NumPy before the pool starts.
        from passlens.codegen.artifacts import BuildFailure, BuildLog

        connection = self.start()
        try:
            result, log = exchange(connection, (kernel, options), min(BUILD_TIMEOUT_S, allowance))
            return result, log
        except ProcessTimeout:
            if allowance < BUILD_TIMEOUT_S:
                failure = BuildFailure(Outcome.OVER_BUDGET, f"the budget ended {allowance:.2f} s into its build")
            else:
                failure = BuildFailure(Outcome.TIMEOUT, f"the build was stopped after {BUILD_TIMEOUT_S:g} s")
        except ProcessLost:
            failure = BuildFailure(Outcome.COMPILE_ERROR, "the compiler crashed")
        self.kill()
        return failure, BuildLog()

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process[0], signal.SIGKILL)
