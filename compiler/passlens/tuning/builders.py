"""The pool of builder processes. One that hangs or crashes costs its candidate and nothing else."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import socket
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


class Builders:
    """Starting is instant: the fork server does its imports while the caller loads the model."""

    def __init__(self, count: int, preload_triton: bool) -> None:
        self.count = count
        # With its thread pool, NumPy's BLAS would make forking unsafe.
        environment = {
            "PASSLENS_PRELOAD": "triton" * preload_triton,
            "OPENBLAS_NUM_THREADS": "1",
            "TRITON_INTERPRET": "0",
        }
        self._server, self._control = spawn("passlens.tuning.builder_process", environment)
        self._forking = threading.Lock()
        self._idle: queue.LifoQueue[Builder] = queue.LifoQueue()
        self._all = [Builder(self, f"builder {number + 1}") for number in range(count)]
        for builder in reversed(self._all):
            self._idle.put(builder)

    @property
    def alive(self) -> bool:
        return self._server.poll() is None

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
        with self._forking, theirs, contextlib.suppress(OSError):
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
            if len(answer := self._control.recv(8, socket.MSG_WAITALL)) == 8:
                return int.from_bytes(answer, "little"), Connection(ours.detach())
        ours.close()
        raise ProcessLost("the builders' fork server has ended")

    def close(self) -> None:
        for builder in self._all:
            builder.kill()
        self._server.kill()
        self._server.wait()
        self._control.close()


class Builder:
    def __init__(self, pool: Builders, lane: str) -> None:
        self._pool, self.lane = pool, lane
        self._process: tuple[int, Connection] | None = None

    def start(self) -> Connection:
        """Waits until the builder's process exists."""
        process = self._process = self._process or self._pool.fork()
        return process[1]

    def build(self, kernel: Kernel, options: BuildOptions) -> tuple[Executable | BuildFailure, BuildLog]:
        from passlens.codegen.artifacts import (
            BuildFailure,
            BuildLog,
        )  # not above: it loads NumPy before the pool starts

        connection = self.start()
        try:
            result, log = exchange(connection, (kernel, options), BUILD_TIMEOUT_S)
        except ProcessTimeout:
            result, log = (
                BuildFailure(Outcome.TIMEOUT, f"the build was stopped after {BUILD_TIMEOUT_S:g} s"),
                BuildLog(),
            )
            self.kill()
        except ProcessLost:
            result, log = BuildFailure(Outcome.COMPILE_ERROR, "the compiler crashed"), BuildLog()
            self.kill()
        return result, log

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process[0], signal.SIGKILL)
