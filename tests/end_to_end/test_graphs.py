"""Every test graph, in every mode, on every target that this machine has."""

import random

import pytest

import passlens
from passlens.passes import pipeline
from passlens.profile.record import Outcome
from tests.support.cases import CASES
from tests.support.harness import MODES, TARGETS, check

RUNS = [(name, precision) for name, case in CASES.items() for precision in case.precisions]
# The interpreter times nothing, so it would run the same config in every mode.
SETTINGS = [(target, mode) for target in TARGETS for mode in MODES if target != "interpreter" or mode == "eager"]


@pytest.mark.parametrize(("target", "mode"), SETTINGS)
@pytest.mark.parametrize(("name", "precision"), RUNS)
def test_graph(name, precision, target, mode, cache):
    check(CASES[name], target, mode, precision, cache=cache)


@pytest.mark.parametrize(("name", "precision"), RUNS)
def test_a_sample_of_what_max_mode_could_pick_for_a_gpu(name, precision):
    (run,) = passlens.compile(CASES[name].prepared[0], "interpreter", "max", precision).profile.runs
    assert {candidate.outcome for _, candidate in run.candidates()} <= {Outcome.UNMEASURED, Outcome.PRUNED}
    dice, pins = random.Random(f"{name} {precision}"), {}
    for problem in run.problems:
        built = (each for each in problem.candidates if each.outcome is Outcome.UNMEASURED)
        if others := sorted(each.config for each in built if not each.selected):
            pins[problem.id] = dice.choice(others)
    pinned = check(CASES[name], "interpreter", "eager", precision, pins=pins)
    assert {key: pinned.problem(key).winner.config for key in pins} == pins


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "precision"), RUNS)
def test_no_result_depends_on_an_optional_pass(name, precision, target, monkeypatch, cache):
    monkeypatch.setattr(CASES[name], "kernels", None)
    run = check(CASES[name], target, "eager", precision, skip_passes=sorted(pipeline.OPTIONAL), cache=cache)
    assert not pipeline.OPTIONAL & {span.name for span in run.spans}


@pytest.mark.parametrize("skipped", sorted(pipeline.OPTIONAL))
def test_each_optional_pass_can_be_skipped_alone(skipped, monkeypatch, cache):
    monkeypatch.setattr(CASES["attention"], "kernels", None)
    run = check(CASES["attention"], "cpu", "eager", "fp16", skip_passes=[skipped], cache=cache)
    assert pipeline.OPTIONAL - {span.name for span in run.spans} == {skipped}
    is_fused = any(problem.family == "attention" for problem in run.problems)
    assert is_fused is (skipped != "fuse_attention")
