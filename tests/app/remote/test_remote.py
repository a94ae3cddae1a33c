"""Remote runs, through a real sshd."""

import dataclasses
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest

from passlens import __version__
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile import file
from passlens.profile.events import CandidateUpdated, Progress, RunBuilder
from passlens.profile.record import Profile, RunState, Verdict
from passlens_app import resources
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.remote import bundles, ssh
from passlens_app.remote.protocol import FileEntry, RemoteError, Submission, message
from passlens_app.remote.store import FileStore
from tests.support.graphs import Model
from tests.support.sshd import Server, script
from tests.support.stand_ins.harness import RUN_STAND_IN_NCU

EAGER = Options(target="cpu", mode="eager")
LONG_JOB = Job(str(resources.ROOT / "samples/cnn.onnx"), Options(target="cpu", mode="max"), remote="gpu-box")


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("sshd"))
    yield server
    server.close()


@pytest.fixture
def server(running_server, monkeypatch):
    """Every test ends with no process left on either side, and no temporary file on the server."""
    monkeypatch.setenv("PATH", f"{running_server.bin}:{os.environ['PATH']}")
    monkeypatch.setenv("TEST_SSHD", str(running_server.folder))
    yield running_server
    running_server.install_passlens()
    wait_for(lambda: not running_server.processes())
    assert running_server.processes() == []
    assert list((running_server.folder / "tmp").iterdir()) == []


def wait_for(condition, seconds=20):
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)


def run(job, in_mid_compile=None):
    """Runs a job, and returns its run and the activities that it reported."""
    worker, builder, activities = WorkerRun(job), RunBuilder(Profile(), job.new_run()), []
    for event in worker.events():
        builder.apply(event)
        if isinstance(event, Progress):
            activities.append(event.activity)
        if in_mid_compile and isinstance(event, CandidateUpdated) and event.candidate.compile_s:
            in_mid_compile(worker)
            in_mid_compile = None
    return builder.run, activities


def sent_files(activities):
    return {activity.removeprefix("sending ").split(" · ")[0] for activity in activities if "sending " in activity}


def save_relu(path):
    m = Model()
    return m.save(path, m.Relu(m.input(4, 8)))


