"""The fork server, and the builders that it forks. It imports the back ends once, and never Qt or a device."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection

from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Executable
from passlens.errors import Error
from passlens.kernels.description import Kernel
from passlens.platforms import candidate
from passlens.processes import parent_socket
from passlens.profile.record import Outcome

_MESSAGE_BYTES = 20_000


def main() -> None:
    """Forks a builder for each socket that the parent sends, and answers with its process id."""
    control = parent_socket()
    _preload(with_triton=os.environ.get("PASSLENS_PRELOAD") == "triton")
    gc.freeze()  # keeps the collector from copying the shared pages into each builder
    children: list[int] = []
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if (pid := os.fork()) == 0:
                control.close()
                try:
                    _build_until_hung_up(Connection(descriptors[0]))
                finally:
                    os._exit(0)
            os.close(descriptors[0])
            children.append(pid)
            control.sendall(pid.to_bytes(8, "little"))
    # Children are never reaped, so no id here can have passed to another process.
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _preload(with_triton: bool) -> None:
    """Imports what a back end would import on its first kernel, in every builder."""
    for module in ("c.schedules", "c.toolchain", "triton.schedules"):
        importlib.import_module(f"passlens.codegen.{module}")
    if with_triton:
        with contextlib.suppress(ImportError):  # each build then says so
            from passlens.codegen.triton import toolchain

            toolchain.warm_up()


def _build_until_hung_up(connection: Connection) -> None:
    # A failing compile prints pages of MLIR on descriptor 2. They belong in the profile.
    with tempfile.TemporaryFile(buffering=0) as noise:
        os.dup2(noise.fileno(), sys.stderr.fileno())
        while True:
            kernel, options = connection.recv()
            log = BuildLog()
            result = _build(kernel, options, log)
            if isinstance(result, BuildFailure):
                noise.seek(0)
                printed = noise.read(_MESSAGE_BYTES).decode(errors="replace")
                message = f"{result.message or ''}{printed}" or None
                result = BuildFailure(result.outcome, result.reason, message, result.obstacle)
            noise.seek(0)
            noise.truncate()
            connection.send((result, log))


def _build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable | BuildFailure:
    try:
        return candidate.build(kernel, options, log)
    except BuildFailure as failure:
        return failure
    except Error as error:
        return BuildFailure(Outcome.COMPILE_ERROR, str(error))
    except Exception as error:
        last_line = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        return BuildFailure(Outcome.COMPILE_ERROR, f"the compiler stopped: {last_line}", traceback.format_exc())


if __name__ == "__main__":
    main()
