"""The client: a process that replaces the local worker, and forwards the events of a remote one.

ssh runs in its process group. Whatever ends that group closes the connection, and the server then ends the run.
"""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from passlens.profile.events import Event, Progress, RunEnded, RunUpdated, from_line
from passlens.version import __version__
from passlens_app.jobs import worker
from passlens_app.jobs.job import Job
from passlens_app.jobs.torch_models import with_export
from passlens_app.remote import bundles, ssh
from passlens_app.remote.protocol import CHUNK_BYTES, GREETING, PATIENCE_S, FileEntry, RemoteError, Submission, message
from passlens_app.remote.store import folder_name

_PROGRESS_S = 0.2


class _Connection:
    def __init__(self, destination: str, command: list[str]) -> None:
        self.destination = destination
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
        self._ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        assert self._ssh.stdin and self._ssh.stdout
        self._to_server, self._from_server = self._ssh.stdin, self._ssh.stdout

    def await_greeting(self) -> None:
        for line in self._from_server:  # login scripts may print first
            if line.startswith(GREETING):
                if (version := line.removeprefix(GREETING).decode(errors="replace").strip()) != __version__:
                    raise ssh.mismatch(self.destination, version)
                return
        raise ssh.no_greeting(self.destination, self._ssh.wait(), self._printed())

    def write(self, data: bytes) -> None:
        try:
            self._to_server.write(data)
            self._to_server.flush()
        except BrokenPipeError:
            raise self._lost() from None

    def read(self) -> bytes:
        if not (line := self._from_server.readline()).endswith(b"\n"):
            raise self._lost()
        return line

    def keep_alive(self) -> None:
        with contextlib.suppress(RemoteError):
            while True:
                time.sleep(PATIENCE_S / 6)
                self.write(b"\n")

    def _lost(self) -> RemoteError:
        self._ssh.wait()
        said = ssh.last_line(self._printed())
        return RemoteError(f"The connection to {self.destination} was lost ({said}). Run again.")

    def _printed(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")


def run_remotely(job: Job, send: Callable[[Event], None], destination: str) -> RunEnded:
    command = ssh.command(destination)
    send(Progress("hashing the model"))
    submission = Submission(job.to_line(), bundles.collect(job))
    send(Progress(f"connecting to {destination}"))
    connection = _Connection(destination, command)
    connection.await_greeting()
    connection.write(message(submission))
    line = connection.read()
    if line.startswith(b"["):
        files = {entry.sha256: (path, entry) for path, entry in _files(job, submission)}
        for sha256 in json.loads(line):
            _upload(connection, *files[sha256], send)
        threading.Thread(target=connection.keep_alive, daemon=True).start()
        send(Progress(f"starting on {destination}"))
        line = connection.read()
    while not isinstance(event := _event(line, destination), RunEnded):
        if isinstance(event, RunUpdated) and event.hardware:
            event.hardware.remote = destination
        if isinstance(event, RunUpdated) and event.model:
            event.model.path = str(Path(job.model).absolute())
        send(event)
        line = connection.read()
    if event.error:
        event.error = f"On {destination}: {_with_local_paths(event.error, job, submission)}"
    return event


def _files(job: Job, submission: Submission) -> Iterator[tuple[Path, FileEntry]]:
    for role, path in job.input_files().items():
        yield from ((path.parent / entry.name, entry) for entry in submission.bundles[role])


def _upload(connection: _Connection, path: Path, entry: FileEntry, send: Callable[[Event], None]) -> None:
    reported = 0.0
    with path.open("rb") as stream:
        while (sent := stream.tell()) < entry.size:
            if time.monotonic() - reported > _PROGRESS_S:
                reported = time.monotonic()
                send(Progress(f"sending {entry.name} · {sent / 1e6:.1f} of {entry.size / 1e6:.1f} MB"))
            if not (chunk := stream.read(min(entry.size - sent, CHUNK_BYTES))):
                raise RemoteError(f"{path} changed while it was being sent. Run again.")
            connection.write(chunk)


def _event(line: bytes, destination: str) -> Event:
    try:
        return from_line(line)
    except (ValueError, KeyError, TypeError):
        raise ssh.mismatch(destination, f"{__version__} from another build") from None


def _with_local_paths(error: str, job: Job, submission: Submission) -> str:
    """Replaces the server's paths in an error by the local ones, since the user can fix only the local files."""
    for role, path in job.input_files().items():
        folder = str(path.parent.absolute()).replace("\\", "\\\\")
        error = re.sub(rf"/\S*/{folder_name(submission.bundles[role])}", folder, error)
    return error


if __name__ == "__main__":
    worker.work(lambda job, send: run_remotely(*with_export(job, send), sys.argv[2]))