def test_a_sweep_from_the_command_line_opens_like_a_local_one(server, passlens_command, tmp_path):
    model, saved = save_relu(tmp_path / "it's $(touch made); a model.onnx"), tmp_path / "sweep.passlens"
    done = passlens_command("sweep", model, "--target", "cpu", "--remote", "gpu-box", "-o", saved, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    profile = file.load(saved)
    assert [run.mode for run in profile.runs] == ["eager", "balanced", "max"]
    for each in profile.runs:
        assert (each.hardware.remote, each.verification.status, each.model.path) == ("gpu-box", Verdict.PASSED, model)
        assert each.hardware.device and each.latency_us and each.command.endswith("--remote gpu-box")
        assert "void" in profile.artifacts[each.problems[0].winner.artifacts["source"]]
    assert not (tmp_path / "made").exists() and not (server.home / "made").exists()
    assert json.loads(passlens_command("show", saved, "--json").stdout)["runs"][2]["latency_ms"]["median"] > 0


def test_another_compiler_runs_there(server, small_model):
    options = Options(mode="max", dim_params={"rows": 5}, threads=1)
    checks = Checks(input_values={"x": (0.25,)})
    there, _ = run(Job(small_model, options, checks, remote="gpu-box", compiler="onnxruntime"))
    assert [(each.source, each.values) for each in there.inputs] == [("typed", "all 0.25")]
    assert (there.state, there.compiler.name) == (RunState.FINISHED, "onnxruntime")
    assert (there.hardware.remote, len(there.launches)) == ("gpu-box", 2)


def test_a_pytorch_model_is_exported_here_and_compiled_there(server, torch_models, passlens_command, tmp_path):
    model, saved = str(torch_models / "tagger.pt2"), tmp_path / "there.passlens"
    done = passlens_command("profile", model, "--target=cpu", "--mode=eager", "--remote=gpu-box", "-o", saved)
    assert done.returncode == 0, done.stderr
    (there,) = file.load(saved).runs
    assert (there.verification.status, there.hardware.remote) == ("passed", "gpu-box")
    assert (there.model.name, there.model.path, there.shapes["tokens"][1]) == ("tagger.pt2", model, 6)


def test_a_sweep_from_the_window(server, qtbot, tmp_path):
    from passlens_app.reports import writing
    from passlens_app.window.main_window import MainWindow
    from passlens_app.window.theme import application

    application()
    window = MainWindow(
        writing,
    )
    window.show()
    try:
        with qtbot.waitSignal(window.document.model_changed, timeout=180_000):
            window.files.open(Path(save_relu(tmp_path / "relu.onnx")))
        window.bar.add_host("gpu-box")
        window.bar.target.setCurrentText("cpu on gpu-box")
        window.sweep_action.trigger()
        qtbot.waitUntil(lambda: not window.compiling.busy, timeout=180_000)
        outcomes = [(run.hardware.remote, run.verification.status) for run in window.document.profile.runs]
        assert outcomes == [("gpu-box", Verdict.PASSED)] * 3
    finally:
        window.document.unsaved = False
        window.close()
        window.deleteLater()


def test_each_file_is_sent_once(server, tmp_path):
    m = Model()
    y = m.MatMul(m.input(2, 512, name="x"), m.weights(512, 512))
    (tmp_path / "data").mkdir()
    model = m.save(tmp_path / "wide.onnx", y, save_as_external_data=True, location="data/wide weights.bin")
    np.savez(tmp_path / "in.npz", x=m.feeds["x"])
    (tmp_path / "list.json").write_bytes((resources.ROOT / "tune_lists/simd128.json").read_bytes())
    options = dataclasses.replace(EAGER, tune_list=tmp_path / "list.json")
    job = Job(model, options, Checks(str(tmp_path / "in.npz"), time_reference=False), remote="gpu-box")
    (tmp_path / "renamed.onnx").symlink_to(model)
    renamed = dataclasses.replace(job, model=f"{tmp_path}/renamed.onnx")
    everything = {"wide.onnx", "data/wide weights.bin", "in.npz", "list.json"}
    for each, expected in ((job, everything), (job, set()), (renamed, set())):
        before = server.relay.bytes_sent
        result, activities = run(each)
        assert result.verification.status is Verdict.PASSED, result.error
        assert sent_files(activities) == expected
        sent = server.relay.bytes_sent - before
        assert sent > 512 * 512 * 4 if expected else sent < 20_000

    (tmp_path / "data/wide weights.bin").unlink()
    assert f"On gpu-box: Cannot open {tmp_path}/data/wide weights.bin" in run(job)[0].error


@pytest.mark.parametrize("how", ["cut", "cancel"])
def test_a_run_that_is_cut_short_keeps_what_it_measured(server, how):
    def interrupt(worker):
        running = " ".join(server.processes())
        assert all(part in running for part in ("remote.client", "ssh_config", "serve", "passlens_app.jobs.worker"))
        server.relay.cut() if how == "cut" else worker.cancel()

    result, _ = run(LONG_JOB, interrupt)
    assert result.state is (RunState.FAILED if how == "cut" else RunState.CANCELLED)
    assert how == "cancel" or "The connection to gpu-box was lost" in result.error
    assert result.compile_s is None and result.hardware.remote == "gpu-box"
    assert result.spans and any(candidate.compile_s for _, candidate in result.candidates())


def test_the_server_ends_a_run_whose_client_falls_silent(server):
    """The connection stays open and nothing is sent or read, as when a laptop's lid closes."""
    request = Submission(LONG_JOB.to_line(), bundles.collect(LONG_JOB), patience_s=3)
    with subprocess.Popen(ssh.command("gpu-box"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as client:
        client.stdin.write(message(request))
        if json.loads(next(line for line in client.stdout if line.startswith(b"["))):
            client.stdin.write((resources.ROOT / "samples/cnn.onnx").read_bytes())
        assert b"event" in client.stdout.readline()
        wait_for(lambda: "passlens_app" not in " ".join(server.processes()))
        assert "passlens_app" not in " ".join(server.processes())
        assert json.loads(client.stdout.read().splitlines()[-1]).get("state") != "finished"


@pytest.mark.parametrize(
    ("destination", "words"),
    [
        ("stranger", "host key of stranger is not known yet. Run `ssh stranger`"),
        ("behind-stranger", "host key of stranger is not known yet. Run `ssh behind-stranger`"),
        ("rekeyed", "host key of rekeyed has changed"),
        ("locked", "`ssh-copy-id locked`"),
    ],
)
def test_a_refused_login_gets_its_remedy(server, destination, words):
    known = (server.folder / "known_hosts").read_text()
    result, activities = run(dataclasses.replace(LONG_JOB, remote=destination))
    assert words in result.error
    assert not sent_files(activities)
    assert (server.folder / "known_hosts").read_text() == known


def test_a_missing_or_mismatched_passlens_gets_the_command_that_fixes_it(server, passlens_command, tmp_path):
    server.passlens.unlink()
    done = passlens_command("profile", LONG_JOB.model, "--remote", "gpu-box")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Passlens is not installed on gpu-box" in done.stderr

    script(tmp_path / "passlens/bin/passlens", "echo passlens-serve 0.0.1")
    with tarfile.open(tmp_path / f"passlens-{__version__}-linux-x86_64.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "passlens", "passlens")
    remedy = done.stderr.partition("run: ")[2].strip()
    # sshd starts in the account's real home, so the remedy must name the home that it means.
    assert remedy.split("'")[1].startswith("cd && ")
    subprocess.run(remedy, shell=True, check=True, cwd=tmp_path)
    assert f"gpu-box has Passlens 0.0.1, and this is {__version__}. To install" in run(LONG_JOB)[0].error


@pytest.mark.parametrize(
    "name", ["", "-oProxyCommand=true", "a b", "a;b", "$(a)", "`a`@b", "a@-b", "a\n", "a|b", "a:b", "a:99999"]
)
def test_a_destination_is_never_an_option_or_a_command(name):
    with pytest.raises(RemoteError, match="is not an ssh destination"):
        ssh.command(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, name) for name in ("box", "a.b@box.example", "a@b@box", "a@::1", "fe80::1%eth0")),
        ("box:2222", "-p 2222 box"),
        ("ssh://a@box:2222", "-p 2222 a@box"),
        ("u@[::1]", "u@::1"),
        ("ssh://[::1]:22", "-p 22 ::1"),
    ],
)
def test_usual_destinations_reach_ssh_as_it_takes_them(name, words):
    assert ssh.address(name) == words.split()


def test_a_host_is_reached_by_its_port_and_through_jump_hosts(server):
    for destination in (f"gpu-box:{server.relay.port}", "behind"):
        script(server.passlens, "read line; echo got $line")
        done = subprocess.run(ssh.command(destination), input="this\n", capture_output=True, text=True, timeout=60)
        assert done.stdout == "got this\n", done.stderr


def test_the_store_keeps_only_whole_files_inside_it_and_forgets_unused_ones(tmp_path):
    job, store = Job(save_relu(tmp_path / "relu.onnx")), FileStore(tmp_path / "store")
    bundle, data = bundles.collect(job)["model"], (tmp_path / "relu.onnx").read_bytes()
    with pytest.raises(RemoteError, match="no place"):
        store.lacking([[FileEntry("a/../../b", bundle[0].sha256, 1)]])
    for damaged in (data[:-1], data[::-1]):
        with pytest.raises(RemoteError, match="changed or was cut short"):
            store.fill([bundle], store.lacking([bundle]), io.BytesIO(damaged))
        assert not any(path.is_file() for path in store.root.rglob("*"))
    store.fill([bundle], store.lacking([bundle]), io.BytesIO(data))
    store.forget_unused()
    assert store.lacking([bundle]) == []
    os.utime(store.path(bundle, bundle[0]).parent, (0, 0))
    store.forget_unused()
    assert list(store.root.iterdir()) == []


def test_starting_a_remote_run_loads_no_onnx_here():
    check = "import sys, passlens_app.jobs.runner, passlens_app.remote.server; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_counters_are_read_by_the_servers_nsight_compute(server, cuda_driver_folder, small_model, tmp_path):
    script(tmp_path / "ncu", RUN_STAND_IN_NCU)
    gpu = f"export LD_LIBRARY_PATH={cuda_driver_folder} STAND_IN_LOG={tmp_path}/log PASSLENS_NCU={tmp_path}/ncu"
    script(server.passlens, f"{gpu}\n{server.passlens.read_text()}")
    options, checks = Options("cuda", "eager", dim_params={"rows": 5}), Checks(counters=True, time_reference=False)
    result, _ = run(Job(small_model, options, checks, remote="gpu-box"))
    assert [launch.counters.dram_bytes for launch in result.launches] == [1 << 20] * 2
