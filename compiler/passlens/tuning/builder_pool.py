"""The pool of builder processes, as the compile sees it. A builder that hangs or crashes fails only its candidate.

`fork_server.py` starts each builder, and `builder_loop.py` is what a builder runs.
"""

from __future__ import annotations

import contextlib
import math
import os
import queue
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Source
from passlens.errors import HelperError
from passlens.profile.record import Outcome
from passlens.runtime.binary import Binary
from passlens.system.processes import ProcessLost, ProcessTimeout, exchange, spawn

BUILD_TIMEOUT_S = 120.0
# A compiler allocates millions of small objects. These settings cache freed ones, and keep the heap from shrinking.
_MALLOC_SETTINGS = (
    "glibc.malloc.tcache_count=20000:glibc.malloc.top_pad=0x1000000:glibc.malloc.mmap_threshold=0x2000000"
)


class BuilderPool:
    """A fixed number of builders, each started on first use.

    `start` returns at once: the fork server does its imports while the caller loads the model.
    """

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
        """Starts the fork server unless it is running, and returns its socket. The first build also calls this."""
        with self._forking:
            if self._closed:
                raise HelperError("The builders were stopped during the compile. Compile again.")
            if self._server is None or not self.alive:
                environment = {
                    "PASSLENS_PRELOAD": "triton" if self._preload_triton else "",
                    "TRITON_INTERPRET": "0",
                    "TRITON_BACKENDS_IN_TREE": "1",  # skips reading the entry points of every installed package
                    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", _MALLOC_SETTINGS),
                }
                self._server = spawn("passlens.tuning.fork_server", environment)
            return self._server[1]

    @contextlib.contextmanager
    def take(self) -> Iterator[Builder]:
        """Waits for an idle builder, and reserves it for the block."""
        builder = self._idle.get()
        try:
            yield builder
        finally:
            self._idle.put(builder)

    def fork(self) -> tuple[int, Connection]:
        """Starts a builder. A fork server that has died is replaced once."""
        if process := self._ask_for_builder() or self._ask_for_builder():
            return process
        raise HelperError(
            "The process that starts the builders has died twice. Check that the machine has memory to spare, and run "
            "`passlens doctor`."
        )

    def _ask_for_builder(self) -> tuple[int, Connection] | None:
        ours, theirs = socket.socketpair()
        with self._forking, theirs:
            control, server = self.start(), self._server
            with contextlib.suppress(OSError):
                socket.send_fds(control, [b"."], [theirs.fileno()])
        with ours, contextlib.suppress(OSError):
            if len(answer := ours.recv(8, socket.MSG_WAITALL)) == 8:
                return int.from_bytes(answer, "little"), Connection(ours.detach())
        if server:  # its sockets close a moment before it counts as dead
            server[0].kill()
            server[0].wait()
        return None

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
    """A handle on one builder process, which is replaced if it dies."""

    def __init__(self, pool: BuilderPool, track: str) -> None:
        self._pool, self.track = pool, track
        self._process: tuple[int, Connection] | None = None

    def start(self) -> Connection:
        """Starts the builder's process unless it is running, and returns the connection to it."""
        process = self._process = self._process or self._pool.fork()
        return process[1]

    def run(
        self, tool_chain: str, source: Source, options: BuildOptions, log: BuildLog, deadline: float = math.inf
    ) -> Binary:
        """Compiles a source in the builder. Raises BuildFailure. `deadline` is the end of a tuning budget."""
        request = (tool_chain, source, options)
        answer = self._ask(request, deadline)
        if answer is None:
            # The builder may have died while idle, or because of an earlier build. So try once more in a fresh one.
            answer = self._ask(request, deadline)
        if answer is None:
            raise BuildFailure(Outcome.COMPILE_ERROR, "the compiler crashed")
        result, its_log = answer
        log.add(its_log)
        if isinstance(result, Binary):
            return result
        raise result

    def _ask(self, request: object, deadline: float) -> tuple[Binary | BuildFailure, BuildLog] | None:
        """Sends a request and returns the answer, or None if the process dies first."""
        connection, allowance = self.start(), max(deadline - time.monotonic(), 0.0)
        try:
            result, log = exchange(connection, request, min(BUILD_TIMEOUT_S, allowance))
        except ProcessTimeout:
            self.kill()
            raise _out_of_time(allowance) from None
        except ProcessLost:
            self.kill()
            return None
        return result, log

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process[0], signal.SIGKILL)


def _out_of_time(allowance: float) -> BuildFailure:
    if allowance < BUILD_TIMEOUT_S:
        return BuildFailure(Outcome.OVER_BUDGET, f"the budget ended {allowance:.2f} s into its build")
    return BuildFailure(Outcome.TIMEOUT, f"the build was stopped after {BUILD_TIMEOUT_S:g} s")
