"""The worker process: reads one job from standard input, and sends its events on the descriptor that it is given.

It leads its own process group. When its standard input closes, whoever started it is gone, and it ends that group.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable

from passlens.compilers.choice import TORCH, compiler_named
from passlens.errors import Error
from passlens.profile.events import Event, RunEnded, to_line
from passlens.profile.record import RunState
from passlens.profile.recorder import Recorder
from passlens.pytorch.source import TorchSource
from passlens.system.resource_errors import explaining_resource_errors
from passlens_app.jobs.job import Job
from passlens_app.jobs.torch_models import with_any_export


def _profile(job: Job, send: Callable[[Event], None]) -> RunEnded:
    job, send = with_any_export(job, send)
    path = job.compiler_path or (job.torch.torch_python if job.compiler == TORCH else None)
    compiler = compiler_named(job.compiler, path, TorchSource.of(job.source))
    compiler.profile(job.model, job.options, job.checks, Recorder(job.options, send))
    return RunEnded(RunState.FINISHED)


def work(run: Callable[[Job, Callable[[Event], None]], RunEnded]) -> None:
    """Runs a worker: reads the job, runs it with `run`, sends the ending, and kills its process group."""
    channel = os.fdopen(int(sys.argv[1]), "wb")
    os.set_inheritable(channel.fileno(), False)

    def send(event: Event) -> None:
        channel.write(to_line(event))
        channel.flush()

    try:
        job = Job.from_line(sys.stdin.buffer.readline())
        threading.Thread(target=_end_with_parent, daemon=True).start()
        with explaining_resource_errors():
            ending = run(job, send)
    except Error as error:
        ending = RunEnded(RunState.FAILED, str(error))
    except Exception as error:
        ending = RunEnded(RunState.FAILED, f"Passlens has an internal error: {error}", traceback.format_exc())
    try:
        send(ending)
    finally:
        _end_group()


def _end_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    _end_group()


def _end_group() -> None:
    if os.getpgid(0) == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    work(_profile)
