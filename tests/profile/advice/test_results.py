"""Which runs count as an action's result, and that every view gives the same answer."""

import dataclasses
import io
from types import SimpleNamespace

import pytest
from rich.console import Console

from passlens.profile import file
from passlens.profile.advice import Basis, advise, results, wording
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.record import Disturbance, Metric, ModelInfo, Profile, Variant, Verdict, Verification
from passlens.profile.summary import summarise
from passlens.profile.text.findings import Finding
from passlens_app.presentation.advice import opening
from passlens_app.presentation.experiments import result_text
from passlens_app.resources import ROOT
from passlens_app.terminal.profiles import print_profile
from tests.profile.advice.test_own_options import actions, idle, listed, made


def on_a_file(run, rows=1, version="0.3.0", sha256="1" * 64):
    run.arguments = [*run.arguments, "--inputs", "/data/in.npz"]
    run.model, run.shapes = ModelInfo("model.onnx", sha256=sha256), {"x": [rows, 8]}
    run.versions = {"passlens": version}
    return run


def printed(runs):
    out = Console(file=io.StringIO(), width=200)
    print_profile(out, runs)
    return " ".join(out.file.getvalue().split())


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"rows": 64}, "inputs file changed"), ({"version": "0.2.0"}, "versions"), ({"sha256": "2" * 64}, "model's file")],
)
def test_a_run_of_other_work_is_no_result_of_the_same_command(change, reason):
    run, same = on_a_file(made(*idle())), on_a_file(made(*(listed(name, 100) for name in "abcd"), mode="eager"))
    other = on_a_file(made(*(listed(name, 6400) for name in "abcd"), mode="eager"), **change)
    assert actions(run, same)["eager"].result is same
    assert actions(run, other)["eager"].basis is Basis.ESTIMATED
    assert "balanced" not in actions(other, run)

    other.attempt = actions(run)["eager"].attempt(run)
    assert reason in opening(run, [run, other]).actions[0].measured
    written = summarise(Profile([run, other]))["runs"][0]
    assert written["conclusion"] == advise(run, [run]).conclusion
    assert (written["actions"][0]["kind"], written["actions"][0]["measured"]) == ("eager", None)


@pytest.mark.parametrize(("time_us", "stands"), [(101, True), (130, False)])
def test_a_shorter_compile_that_costs_more_latency_than_expected_is_no_success(time_us, stands):
    run, eager = made(*idle()), made(*(listed(name, time_us) for name in "abcd"), mode="eager")
    eager.attempt = actions(run)["eager"].attempt(run)
    tried = actions(run, eager)["eager"]
    assert results.stands(tried, run) == stands
    assert (tried.why.text in advise(run, [run, eager]).conclusion) == stands
    shown = next(each for each in opening(run, [run, eager]).actions if each.source.kind == "eager")
    assert ("--mode eager" in shown.command_line) == stands  # whoever reads the report needs it


def with_a_variant():
    searched = made(*idle(), mode="max")
    searched.variants = [Variant("fold_norms", is_added=True, kept=True, before_us=500.0, after_us=400.0)]
    return searched


def test_the_terminal_gives_a_result_whose_evidence_or_size_is_another_runs():
    run, searched, tried = made(*idle()), with_a_variant(), made(*idle(), add_passes=["fold_norms"])
    tried.attempt = actions(run, searched)["variant"].attempt(run)
    assert "Tried: Compile with fold_norms. Expected: latency" in printed([run, searched, tried])
    tried.options["until"] = "Relu_3"
    assert "Tried: Compile with fold_norms." in printed([run, searched, tried])


def test_pinned_kernels_are_not_offered_another_graph():
    searched = with_a_variant()
    assert "variant" not in actions(made(*idle(), pins={"matmul": "v1:m=64"}), searched)


@pytest.mark.parametrize(("tolerance", "offered"), [("1e-05", False), ("0.0001", False), ("0.01", True)])
def test_fp16_is_not_advised_within_a_tolerance_that_it_cannot_keep(tolerance, offered):
    problem = listed("a", 1000)
    problem.operands, problem.flops = "f32", int(45e9)
    run = made(problem, mode="eager")
    run.arguments = [*run.arguments, "--tolerance", tolerance]
    assert ("precision" in actions(run)) == offered


def test_wrong_results_are_the_conclusion_even_if_the_compile_could_be_shorter():
    run = dataclasses.replace(made(*idle()), verification=Verification(Verdict.FAILED))
    advice = advise(run, [run])
    assert advice.actions and advice.conclusion.startswith("The results are wrong")


def test_an_untimed_sweep_still_hears_of_the_shorter_mode():
    runs = [made(*idle()), made(*(listed(name, 100) for name in "abcd"), mode="eager")]
    for run in runs:
        run.latency, run.compile_only, run.verification = None, True, Verification()
    assert "1. Use eager mode From another run: compile from 13.0 s to 3.40 s" in printed(runs)


def test_json_names_the_mode_that_the_terminal_does():
    profile = file.load(ROOT / "examples" / "resnet50-h100.passlens")
    (weighed,) = summarise(profile)["tradeoff"]
    assert weighed["advice"].startswith("Use max.") and weighed["advice"] in printed(profile.runs)
    assert [profile.runs[place].mode for place in weighed["best"]] == ["max"]


def test_a_larger_batch_is_judged_by_its_throughput_unless_the_machine_was_busy():
    run, larger = made(listed("a", 100)), made(listed("a", 640))
    run.shapes, larger.shapes = {"x": [1, 8]}, {"x": [8, 8]}
    run.target = larger.target = "cpu"
    effect = dataclasses.replace(effect_on(run, Metric.LATENCY), work=8)
    larger.attempt = Action("batch", "Use a batch of 8", Finding(""), [effect]).attempt(run)
    assert wording.outcome(results.attempted(run, larger)) == "latency 640 µs for 1.25 times the throughput"
    assert result_text(run, larger) == "Latency from 100 µs to 640 µs for 1.25 times the throughput."
    assert results.gained(effect, run, larger)
    larger.timing_disturbance = Disturbance(seconds=1.0, own_s=1.0, waited_s=0.9, other_s=1.0, stolen_s=0.0)
    assert results.gained(effect, run, larger) is None


def test_advice_on_a_range_names_the_size_that_it_rests_on():
    run = dataclasses.replace(made(*idle()), ranges=SimpleNamespace(profiled={"sequence": 32}))
    eager = actions(run)["eager"]
    assert eager.why.text.endswith("gained 0.5%, at sequence 32.") and eager.how.startswith("Other sizes")
