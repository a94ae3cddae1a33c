"""Trials of runners-up inside the whole model. They are meant for GPUs, but the CPU runs them here, with set times."""

import numpy as np
import pytest

import passlens
from passlens.runtime.loader import LoadedProgram
from passlens.tuning import runners_up, trials, tuner
from passlens.tuning.tuner import Tuner


@pytest.fixture
def later_programs_take(monkeypatch, candidates_take):
    """Sets the latency of every linked program but the first, which takes 100 µs. All candidates tie when alone."""
    candidates_take(lambda kernel, config: 10.0)

    def set_latency(microseconds):
        latencies = [100.0]

        def load(linked, loader, arena):
            loaded, latency = LoadedProgram(linked, loader, arena), latencies[-1]
            latencies.append(microseconds)
            loaded.replay.time = lambda count: [latency] * count
            return loaded

        monkeypatch.setattr(trials, "LoadedProgram", load)
        monkeypatch.setattr(Tuner, "wants_trials", property(lambda tuner: tuner._bench and not tuner.is_decided))
        monkeypatch.setattr(runners_up, "_MARGINS", {"balanced": 1000.0})
        monkeypatch.setattr(tuner, "_TRIAL_SHARES", {"balanced": 1000.0})

    return set_latency


def tried(program):
    return [candidate for _, candidate in program.profile.runs[0].candidates() if candidate.trial]


def test_a_runner_up_that_is_faster_in_the_model_wins_and_is_remembered(dense, later_programs_take, tmp_path):
    later_programs_take(90.0)
    proto, feeds = dense
    program = passlens.compile(proto, "cpu", cache=tmp_path)
    (winner,) = (candidate for candidate in tried(program) if candidate.selected)
    assert (winner.trial.before_us, winner.trial.after_us) == (100.0, 90.0)
    (result,), (expected,) = program.run(feeds).values(), passlens.compile(proto, "cpu", "eager").run(feeds).values()
    np.testing.assert_allclose(result, expected, rtol=1e-4)
    again = passlens.compile(proto, "cpu", cache=tmp_path).profile.runs[0]
    assert winner.config in [problem.winner.config for problem in again.problems]


def test_a_runner_up_that_is_no_faster_is_recorded_and_loses(dense, later_programs_take):
    later_programs_take(100.0)
    program = passlens.compile(dense[0], "cpu")
    assert tried(program)
    assert not any(candidate.selected for candidate in tried(program))
    assert sum(span.name.endswith("in the model") for span in program.profile.runs[0].spans) == len(tried(program))


def test_the_heuristics_pick_gets_a_trial_though_it_was_a_fifth_slower_alone(
    dense, later_programs_take, candidates_take, monkeypatch
):
    later_programs_take(100.0)
    monkeypatch.setattr(runners_up, "_MARGINS", {"balanced": 1.1})
    problems = passlens.compile(dense[0], "cpu", "eager").profile.runs[0].problems
    picks = {problem.kernel: problem.winner.config for problem in problems}
    candidates_take(lambda kernel, config: 12.0 if config == picks[kernel.name] else 10.0)
    run = passlens.compile(dense[0], "cpu").profile.runs[0]
    alone = {(span.problem, span.config) for span in run.spans if span.name.endswith("in the model")}
    assert (problems[0].id, problems[0].winner.config) in alone
