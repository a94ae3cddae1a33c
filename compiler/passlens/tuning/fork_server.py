"""The process from which builders are forked. It imports a tool chain once, and never NumPy, Qt or a device."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import socket
from multiprocessing.connection import Connection

from passlens.system.processes import parent_socket


def main() -> None:
    """Forks a builder for each socket that the parent sends. The builder writes its process id to that socket."""
    control = parent_socket()
    gc.disable()  # collections would take a fifth of the import time, which the first builds wait for
    from passlens.tuning.builder_loop import build_until_hung_up

    _preload(with_triton=os.environ.get("PASSLENS_PRELOAD") == "triton")
    gc.freeze()  # keeps the collector from copying the shared pages into each builder
    gc.enable()
    children: list[int] = []
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if (pid := os.fork()) == 0:
                control.close()
                try:
                    os.write(descriptors[0], os.getpid().to_bytes(8, "little"))
                    build_until_hung_up(Connection(descriptors[0]))
                finally:
                    os._exit(0)
            os.close(descriptors[0])
            children.append(pid)
    # Children are never reaped, so no id here can have passed to another process.
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _preload(with_triton: bool) -> None:
    """Imports what every builder would import on its first kernel."""
    with contextlib.suppress(ImportError):  # each build then reports the error
        if with_triton:
            from passlens.codegen.triton import toolchain

            toolchain.warm_up()
        else:
            importlib.import_module("passlens.codegen.c.toolchain")


if __name__ == "__main__":
    main()
