"""`--counters`: Nsight Compute's output, its refusals, and a whole run against the stand-ins."""

import dataclasses
import json
import os
import select
import signal
from pathlib import Path

import pytest

from passlens.errors import CountersError
from passlens.measure import counted_run, counters, ncu
from passlens.measure.checks import Checks
from passlens.measure.counters import with_counters
from passlens.measure.profiled_run import profile_model
from passlens.options import Options
from passlens.profile import file
from passlens.profile.analysis.roofline import Ceilings
from passlens.profile.analysis.traced_replay import traced_replay
from passlens.profile.record import MEASURE_LANE, Run, RunState
from passlens.profile.record.inference import TIMESTAMPS
from passlens.profile.recorder import Recorder
from tests.support import layered
from tests.support.harness import NO_GPU
from tests.support.sshd import script
from tests.support.stand_ins.harness import RUN_STAND_IN_NCU, scenario_environment

# What Nsight Compute 2025.3.1 wrote on an H100: for the held-out cases of benchmarks/causes.py, and beside another ncu.
LOGS = Path(__file__).with_name("ncu")
REFUSED = "ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters"


@pytest.fixture
def profiled(cuda_driver_folder, passlens_command, small_model, tmp_path):
    """Profiles a model with --counters on the stand-in GPU, whose kernels compute nothing."""
    script(tool := tmp_path / "ncu", RUN_STAND_IN_NCU)

    def profile(*more, **variables):
        own = {"LD_LIBRARY_PATH": cuda_driver_folder, "PASSLENS_NCU": tool} | variables
        environment = scenario_environment(cuda_driver_folder, tmp_path, **own)
        flags = "--target", "cuda", "--mode", "eager", "--dim-param", "rows=5", "--cache", environment["KERNELS"]
        done = passlens_command(
            "profile", small_model, *flags, *more, "--counters", "-o", tmp_path / "p", env=environment
        )
        (run,) = file.load(next(tmp_path.glob("p*"))).runs
        assert run.state is RunState.FINISHED, done.stderr
        return run

    return profile


def test_real_output_is_read():
    counted = ncu.read(printed := (LOGS / "h100.log").read_text())
    assert len(counted) == 21 and ncu.failure(printed) is None
    assert all(f'"{metric}"' in printed for metric in ncu.metrics(90))
    name, spilling = counted[0]
    assert (name, spilling.duration_us, spilling.dram_bytes) == ("attention", 65.504, 56_739_584)
    assert spilling.spill_bytes == 32 * (4_281_024 + 4_213_440)
    assert (spilling.l2_hit_rate, spilling.tensor_use, spilling.achieved_occupancy) == (0.8497, 0.1331, 0.0624)
    assert list(spilling.stalls) == ["long_scoreboard", "barrier", "wait"]


def test_a_metric_that_was_not_collected_is_absent():
    _, first = ncu.read((LOGS / "h100.log").read_text().replace('"56739584"', '"n/a"'))[0]
    assert first.dram_bytes is None and first.l2_bytes == 269_844_544


def test_counters_that_another_program_holds_get_the_remedy():
    assert "Stop other profilers" in ncu.failure((LOGS / "counters-in-use.log").read_text())


def test_counters_of_other_launches_are_refused():
    with pytest.raises(CountersError, match="counted 21 launches, which are not the model's 7"):
        with_counters(layered.run(), (LOGS / "h100.log").read_text())


@pytest.mark.parametrize(
    "printed",
    ["", "Usage: ncu", '"ID","x"\n"0","1"', '"ID","Kernel Name"\n"0","k"', '"' + "x" * 10**6],
    ids=["nothing", "usage", "no names", "no metrics", "endless"],
)
def test_output_that_is_no_table_of_counters_is_refused(printed):
    with pytest.raises(CountersError, match=r"printed no counters|cannot be read"):
        with_counters(layered.run(), printed)


def test_counters_are_read_after_the_timing(profiled):
    run = profiled("--layer-errors")  # which need the program that the counters close
    assert [launch.counters.dram_bytes for launch in run.launches] == [1 << 20] * 2
    steps = {span.name: span for span in run.spans if span.lane == MEASURE_LANE}
    assert max(span.end for name, span in steps.items() if name.startswith("time_")) <= steps["trace_replay"].start
    assert steps["trace_replay"].end <= steps["read_counters"].start
    assert "cupti" in run.unknown[TIMESTAMPS].lower()  # the real CUPTI cannot trace the stand-in


