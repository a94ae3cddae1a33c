"""Starts a worker for a job and reads its events. Each run is a fresh process tree, so all start equally cold."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Generator

from passlens.errors import Error
from passlens.profile.events import Event, RunEnded, from_line
from passlens.profile.record import RunState
from passlens.pytorch import store
from passlens.system.processes import child_environment, python_command
from passlens.system.resource_errors import explaining_resource_errors
from passlens_app.jobs.job import Job

_LOG_TAIL_BYTES = 4000
# These signals are no fault of Passlens. Each maps to advice for the user.
_FROM_OUTSIDE = {
    signal.SIGKILL: "The system does that when memory runs out; try smaller dimensions.",
    signal.SIGXCPU: "Raise the limit on processor time with `ulimit -t`.",
    **dict.fromkeys([signal.SIGTERM, signal.SIGHUP, signal.SIGINT], "Another program stopped it; run it again."),
}


class WorkerRun:
    """Runs one job in a worker process. One thread reads `events`; any thread or signal handler may `cancel`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._process: subprocess.Popen[bytes] | None = None
        self._cancelled = False
        self._lock = threading.RLock()  # a signal's handler may cancel in the thread that holds it

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def events(self) -> Generator[Event, None, None]:
        """Runs the job. The last event is always a RunEnded, and no process or file of the run outlives it."""
        try:
            with explaining_resource_errors():
                yield from self._events()
        except Error as error:
            yield RunEnded(RunState.FAILED, str(error))

    def cancel(self) -> None:
        self._cancelled = True
        self._kill()

    def _events(self) -> Generator[Event, None, None]:
        ending = None
        with contextlib.ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True))
            log = cleanup.enter_context(tempfile.TemporaryFile())
            reading, writing = os.pipe()
            lines = cleanup.enter_context(os.fdopen(reading, "rb"))
            with self._lock, os.fdopen(writing, "wb"):
                process = self._process = subprocess.Popen(
                    self._command(str(writing)),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                    pass_fds=[writing],
                    env=child_environment(
                        {"TMPDIR": folder, **store.shared_with_child(self._job.checks.float_model or self._job.model)}
                    ),
                    start_new_session=True,
                )
            cleanup.callback(self._reap, process)
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(self._with_shared_answers().to_line().encode())
            for line in () if self._cancelled else lines:
                if not line.endswith(b"\n"):
                    break
                if isinstance(event := from_line(line), RunEnded):
                    ending = event
                    break
                yield event
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            printed = log.read().decode(errors="replace")
        yield ending or (
            RunEnded(RunState.CANCELLED) if self._cancelled else _crash_ending(process.returncode, printed)
        )

    def _with_shared_answers(self) -> Job:
        job = self._job
        if job.remote or job.checks.shared_answers:
            return job
        return dataclasses.replace(job, checks=dataclasses.replace(job.checks, shared_answers=shared_answers_file()))

    def _command(self, descriptor: str) -> list[str]:
        if self._job.remote is None:
            return python_command("passlens_app.jobs.worker", descriptor)
        return python_command("passlens_app.remote.client", descriptor, self._job.remote)

    def _kill(self) -> None:
        with self._lock, contextlib.suppress(ProcessLookupError):
            if self._process:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        self._kill()
        with self._lock:  # once it is reaped, its id may pass to another process
            self._process = None
        process.communicate()


@functools.cache
def shared_answers_file() -> str:
    """Returns the path of the file in which this process's runs share reference outputs.

    The file is unlinked, so it disappears with the process.
    """
    with tempfile.TemporaryFile() as file:
        return f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"


def _crash_ending(status: int, printed: str) -> RunEnded:
    if status >= 0:
        return RunEnded(RunState.FAILED, f"The worker process exited with status {status}.", printed)
    killed = f"The worker process was killed by {signal.Signals(-status).name}."
    if -status in _FROM_OUTSIDE:
        return RunEnded(RunState.FAILED, f"{killed} {_FROM_OUTSIDE[signal.Signals(-status)]}")
    return RunEnded(RunState.FAILED, killed, printed)
