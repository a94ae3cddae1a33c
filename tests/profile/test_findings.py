"""The analysis behind findings and advice, on runs whose answers can be worked out on paper."""

import pytest

from passlens.profile import file
from passlens.profile.analysis import kernels, roofline, tradeoff
from passlens.profile.analysis.ir_diff import ir_diff
from passlens.profile.analysis.run_names import run_names
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import (
    MAIN_LANE,
    Disturbance,
    Outcome,
    Problem,
    Span,
    Stage,
    Timing,
    Trial,
    Variant,
    Verdict,
    Verification,
)
from passlens.profile.text import facts, tradeoff_advice
from passlens.profile.text.findings import findings
from passlens_app import resources
from tests.support import records


def point(mode, compile_s, latency_us, **fields):
    return records.run(records.problem("a", {f"of {mode}": latency_us}), mode=mode, compile_s=compile_s, **fields)


def worth(*runs):
    return {each.name: text for each, text in tradeoff_advice.worth(tradeoff.points(runs)).items()}


def test_each_mode_is_cheapest_between_its_break_even_counts():
    assert worth(point("eager", 1, 3000), point("balanced", 3, 2000), point("max", 13, 1000)) == {
        "eager": "cheapest up to 2,000 inferences",
        "balanced": "cheapest from 2,000 up to 10,000 inferences",
        "max": "cheapest from 10,000 inferences",
    }


def test_a_mode_on_the_front_can_still_be_never_the_cheapest():
    found = worth(point("eager", 1, 3000), point("balanced", 10, 2700), point("max", 11, 1000))
    assert found["balanced"] == "never: another run is always cheaper"
    assert found["max"] == "cheapest from 5,000 inferences"


@pytest.mark.parametrize(
    ("latency", "verdict", "expected"),
    [
        (2024, Verdict.PASSED, "no faster than balanced: within run-to-run noise"),
        (2200, Verdict.PASSED, "never: 10.0% slower than balanced"),
        (100, Verdict.FAILED, "never: it failed verification"),
    ],
)
def test_max_may_lose(latency, verdict, expected):
    runs = point("balanced", 3, 2000), point("max", 13, latency, verification=Verification(verdict))
    assert worth(*runs)["max"] == expected
    assert tradeoff_advice.advice(tradeoff.points(runs), 1e9).startswith("Use balanced")


@pytest.mark.parametrize("latency", [1000, 1920, 1999, 2024, 2090, 2200])
def test_the_tradeoff_and_a_comparison_agree_on_what_is_noise(latency):
    runs = point("balanced", 3, 2000), point("max", 13, latency)
    assert ("within run-to-run noise" in worth(*runs)["max"]) != Comparison(*runs).latency.significant


@pytest.mark.parametrize(
    ("compile_s", "expected"), [(1, "cheapest up to 1,000 inferences"), (19, "225% slower than max")]
)
def test_a_disturbed_run_that_is_far_slower_is_not_within_the_noise(compile_s, expected):
    busy = Disturbance(1.0, 1.0, 0.5, 1.0, 0.0)
    runs = point("eager", compile_s, 13_000, timing_disturbance=busy), point("max", 10, 4000)
    assert worth(*runs)["eager"] == f"{expected}; its timing was disturbed"
    said = tradeoff_advice.advice(tradeoff.points(runs))
    assert said.startswith("Use max.") and "The timing of 'eager' was disturbed" in said
    assert any(each.text.endswith("the timing of eager was disturbed.") for each in findings(runs[0], runs))


def test_the_only_run_that_verifies_is_not_said_to_be_the_fastest():
    runs = point("eager", 1, 3000), point("max", 13, 100, verification=Verification(Verdict.FAILED))
    assert tradeoff_advice.advice(tradeoff.points(runs)) == "Use eager. No other run passed verification."


def test_a_lower_total_inside_the_noise_is_left_open():
    runs = point("eager", 1, 2630, latency=Timing([[1000], [2630], [4000]])), point("max", 94, 1700)
    assert worth(*runs) == {
        "eager": "cheapest up to 100,000 inferences, then can't tell",
        "max": "can't tell from eager: within run-to-run noise",
    }
    assert tradeoff_advice.advice(tradeoff.points(runs), 1000).startswith("Use eager")
    assert tradeoff_advice.advice(tradeoff.points(runs), 1e6).startswith(
        "Can't tell: 2,630 s for eager against 1,790 s"
    )


def test_repeats_make_one_point_with_a_range_and_a_budget_makes_its_own():
    budgeted = point("max", 5, 900, options={"tuning_budget": 4.0})
    runs = [point("max", 10, 1000), point("max", 14, 1100), point("max", 11, 1020), budgeted]
    short, full = tradeoff.points(runs)
    assert (short.name, full.name) == ("max, 4 s budget", "max")
    assert (full.compile_s, full.compile_range, full.latency_us, full.noise_us) == (11, (10, 14), 1020, 50)
    assert run_names(runs) == ["max #1", "max #2", "max #3", "max, 4 s budget"]


