"""What a run measures of the machine's other work, and what the gate makes of it. benchmarks/gate.py has real runs."""

import itertools
import json
import os
import types

import pytest
from cuda.bindings import driver, nvml

from passlens.measure import cpu_load, gpu_load, timing
from passlens.measure.timing import measure_launches
from passlens.profile import file
from passlens.profile.analysis import tradeoff
from passlens.profile.diff.comparison import Comparison
from passlens.profile.diff.gate import Limit
from passlens.profile.record import Disturbance, Profile, Timing
from passlens.profile.text import gate_messages, run_warnings
from passlens.profile.text.cause_rows import cause_rows
from passlens.profile.text.diff_tables import caveats
from passlens.profile.text.verdict import verdict
from passlens.runtime import gpus
from passlens_app import cli
from tests.support import records


def stretch(seconds, busy, **more):
    """Returns the disturbance on two cores, which a busy machine shares with two other programs."""
    if busy:
        return Disturbance(seconds, 0.8 * seconds, 0.8 * seconds, 1.2 * seconds, 0, **more)
    return Disturbance(seconds, 1.5 * seconds, 0.3 * seconds, 0.01, 0.01, **more)


def run(compile_s=4.0, us=500.0, busy=False, target="cpu", **more):
    made = records.run(records.problem("p", {"h": us}, build_s=0.0), passes={"all": compile_s - 0.1}, target=target)
    made.compile_disturbance, made.timing_disturbance = stretch(compile_s, busy), stretch(2, busy, **more)
    return made


def judged(text, base, new):
    limit, comparison = Limit.parse(text), Comparison(base, new)
    return "tripped" if gate_messages.breach(limit, comparison) else gate_messages.doubt(limit, comparison) or "passed"


@pytest.mark.parametrize(
    ("limit", "base", "new", "expected"),
    [
        ("latency=5%", run(), run(us=575), "tripped"),
        ("latency=5%", run(), run(us=520), "passed"),
        ("latency=5%", run(), run(us=1400, busy=True), "the new run was disturbed"),
        ("latency=5%", run(), run(us=510, busy=True), "passed"),
        ("latency=5%", run(us=1400, busy=True), run(us=575), "the baseline was disturbed"),
        ("latency=5%", run(), run(us=50_000, busy=True), "tripped"),
        ("latency=5%", run(pace_us=10), run(us=575, pace_us=11.5), "the new run was disturbed"),
        ("latency=5%", run(), run(us=528), "allowed for noise"),
        ("latency=5%", run(us=600, pace_us=13), run(us=575, pace_us=10), "the baseline was disturbed"),
        ("latency=5%", run(pace_us=11.5), run(us=575, pace_us=10), "tripped"),
        ("latency=5%", run(target="cuda:sm_90"), run(us=575, target="cuda:sm_90", busy=True), "tripped"),
        ("latency=5%", run(target="cuda:sm_90"), run(us=900, target="cuda:sm_90", gpu_users=1), "was disturbed"),
        ("latency=5%", run(target="cuda:sm_90"), run(us=600, target="cuda:sm_90", gpu_clock=0.8), "was disturbed"),
        ("compile-time=20%", run(), run(7.0), "tripped"),
        ("compile-time=20%", run(), run(7.0, busy=True), "the new run was disturbed"),
        ("compile-time=20%", run(7.0, busy=True), run(56.0, busy=True), "tripped"),
    ],
)
def test_the_gate_trips_only_on_what_no_disturbance_explains(limit, base, new, expected):
    assert expected in judged(limit, base, new)


@pytest.mark.parametrize(
    ("shared_us", "tuned_us", "mode", "target", "is_slower"),
    [
        (960, 240, "max", "cpu", False),  # all kernels are a fifth slower
        (800, 400, "max", "cpu", True),  # only the one that tuning changed is
        (960, 240, "balanced", "cpu", True),
        (960, 240, "max", "cuda:sm_90", True),
    ],
)
def test_a_mode_is_not_blamed_for_kernels_that_it_left_alone(shared_us, tuned_us, mode, target, is_slower):
    base = records.run(records.problem("shared", {"h": 800}), records.problem("tuned", {"h": 200}), target=target)
    problems = records.problem("shared", {"h": shared_us}), records.problem("tuned", {"other": tuned_us})
    new = records.run(*problems, mode=mode, target=target)
    for each in (base, new):
        each.timing_disturbance = stretch(2, busy=False, pace_us=10)
    assert (judged("latency=5%", base, new) == "tripped") is is_slower
    notes = " ".join(caveats(Comparison(base, new)))
    assert ("both runs share were at least 20.0% slower in the new run" in notes) is not is_slower


def test_a_disturbed_run_says_so_and_nothing_else_is_blamed():
    quiet, busy = run(), run(7.0, 1400, busy=True)
    assert run_warnings.warnings(quiet) == []
    assert ["other programs used 1.2 cores" in warning for warning in run_warnings.warnings(busy)] == [True, True]
    assert verdict(Comparison(quiet, busy)) == (
        "Compile time is inconclusive (+75%): the new run was disturbed; "
        "latency is inconclusive (+180.0%), since the new run was disturbed."
    )
    (cause,) = cause_rows(Comparison(quiet, busy))
    assert (cause.title, cause.seconds) == ("may be due to a busy machine", pytest.approx(3))
    busy.mode = "max"
    first, second = tradeoff.points([quiet, busy])
    assert not first.beats(second)
    quiet.latency = Timing([[500.0]] * 7 + [[800.0]] * 20)
    assert "drifted" in run_warnings.warnings(quiet)[0]


