"""No command replaces what is not its own, and no signal or full disk loses a finished run."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import passlens
from passlens import api
from passlens.errors import CompileError
from passlens.profile import file
from passlens.profile.events import ProblemFound, RunEnded
from passlens.profile.record import Problem, RunState
from passlens.system import atomic_write
from passlens_app import cli
from passlens_app.jobs import runner
from passlens_app.terminal import progress
from tests.support.paths import RELEASE_0_1_0
from tests.support.waiting import wait_until

FINISHED, FAILED = RunEnded(RunState.FINISHED), RunEnded(RunState.FAILED, "It does not fit.")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASE_0_1_0, tmp_path, dirs_exist_ok=True)
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))


@pytest.fixture
def command(capsys):
    """Runs a command line, and returns its exit status and standard error."""

    def run(line):
        with pytest.raises(SystemExit) as ending:
            cli.main(line.split())
        return ending.value.code, capsys.readouterr().err

    return run


@pytest.fixture
def endings(monkeypatch):
    """Stands in for the workers, which end as this list says. A signal in it arrives during that run."""
    planned = []

    class Worker:
        def __init__(self, job):
            self.cancelled = False

        def cancel(self):
            self.cancelled = True

        def events(self):
            yield ProblemFound(Problem("id", "name", "matmul"))
            if isinstance(ending := planned.pop(0), signal.Signals):
                signal.raise_signal(ending)
            yield RunEnded(RunState.CANCELLED) if self.cancelled else ending

    monkeypatch.setattr(progress, "WorkerRun", Worker)
    # Under nohup, or in a shell's background, the tests inherit these as ignored.
    inherited = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)}
    yield planned
    for number, handler in inherited.items():
        signal.signal(number, handler)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def states(path):
    return [run.state for run in file.load(path).runs]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("profile model.onnx -o other.onnx", "holds no Passlens profile"),
        ("profile model.onnx -o link.passlens", "holds no Passlens profile"),
        ("sweep model.onnx -o inputs.npz", "holds no Passlens profile"),
        ("sweep model.onnx --tune-list tune-list.json -o tune-list.json", "which it is made from"),
        ("profile model.onnx other.onnx -o .", "other.passlens holds no Passlens profile"),
        ("profile model.onnx -o pipe", "not a regular file"),
        (f"profile model.onnx -o {'long' * 75}", "too long"),
        ("report finished.passlens -o tune-list.json", "holds no trace"),
        ("report finished.passlens -o weights.csv", "holds no CSV table"),
        ("report log.html -o ./log.html", "which it is made from"),
        ("diff finished.passlens finished.passlens -o log.html", "holds no HTML page"),
        ("tune-list finished.passlens -o cancelled.passlens", "holds no quick-tune list"),
        ("tune-list finished.passlens -o finished.json", "holds no quick-tune list"),
        ("window finished.passlens --screenshot model.onnx", "holds no PNG picture"),
    ],
)
def test_a_file_of_another_kind_is_refused_before_any_work(command, endings, line, said):
    for name in ("other.onnx", "other.passlens", "weights.csv"):
        shutil.copy("model.onnx", name)
    shutil.copy("run.log", "log.html")
    Path("link.passlens").symlink_to("other.onnx")
    os.mkfifo("pipe")
    before = contents()
    status, errors = command(line)
    assert (status, said in errors) == (2, True), errors
    assert contents() == before and Path("pipe").is_fifo()


@pytest.mark.parametrize("line", ["report {} -o out.csv", "report {} -o out.json", "tune-list {} -o out.json"])
def test_an_empty_file_and_an_earlier_output_are_replaced_and_keep_their_mode(command, line):
    (output := Path(line.split()[-1])).touch(0o600)
    assert [command(line.format("finished.passlens"))[0] for _ in range(2)] == [0, 0]
    assert (output.stat().st_size > 0, output.stat().st_mode & 0o777) == (True, 0o600)


def test_the_library_replaces_no_model():
    with pytest.raises(passlens.Error, match="holds no Passlens profile"):
        file.save(file.load("finished.passlens"), "model.onnx")


@pytest.mark.parametrize(
    ("planned", "status", "saved"),
    [
        ([signal.SIGINT], 130, ["cancelled"]),
        ([FINISHED, signal.SIGHUP], 129, ["finished", "cancelled"]),
        ([FINISHED, FAILED, FINISHED], 2, ["finished", "failed", "finished"]),
    ],
)
def test_incomplete_work_goes_beside_finished_runs(command, endings, planned, status, saved):
    before = Path("finished.passlens").read_bytes()
    for beside in ("finished.partial.passlens", "finished.partial-2.passlens"):
        endings += planned
        ended, errors = command("sweep model.onnx -o finished.passlens")
        assert (ended, f"Saved {beside}" in errors, states(beside)) == (status, True, saved)
    assert Path("finished.passlens").read_bytes() == before
    endings += planned
    command("sweep model.onnx -o cancelled.passlens")
    assert states("cancelled.passlens") == saved


def test_a_full_disk_sends_the_runs_elsewhere(command, endings, monkeypatch):
    def fsync(descriptor):
        if "state" not in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(atomic_write.os, "fsync", fsync)
    before = contents()
    endings.append(FINISHED)
    status, errors = command("profile model.onnx -o finished.passlens")
    assert (status, "No space left" in errors, contents()) == (2, True, before)
    assert states(errors.split()[-1]) == ["finished"]


def test_a_terminated_sweep_keeps_its_finished_run_and_leaves_nothing_else():
    words = "sweep model.onnx --dim-param rows=5 --target cpu --modes eager,max"
    sweep = psutil.Popen([sys.executable, "-m", "passlens_app", *words.split()], stderr=subprocess.PIPE, text=True)
    workers = set()
    while len(workers) < 2 and sweep.poll() is None:
        workers.update(sweep.children())
        time.sleep(0.02)
    sweep.terminate()
    errors = sweep.communicate(timeout=60)[1]
    assert (sweep.returncode, states(errors.split()[-1])) == (143, ["finished", "cancelled"]), errors
    assert not any(worker.is_running() for worker in workers)
    assert list(Path("temporary").iterdir()) == []


def test_a_doctor_that_is_killed_while_it_asks_another_python_leaves_nothing(tmp_path):
    """The window kills its doctor when it closes."""
    (python := tmp_path / "python").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\nexec cat 3>&1 > /dev/null\n")
    python.chmod(0o755)
    with subprocess.Popen([sys.executable, "-m", "passlens_app", "doctor", "--compiler-path", python]) as doctor:
        wait_until((tmp_path / "asked").exists)
        assert list(Path("temporary").iterdir())
        doctor.kill()
    wait_until(lambda: not list(Path("temporary").iterdir()))


def test_a_closed_pipe_leaves_the_verdict_alone_and_an_output_that_fails_is_named():
    diff = [sys.executable, "-m", "passlens_app", "diff", "run.log", "run.log", "--fail-on", "skipped=0", "--json"]
    reading, writing = os.pipe()
    os.close(reading)
    piped = subprocess.run(diff, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (piped.returncode, piped.stderr) == (0, "")
    with Path("run.log").open() as read_only:
        refused = subprocess.run(diff, stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert (refused.returncode, "Cannot write to standard output" in refused.stderr) == (2, True)


def test_a_tool_chain_that_fails_on_a_full_disk_is_not_blamed(monkeypatch):
    def compile_model(*_, **__):
        raise CompileError("No config could be used.")

    monkeypatch.setattr(api, "compile_model", compile_model)
    usage = shutil.disk_usage(".")
    for free, said in ((1 << 30, "No config"), (4096, "4 KiB are free.*TMPDIR")):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
        with pytest.raises(passlens.Error, match=said):
            passlens.compile("model.onnx")


def test_a_worker_that_is_killed_at_its_start_promises_nothing(command, monkeypatch):
    monkeypatch.setattr(runner, "python_command", lambda *_: ["sh", "-c", "kill -9 $$"])
    status, errors = command("sweep model.onnx -o new.passlens")
    assert (status, errors.count("killed by SIGKILL"), "kept" in errors) == (2, 1, False)
    assert not Path("new.passlens").exists()