def test_the_findings_weigh_the_run_itself_and_one_other():
    budgeted = [point("max", seconds, 1000, options={"tuning_budget": seconds}) for seconds in (4, 5, 6)]
    runs = [point("eager", 1, 3000), point("balanced", 3, 1000), *budgeted]
    said = [each.text.split(" compiles")[0] for each in findings(runs[3], runs) if each.evidence == "Tradeoff"]
    assert said == ["Balanced", "Max, 5 s budget"]


def test_runs_of_another_model_are_no_tradeoff():
    runs = [point("eager", 1, 3000), point("max", 9, 10, name="other.onnx")]
    assert tradeoff.comparable(runs[0], runs) == runs[:1]
    assert not [each for each in findings(runs[0], runs) if each.evidence == "Tradeoff"]


def test_the_estimate_starts_at_eager_mode_of_the_same_precision():
    tuned = records.run(records.problem("a", {"x": 10.0, "y": 6.0}), mode="max", compile_s=9.0)
    runs = [point("eager", 1, 7, options={"precision": "fp16"}), point("eager", 2, 10), tuned]
    assert tradeoff.estimated_curve(tradeoff.points(runs))[0] == (2, 10)


def test_a_budget_that_reached_every_candidate_does_not_replace_the_full_search():
    full = records.run(records.problem("a", {"x": 10.0, "y": 6.0}), mode="max", compile_s=9.0)
    budgeted = records.run(*full.problems, mode="max", compile_s=5.0, options={"tuning_budget": 8.0})
    assert tradeoff.most_tuned(tradeoff.points([budgeted, full])).run is full


def test_the_estimate_replays_the_candidates_in_rounds():
    run = records.run(
        records.problem("a", {"x": 10.0, "y": 12.0, "z": 6.0}, 2), records.problem("b", {"x": 5.0, "y": 4.0})
    )
    # Of 4 s, tuning took 3, and three of the five equally costly candidates are not eager's: it starts at 2.2 s.
    expected = [(2.2, 25), (3.4, 24), (4, 16), (4, 16)]
    assert tradeoff.estimated_curve(tradeoff.points([run])) == [pytest.approx(pair) for pair in expected]
    expected = [(1, 34), (3, 32), (4, 16), (4, 16)]
    anchored = tradeoff.estimated_curve(tradeoff.points([point("eager", 1, 34), run]))
    assert anchored == [pytest.approx(pair) for pair in expected]
    assert tradeoff.estimated_curve(tradeoff.points([point("eager", 1, 5)])) == []


def test_the_estimate_does_not_search_for_the_eager_pick_once_for_each_candidate(monkeypatch):
    searches, search = [], Problem.eager_pick.fget
    monkeypatch.setattr(Problem, "eager_pick", property(lambda problem: searches.append(1) or search(problem)))
    run = records.run(records.problem("a", {f"c{number}": 100.0 - number for number in range(50)}))
    assert tradeoff.estimated_curve(tradeoff.points([run]))
    assert len(searches) < 10


def test_the_estimate_does_not_credit_a_short_tuning_with_a_variant():
    run = records.run(records.problem("a", {"x": 20.0, "y": 16.0}))
    run.variants = [
        Variant("kept", True, kept=True, before_us=25, after_us=20),
        Variant("lost", True, before_us=20, after_us=30),
    ]
    curve = tradeoff.estimated_curve(tradeoff.points([point("eager", 1, 24), run]))
    assert [latency for _, latency in curve] == pytest.approx([24, 20, 20, 16])


def test_the_estimate_charges_the_builds_that_the_variants_had_done():
    """The search finds those binaries ready, but neither eager mode nor a budget would."""
    problem = records.problem("a", {"x": 20.0, "y": 16.0, "z": None}, build_s=0.01, failure=Outcome.UNPROMISING)
    problem.candidates[-1].compile_s = 0.0
    run = records.run(problem, mode="max", compile_s=9.0)
    run.spans[1:] = [Span(1, None, MAIN_LANE, "try_variants", Stage.BENCHMARK, 1.0, 9.0)]
    for start, seconds, owner in ((1.0, 2.0, None), (5.0, 0.01, "a")):
        for config in "xy":
            times = start, start + seconds
            run.spans.append(Span(len(run.spans), None, config, "a", Stage.BUILD, *times, problem=owner, config=config))
    (start, _), (found, latency), _ = tradeoff.estimated_curve(tradeoff.points([run]))
    assert (found - start, latency) == pytest.approx((2.0, 16))

    problem.candidates[1].benchmark_s = 4.3  # so the pick has a quarter of all the cost, and of the 8 s of tuning
    assert tradeoff.estimated_curve(tradeoff.points([run]))[0][0] == pytest.approx(3.0)


