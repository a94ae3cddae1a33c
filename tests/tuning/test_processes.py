"""Forks, signals, a full disk and helper processes that die."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading

import numpy as np
import onnx
import psutil
import pytest

import passlens
from passlens.codegen.artifacts import BuildFailure
from passlens.codegen.c import toolchain
from passlens.errors import HelperError
from passlens.profile.record import Outcome
from passlens.system import processes
from passlens.tuning import builder_pool
from tests.support.graphs import Model
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def in_a_forked_child(work):
    """Returns what `work` gives there, or the message of its error."""
    ours, theirs = multiprocessing.Pipe()

    def answer():
        try:
            theirs.send(work())
        except passlens.Error as error:
            theirs.send(str(error))

    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("is_segmented", [False, True])
def test_a_child_runs_programs_that_another_thread_was_running_at_the_fork(cache, tmp_path, is_segmented):
    m = Model()
    y = m.Relu(m.linear(m.input(48, 96), 96, 128))
    compiled = passlens.compile(m.proto(m.NonZero(y) if is_segmented else y), "cpu", "eager", cache=cache, jobs=1)
    compiled.save(tmp_path / "m.plx")
    programs, stop = [compiled, passlens.load(tmp_path / "m.plx")], threading.Event()
    (expected,) = compiled.run(m.feeds).values()

    def keep_running(program):
        while not stop.is_set():
            program.run(m.feeds)

    threads = [threading.Thread(target=keep_running, args=(program,)) for program in programs]
    for thread in threads:
        thread.start()
    try:
        for _ in range(3):
            first, second = in_a_forked_child(lambda: [x for each in programs for x in each.run(m.feeds).values()])
            np.testing.assert_array_equal([first, second], [expected, expected])
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_a_child_is_refused_its_parents_device_and_leaves_it_working():
    m = Model()
    with passlens.compile(m.proto(m.Relu(x := m.input(4, 4))), "interpreter", "eager", jobs=1) as program:
        assert "opened before the process forked" in in_a_forked_child(lambda: program.run(m.feeds))
        np.testing.assert_array_equal(*program.run(m.feeds).values(), np.maximum(m.feeds[x], 0))


STALLED_SAVE = """
import os, sys, time, passlens
program = passlens.compile(sys.argv[1], "cpu", "eager", jobs=1)
os.fsync = lambda _: time.sleep(600)
program.save(os.environ["TMPDIR"] + "/m.plx")
"""


@pytest.mark.parametrize(("awaited", "kill"), [("*/kernel.c", os.kill), ("*/kernel.c", os.killpg), (".*.tmp", os.kill)])
def test_sigterm_leaves_no_temporary_entry(dense, tmp_path, awaited, kill):
    onnx.save(dense[0], tmp_path / "m.onnx")
    (folder := tmp_path / "temporary").mkdir()
    environment = processes.child_environment({"TMPDIR": str(folder)})
    command = [sys.executable, "-c", STALLED_SAVE, tmp_path / "m.onnx"]
    with subprocess.Popen(command, env=environment, cwd=tmp_path, start_new_session=True) as caller:
        try:
            wait_until(lambda: any(folder.glob(awaited)) or any(folder.glob(".*.tmp")))
            helpers = psutil.Process(caller.pid).children(recursive=True)
        finally:
            kill(caller.pid, signal.SIGTERM)
    wait_until(lambda: not any(folder.iterdir()) and not any(map(is_running, helpers)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("owner", "helper"), [(processes, "bench_process"), (builder_pool, "fork_server")])
@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_helper_that_dies_as_it_starts_is_replaced_or_named(fresh_helpers, monkeypatch, owner, helper, is_lasting):
    spawn, killed = processes.spawn, []

    def doomed(module, environment):
        process, channel = spawn(module, environment)
        if module.endswith(helper) and (is_lasting or not killed):
            process.kill()
            killed.append(process)
        return process, channel

    monkeypatch.setattr(owner, "spawn", doomed)
    m = Model()
    proto = m.proto(m.Relu(x := m.input(4, 4)))
    if is_lasting:
        with pytest.raises(HelperError, match="died"):
            passlens.compile(proto, "cpu", jobs=1)
    else:
        np.testing.assert_array_equal(*passlens.compile(proto, "cpu", jobs=1).run(m.feeds).values(), m.feeds[x].clip(0))
    assert killed


def test_a_thread_pool_that_cannot_be_built_is_an_error(monkeypatch):
    def killed(*_):
        raise BuildFailure(Outcome.COMPILE_ERROR, "the C compiler ended with status -9")

    monkeypatch.setattr(toolchain, "_run_zig", killed)
    with pytest.raises(passlens.Error, match=r"thread pool.*status -9"):
        toolchain.thread_pool(None)


def test_loading_with_a_full_disk_is_an_error(dense, cache, tmp_path, monkeypatch):
    passlens.compile(dense[0], "cpu", "eager", cache=cache, jobs=1).save(tmp_path / "m.plx")

    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "NamedTemporaryFile", full)
    with pytest.raises(passlens.Error, match="Make room"):
        passlens.load(tmp_path / "m.plx")


@pytest.mark.parametrize("tool_chain", ["c.toolchain", "triton.nvidia", "triton.amd"])
def test_a_builder_starts_without_numpy_and_the_generators(tool_chain):
    code = f"import sys, passlens.tuning.builder_loop, passlens.codegen.{tool_chain}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "passlens.codegen.toolchain_runner" in loaded
    assert not {"numpy", "passlens.kernels"} & set(loaded)