def test_a_flag_makes_the_inconclusive_fail(tmp_path, capsys):
    for name, each in (("quiet", run()), ("busy", run(7.0, busy=True))):
        file.save(Profile([each]), tmp_path / f"{name}.passlens")
    words = ["diff", f"{tmp_path}/quiet.passlens", f"{tmp_path}/busy.passlens", "--fail-on", "compile-time=20%"]
    for flags, status in (([], "0"), (["--fail-inconclusive"], "1")):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            cli.main([*words, *flags, "--json"])
        document = json.loads(capsys.readouterr().out)
        assert document["failures"] == [] and "quiet machine" in document["inconclusive"][0]


def test_the_latency_is_that_of_the_quiet_rounds_and_the_percentiles_are_of_all():
    clock = itertools.cycle([500.0] * 200 + [900.0] * 800)
    measured = timing.measure_latency(lambda count: list(itertools.islice(clock, count)), on_cpu=True)
    assert (measured.median, measured.usual, measured.percentile(99)) == (500, 900, 900)
    assert len(timing.measure_latency(lambda count: [2e6] * count, on_cpu=True).rounds) == 7
    assert [Timing([list(range(1, n + 1))]).percentile(99) for n in (99, 100, 1000)] == [None, 99, 990]


def test_other_programs_are_told_from_the_runs_own_processes(tmp_path, monkeypatch):
    def write(busy, stolen, own, waiting_ns):
        cores = (f"cpu{number} {busy} 0 0 999 0 0 0 {stolen} 0 0" for number in range(3))
        (tmp_path / "stat").write_text("\n".join(["cpu 1 1 1 1 1 1 1 1", *cores]))
        for pid, parent in ((os.getpid(), 1), (10**7, os.getpid()), (10**7 + 1, 10**7), (10**7 + 2, 1)):
            (task := tmp_path / f"{pid}/task/{pid}").mkdir(parents=True, exist_ok=True)
            (task / "schedstat").write_text(f"{own * 10**7} {waiting_ns} 1")
            (tmp_path / f"{pid}/stat").write_text(f"{pid} (a) b) R {parent} {'0 ' * 9}{own} 0 0 0 20")

    monkeypatch.setattr(cpu_load, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    assert cpu_load.LoadWatch().disturbance() is None
    write(100, 0, 0, 0)
    watch = cpu_load.LoadWatch()
    write(300, 10, 50, 10**9)
    found = watch.disturbance()
    assert (found.own_s, found.other_s, found.waited_s, found.stolen_s) == (1.5, 2.5, 3.0, 0.1)


def test_the_drivers_tell_of_other_users_and_of_throttling(tmp_path, monkeypatch):
    for pid, gpu in ((os.getpid(), 7), (10**7, 7), (10**7 + 1, 8)):
        (queue := tmp_path / f"{pid}/queues/0").mkdir(parents=True)
        (queue / "gpuid").write_text(str(gpu))
    monkeypatch.setattr(gpu_load, "KFD_PROCESSES", tmp_path)
    assert gpu_load.gpu_load("hip:gfx942") == (1, None)

    gpu = types.SimpleNamespace(ordinal=0, arch=types.SimpleNamespace(name="sm_90"))
    monkeypatch.setattr(gpus, "nvidia_gpus", lambda: [gpu])
    monkeypatch.setattr(driver, "cuDeviceGet", lambda ordinal: (0, ordinal))
    monkeypatch.setattr(driver, "cuDeviceGetPCIBusId", lambda *_: (0, b"0000:3B:00.0\0  "))
    answers = {
        "init_v2": None,
        "shutdown": None,
        "device_get_handle_by_pci_bus_id_v2": 1,
        "device_get_current_clocks_event_reasons": int(nvml.ClocksEventReasons.EVENT_REASON_SW_THERMAL_SLOWDOWN),
        "device_get_clock_info": 990,
        "device_get_max_clock_info": 1980,
        "device_get_compute_running_processes_v3": ["this", "another", "a third"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(nvml, name, lambda *_, answer=answer: answer)
    assert gpu_load.gpu_load("cuda:sm_90") == (2, 0.5)
    shared, throttled = run_warnings.warnings(run(target="cuda:sm_90", gpu_users=2, gpu_clock=0.5))
    assert "2 other processes" in shared and "throttled to 50.0%" in throttled


def test_stalls_in_most_inferences_do_not_reach_a_launchs_time():
    class Stalled:
        def time_launches(self, count):
            assert count == 3
            return [[9000.0, 983.0, 7000.0], [500.0, 8000.0, 500.0]]

    assert measure_launches(Stalled(), Timing([[4e5]]), on_cpu=True) == [983.0, 500.0]
