"""A candidate that goes wrong costs that candidate, and not the run."""

import json
import sys

import numpy as np
import psutil
import pytest

import passlens
from passlens.platforms import candidate
from passlens.profile.record import BENCHMARK_LANE, Outcome
from passlens.tuning import bench, builder_pool, shared_processes
from passlens.verify.reference.session import reference_outputs

# Python imports this as the builders' fork server starts. It spoils the configs that faults.json names, for real.
SABOTEUR = """
import dataclasses, json, os, pathlib, re, sys, time
from msgspec.structs import replace

if "passlens.tuning.fork_server" in sys.orig_argv:
    from passlens.codegen.c import toolchain

    honest = toolchain.compile_source
    STATEMENTS = {"fault": "*(volatile int *)8 = 0;", "spin": "for (volatile int i = 0;; i++) {}", "idle": "return;"}

    def spoiled(source, options, log):
        faults = pathlib.Path(__file__).with_name("faults.json")
        fault = json.loads(faults.read_text()).get(options.config)
        if fault == "crash once":
            faults.write_text("{}")
            os.abort()
        if fault == "hang":
            time.sleep(1000)
        if fault == "crash":
            os.abort()
        text = source.text + "syntax error" * (fault == "refuse")
        if fault in STATEMENTS:
            text, count = re.subn(rf"({source.name}\\([^{{]*{{)", rf"\\1 {STATEMENTS[fault]}", text, count=1)
            assert count
        binary = honest(replace(source, text=text), options, log)
        return dataclasses.replace(binary, code=b"no library") if fault == "unloadable" else binary

    toolchain.compile_source = spoiled
"""


@pytest.fixture(scope="module")
def faults_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saboteur")
    (folder / "sitecustomize.py").write_text(SABOTEUR)
    shared_processes.stop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [sys.path[0], str(folder), *sys.path[1:]])
        yield folder / "faults.json"
    shared_processes.stop()


@pytest.fixture(scope="module")
def compile_with(dense, faults_file):
    expected = reference_outputs(*dense)[1]

    def run(faults, **options):
        """Checks the program's result, and returns its run and the matmul's candidates by config."""
        faults_file.write_text(json.dumps(faults))
        program = passlens.compile(dense[0], target="cpu", **options)
        np.testing.assert_allclose(*program.run(dense[1]).values(), *expected.values(), rtol=1e-4)
        (record,) = program.profile.runs
        return record, {c.config: c for c in record.problems[0].candidates if c.outcome is not Outcome.PRUNED}

    return run


@pytest.fixture(scope="module")
def configs(compile_with):
    """The configs that balanced mode tries, with the heuristic's pick first."""
    candidates = compile_with({})[1]
    assert len(candidates) >= 3
    return sorted(candidates, key=lambda config: not candidates[config].heuristic)


@pytest.mark.parametrize(
    ("fault", "outcome", "reason"),
    [
        ("hang", Outcome.TIMEOUT, "the build was stopped after 4 s"),
        ("crash", Outcome.COMPILE_ERROR, "the compiler crashed"),
        ("refuse", Outcome.COMPILE_ERROR, "the C compiler ended with status 1"),
        ("unloadable", Outcome.LAUNCH_ERROR, "cannot be loaded"),
        ("fault", Outcome.LAUNCH_ERROR, "SIGSEGV"),
        ("spin", Outcome.TIMEOUT, "the kernel was stopped after 3 s"),
        ("idle", Outcome.WRONG_RESULT, "differ from NumPy's"),
    ],
)
def test_a_bad_candidate_costs_only_itself(compile_with, configs, candidates_take, monkeypatch, fault, outcome, reason):
    candidates_take(lambda kernel, config: 1.0 if config == configs[1] else 10.0)  # only a leader's results are checked
    if fault == "hang":
        monkeypatch.setattr(builder_pool, "BUILD_TIMEOUT_S", 4)
    if fault == "spin":
        monkeypatch.setattr(bench, "RUN_TIMEOUT_S", 3)
    _, candidates = compile_with({configs[1]: fault})
    bad = candidates.pop(configs[1])
    assert (bad.outcome, bad.selected, bad.time_us, bad.cost_s > 0) == (outcome, False, None, True)
    assert reason in bad.reason
    assert [each.outcome for each in candidates.values()] == [Outcome.MEASURED] * (len(configs) - 1)


@pytest.mark.parametrize(("fault", "outcome"), [("crash", Outcome.COMPILE_ERROR), ("unloadable", Outcome.LAUNCH_ERROR)])
def test_eager_falls_back_to_the_next_config(compile_with, configs, fault, outcome):
    first, second = compile_with({configs[0]: fault}, mode="eager")[1].values()
    assert (first.outcome, first.heuristic, first.selected) == (outcome, True, False)
    assert (second.outcome, second.selected) == (Outcome.UNMEASURED, True)


def test_a_fallback_steps_in_when_every_candidate_faults(compile_with, configs):
    candidates = compile_with(dict.fromkeys(configs, "fault"))[1]
    (fallback,) = (candidates[config] for config in candidates.keys() - configs)
    assert (fallback.selected, fallback.outcome) == (True, Outcome.MEASURED)


def test_a_pinned_config_has_no_fallback(compile_with, configs):
    with pytest.raises(passlens.Error, match=r"No config of gemm.*the compiler crashed. Try another config"):
        compile_with({configs[0]: "crash"}, pins={"matmul": configs[0]})


def test_a_crash_that_does_not_repeat_costs_no_candidate(compile_with, configs, faults_file):
    candidates = compile_with({configs[0]: "crash once"}, pins={"matmul": configs[0]}, jobs=1)[1]
    assert candidates[configs[0]].selected
    assert faults_file.read_text() == "{}"


def test_a_builder_that_died_while_idle_costs_no_candidate(compile_with, configs):
    options = {"pins": {"matmul": configs[0]}, "jobs": 1}
    compile_with({}, **options)
    servers = [child for child in psutil.Process().children() if "passlens.tuning.fork_server" in child.cmdline()]
    idle = [builder for server in servers for builder in server.children()]
    assert idle
    for builder in idle:
        builder.kill()
    record, _ = compile_with({}, **options)
    assert Outcome.COMPILE_ERROR not in {each.outcome for _, each in record.candidates()}


def test_a_budget_stops_a_build_that_hangs(compile_with, configs):
    bad = compile_with({configs[1]: "hang"}, tuning_budget=1.5)[1][configs[1]]
    assert (bad.outcome, "the budget ended" in bad.reason) == (Outcome.OVER_BUDGET, True)


@pytest.mark.parametrize("budget", [None, 30])
def test_on_the_cpu_nothing_is_built_while_anything_is_timed(compile_with, configs, budget):
    record, _ = compile_with({configs[1]: "idle"}, tuning_budget=budget)
    builds = [span for span in record.spans if span.lane.startswith("builder")]
    benchmarks = [span for span in record.spans if span.lane == BENCHMARK_LANE]
    assert len(builds) > len(record.problems) <= len(benchmarks)
    assert not [(a, b) for a in builds for b in benchmarks if a.start < b.end and b.start < a.end]


def test_a_fault_of_the_generator_costs_its_candidate(compile_with, configs, monkeypatch):
    honest = candidate.generate

    def spoiled(kernel, config, back_end):
        return 1 / 0 if config == configs[1] else honest(kernel, config, back_end)

    monkeypatch.setattr(candidate, "generate", spoiled)
    bad = compile_with({})[1][configs[1]]
    assert (bad.outcome, bad.reason) == (Outcome.COMPILE_ERROR, "the compiler stopped: division by zero")
    assert "in spoiled" in bad.message
