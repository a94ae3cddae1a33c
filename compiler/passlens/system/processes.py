"""Starts helper processes and talks to them over a socket. They inherit no state, and end with their parent."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import passlens
from passlens.errors import Error
from passlens.system.resource_errors import explaining_resource_errors


class ProcessLost(Exception):
    """A helper process died before it answered."""


class ProcessTimeout(ProcessLost):
    """A helper process did not answer in time."""


def usable_cores() -> int:
    """Returns the number of cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, round(int(quota) / int(period))))
    return cores


def python_command(module: str, *arguments: str) -> list[str]:
    """Returns the command that runs `module` in this interpreter, without the working directory on its path."""
    return [sys.executable, "-P", "-m", module, *arguments]


def child_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns an environment in which a child imports the same packages as this process."""
    # Without -P, the first entry is the script's folder or the working directory, whose files could hide a package.
    entries = sys.path if sys.flags.safe_path else sys.path[1:]
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in entries if entry)
    here = str(Path(passlens.__file__).resolve().parents[1])  # the folder that holds the package
    if here not in path.split(os.pathsep):
        path = os.pathsep.join([here, path])
    return {**os.environ, "PYTHONPATH": path, **(extra or {})}


def spawn(module: str, environment: Mapping[str, str] | None = None) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Runs `module` in a new interpreter, which inherits neither Qt nor a device. It calls `parent_socket`."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            python_command(module, str(theirs.fileno())),
            pass_fds=[theirs.fileno()],
            env=child_environment(environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    return process, ours


def parent_socket() -> socket.socket:
    """Returns the socket to the parent, in a process that `spawn` started. It also leaves Ctrl-C to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return socket.socket(fileno=int(sys.argv[1]))


def exchange(connection: Connection, request: object, timeout: float | None) -> Any:
    """Sends a request and returns its answer."""
    try:
        connection.send(request)
        if not connection.poll(timeout):
            raise ProcessTimeout(f"no answer within {timeout:g} s")
        return connection.recv()
    except (EOFError, OSError) as error:
        raise ProcessLost("the process ended") from error


class Service:
    """A proxy for an object in another process. `module` must call `serve` on that object."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        self._process, channel = spawn(module, environment)
        self._connection = Connection(channel.detach())
        self._lock = threading.Lock()
        self._posted: collections.deque[tuple[str, tuple[object, ...]]] = collections.deque()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Calls a method in the other process, and raises its errors here. A lost process is not used again."""
        with self._lock:
            try:
                while self._posted:
                    exchange(self._connection, self._posted.popleft(), timeout)
                failure, result = exchange(self._connection, (method, arguments), timeout)
            except BaseException as error:
                self.close()
                if type(error) is ProcessLost:
                    raise ProcessLost(_describe_exit(self._process.returncode)) from None
                raise
        if failure is not None:
            raise failure
        return result

    def post(self, method: str, *arguments: object) -> None:
        """Queues a call to be sent before the next one. This is safe in a finalizer, which may interrupt a call."""
        self._posted.append((method, arguments))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def serve(service: object) -> None:
    """Answers a `Service`'s calls until the parent hangs up."""
    connection = Connection(parent_socket().detach())
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            answer: tuple[Exception | None, object]
            try:
                with explaining_resource_errors():
                    answer = None, getattr(service, method)(*arguments)
            except Error as error:
                answer = error, None
            except Exception:
                answer = RuntimeError(traceback.format_exc()), None
            connection.send(answer)


def _describe_exit(status: int) -> str:
    return f"the process died of {signal.Signals(-status).name}" if status < 0 else f"the process exited ({status})"