def test_cancelling_the_counters_keeps_the_ceilings(monkeypatch, small_model):
    def cancel(tool, folder, run, skipped):
        assert (folder / counted_run.PROGRAM).exists()
        raise KeyboardInterrupt

    monkeypatch.setenv("PASSLENS_NCU", "true")
    monkeypatch.setattr(Run, "on_nvidia", True)
    monkeypatch.setattr("passlens.measure.timestamps.record_timestamps", lambda *_: None)
    monkeypatch.setattr("passlens.measure.ceilings.measure_ceilings", lambda _: Ceilings(1e14, 1e12, "f32", 1.0))
    monkeypatch.setattr("passlens.measure.counters._profiled", cancel)
    recorder = Recorder(options := Options("cpu", "eager", dim_params={"rows": 2500}))
    with pytest.raises(KeyboardInterrupt):
        profile_model(small_model, options, Checks(counters=True), recorder)
    assert recorder.run.hardware.peak_flops == 1e14


def test_a_refused_permission_gets_the_remedy_and_costs_nothing_else(profiled):
    run = profiled(STAND_IN_REFUSAL=REFUSED)
    assert any("NVreg_RestrictProfilingToAdminUsers=0" in warning for warning in run.warnings)
    assert run.latency_us and all(x.time_us is not None and not x.counters for x in run.launches)


def test_a_hung_tool_is_stopped_with_its_program(monkeypatch, tmp_path):
    """The program waits for inputs that never come. The shell around it outlives the tool, and reports its end."""
    (tmp_path / counted_run.PROGRAM).touch()
    for pipe in counted_run.INPUTS, "status":
        os.mkfifo(tmp_path / pipe)
    skip_flags = 'while [ "$1" != --log-file ]; do shift; done; shift 2'
    script(tool := tmp_path / "ncu", f'{skip_flags}; ("$@"; echo $? > "{tmp_path}/status") 2> /dev/null & wait')
    status = os.open(tmp_path / "status", os.O_RDWR)
    monkeypatch.setattr(counters, "time_limit", lambda *_: 1)
    with pytest.raises(CountersError, match="did not finish within 1 s"):
        counters._profiled(str(tool), tmp_path, dataclasses.replace(layered.run(), target="cuda:sm_90"), 0)
    assert select.select([status], [], [], 60)[0]
    assert int(os.read(status, 8)) == 128 + signal.SIGALRM
    os.close(status)


def test_a_missing_tool_gets_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("PASSLENS_NCU", raising=False)
    monkeypatch.setattr(ncu, "_PLACES", ())
    with pytest.raises(CountersError, match=r"not installed.*PASSLENS_NCU"):
        ncu.find()
    monkeypatch.setenv("PASSLENS_NCU", str(tmp_path / "none"))
    with pytest.raises(CountersError, match="cannot be run") as caught:
        ncu.find()
    assert str(tmp_path) not in str(caught.value)  # it becomes a warning, which reports show


def test_a_tool_that_cannot_start_is_named_without_its_folder(tmp_path):
    (tmp_path / counted_run.PROGRAM).touch()
    (tool := tmp_path / "ncu").touch(0o755)
    with pytest.raises(CountersError, match=r"^Nsight Compute cannot be started: [^/]*$"):
        counters._profiled(str(tool), tmp_path, dataclasses.replace(layered.run(), target="cuda:sm_90"), 0)


def test_another_target_only_gets_a_warning(command, small_model):
    flags = "--target", "cpu", "--compile-only", "--mode", "eager", "--dim-param", "rows=5", "--counters", "--json"
    status, out, _ = command("profile", small_model, *flags)
    assert status == 0
    assert any("NVIDIA GPU" in warning for warning in json.loads(out)["runs"][0]["warnings"])


def test_metrics_that_a_gpu_lacks_are_not_asked_for():
    hopper, orin, blackwell = (set(ncu.metrics(capability)) for capability in (90, 87, 120))
    assert {name.split("__")[0] for name in hopper - orin if "gmma" not in name} == {"dram"}
    assert sorted(name.split("stalled_")[1].split("_per")[0] for name in hopper - blackwell) == ["gmma", "imc_miss"]


@pytest.mark.skipif(NO_GPU is not None, reason=NO_GPU or "")
def test_cuda_gives_timestamps_and_counters(passlens_command, small_model, tmp_path):
    flags = "--target", "cuda", "--mode", "eager", "--dim-param", "rows=4096", "--counters"
    assert passlens_command("profile", small_model, *flags, "-o", tmp_path / "p.passlens").returncode == 0
    (run,) = file.load(tmp_path / "p.passlens").runs
    assert all(start < end for start, end in traced_replay(run).launches)
    if refusals := [each for each in run.warnings if "not installed" in each or "administrators" in each]:
        pytest.skip(refusals[0])
    assert run.launches[0].counters.l2_bytes >= 4096 * 24 * 4  # its input
    assert all(launch.counters.stalls for launch in run.launches)