def test_findings_name_their_figures_and_their_evidence():
    run = records.run(
        records.problem("big", {"x": 100.0, "y": 60.0}),
        records.problem("idle", {"x": 20.0, "y": 21.0, "z": 22.0, "w": None}),
        records.problem("tiny", {"x": 80.0, "y": 79.0}),
    )
    found = {each.text: (each.evidence, each.problem) for each in findings(run, [run])}
    assert (
        found.items()
        >= {
            "Tuning cut kernel time by 20.5%, as the tuner timed it; big gave 97.6% of that (40.0 µs).": (
                "Kernels",
                "big",
            ),
            "2 of 3 tuned kernels took 74.5% of the tuning time, and saved 0.5% of kernel time.": ("Kernels", "idle"),
            "The costliest kernel, tiny, takes 49.7% of kernel time in 1 launch.": ("Kernels", "tiny"),
            "Skipped: 1 of 8 candidates (1 pruned).": ("Skipped", None),
        }.items()
    )


def test_a_pass_that_is_still_running_counts_until_the_latest_report():
    run = records.run(records.problem("a", {"x": 1.0}), compile_s=None)
    run.spans[1:] = [
        Span(1, None, "main", "build", Stage.BUILD, 1.0),
        Span(2, None, "builder 1", "a", Stage.BUILD, 1, 4),
    ]
    assert findings(run, [run])[0].text.startswith("The kernel building stage took 75.0% of the compile (3.00 s)")


def test_ceilings_come_from_a_run_on_the_same_device_in_the_same_precision():
    run, same, other = (point("eager", 1, 5, options={"precision": name}) for name in ("fp16", "fp16", "native"))
    other.hardware.peak_flops, other.hardware.peak_bytes_per_s = 1e9, 1e9
    assert roofline.ceilings(run, [other]) is None
    same.hardware.peak_flops, same.hardware.peak_bytes_per_s = 8e12, 2e11
    roof = roofline.ceilings(run, [other, same])
    assert (roof.ridge, roof.attainable(10), roof.attainable(100)) == (40, 2e12, 8e12)


def test_problems_of_one_name_get_labels_that_differ():
    run = records.run(*(records.problem(key, {"x": 1.0}) for key in "abcd"))
    for problem, name, kernel in zip(run.problems, "xxxy", ("gemm", "gemm_relu", "gemm", "gemm"), strict=True):
        problem.name, problem.kernel = name, kernel
    assert kernels.problem_labels(run) == {"a": "x (gemm) #1", "b": "x (gemm_relu)", "c": "x (gemm) #2", "d": "y"}


def test_a_default_name_says_what_sets_a_run_apart():
    def batch(size, **options):
        return point("eager", 1, 5, shapes={"x": [size, 3]}, options={"dim_params": {"batch": size, "c": 3}, **options})

    assert run_names([batch(1), batch(8)]) == ["eager · batch 1", "eager · batch 8"]
    assert run_names([batch(1), batch(1, threads=2)]) == ["eager", "eager · threads 2"]
    here, there, named = batch(1, precision="fp16"), batch(1, precision="bf16"), batch(1, precision="fp16")
    there.hardware.device, named.name = "Other CPU", "mine"
    assert run_names([here, there, named]) == ["eager · fp16 · Test CPU", "eager · bf16 · Other CPU", "mine"]


def test_a_kernel_above_its_ceiling_gets_the_reason():
    kernel = roofline.RooflinePoint(None, intensity=1, flops=1.98e9, share=1)
    assert facts.ceiling_share(roofline.Ceilings(1e12, 4e9), kernel) == "49.5% of the memory ceiling"
    assert "198% of the memory ceiling, which does not apply" in facts.ceiling_share(
        roofline.Ceilings(1e12, 1e9), kernel
    )


def test_the_ir_diff_ignores_renumbering():
    before, after = "%0 = input\n%1 = copy(%0)\n%2 = relu(%1)\n", "%0 = input\n%1 = relu(%0)\n"
    assert ir_diff(before, after).splitlines()[1:] == ["  %0 = input", "- %1 = copy(%0)", "  %1 = relu(%0)"]
    assert ir_diff(before, before) == ""


def test_the_estimated_curve_never_dips_below_what_was_measured():
    """In this example, a winner of a trial inside the model is slower alone than the eager pick."""
    runs = file.load(next(path for path in resources.examples() if "resnet50" in path.name)).runs
    latencies = [latency for _, latency in tradeoff.estimated_curve(tradeoff.points(runs))]
    assert min(latencies) == pytest.approx(latencies[-1])


@pytest.mark.parametrize(("companions", "gain"), [(0, 2 * 1.0 + 3.0), (2, 2 * 1.0 + 1.0)])
def test_a_config_that_won_in_the_model_gains_what_it_saved_there(companions, gain):
    problem = records.problem("a", {"eager": 5.0, "fastest alone": 4.0, "runner-up": 6.0}, uses=2)
    _, fastest, runner_up = problem.candidates
    fastest.selected, runner_up.selected, runner_up.trial = False, True, Trial("fastest alone", 100.0, 97.0, companions)
    [row] = kernels.kernel_summaries(records.run(problem))
    assert row.gain_us == pytest.approx(gain)
