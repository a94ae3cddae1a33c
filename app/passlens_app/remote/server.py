"""The server: it receives one job and its files, runs a worker, and stops it when the client disconnects."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import os
import queue
import select
import signal
import sys
import threading
from typing import IO, Any

from passlens.errors import Error
from passlens.profile import codec
from passlens.profile.events import RunEnded, to_line
from passlens.profile.record import RunState
from passlens.version import __version__
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.remote.bundles import with_paths
from passlens_app.remote.protocol import GREETING, PATIENCE_S, RemoteError, Submission, message
from passlens_app.remote.store import FileStore, default_root


class _ClientInput(io.RawIOBase):
    """Standard input with a timeout. It ends when the client falls silent, since a failed network closes nothing."""

    patience_s: float = PATIENCE_S

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not select.select([0], [], [], self.patience_s)[0]:
            self.patience_s = 0
            return 0
        return os.readv(0, [buffer])


def serve() -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))  # unwinds, so that the run's files are removed
    # Events wait here, since a worker that waited for a slow network would count that as compile time.
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(outbox,), daemon=True).start()
    outbox.put(b"\n" + GREETING + __version__.encode() + b"\n")
    client = _ClientInput()
    stream = io.BufferedReader(client)
    if not (line := stream.readline()).endswith(b"\n"):
        return
    submission = codec.decode(Submission, json.loads(line))
    client.patience_s = submission.patience_s
    try:
        run = WorkerRun(_receive(submission, stream, outbox))
    except Error as error:
        outbox.put(to_line(RunEnded(RunState.FAILED, str(error))))
        _await_disconnect(client)
        return
    watcher = threading.Thread(target=_cancel_on_disconnect, args=(client, run), daemon=True)
    watcher.start()
    with contextlib.closing(run.events()) as events:
        for event in events:
            outbox.put(to_line(event))
    watcher.join()  # the client hangs up once it has the last event


def _receive(submission: Submission, stream: IO[bytes], outbox: queue.SimpleQueue[bytes]) -> Job:
    """Receives the missing files, and returns the job with the paths of this machine's copies."""
    try:
        store = FileStore(default_root())
        lacking = store.lacking(submission.bundles.values())
        outbox.put(message(lacking))
        store.fill(submission.bundles.values(), lacking, stream)
        store.forget_unused()
    except OSError as error:
        raise RemoteError(
            f"The server cannot keep the model in {default_root()}: {error.strerror}. "
            "Make room there, or set XDG_CACHE_HOME on the server."
        ) from None
    paths = {role: str(store.path(bundle, bundle[0])) for role, bundle in submission.bundles.items()}
    job = with_paths(Job.from_line(submission.job), paths)
    # Each run of a sweep has a server of its own, so they share the reference through the store.
    checks = dataclasses.replace(job.checks, shared_answers=str(store.root / "answers.zip"))
    return dataclasses.replace(job, checks=checks)


def _cancel_on_disconnect(client: _ClientInput, run: WorkerRun) -> None:
    _await_disconnect(client)
    run.cancel()


def _await_disconnect(client: _ClientInput) -> None:
    with contextlib.suppress(OSError):
        while client.read(65536):
            pass


def _send_all(outbox: queue.SimpleQueue[bytes]) -> None:
    # Not through sys.stdout, whose lock a stalled write would hold while the interpreter exits.
    with contextlib.suppress(OSError):
        while True:
            data = memoryview(outbox.get())
            while data:
                data = data[os.write(1, data) :]
