"""The analysis behind findings and advice, on runs whose answers can be worked out on paper."""

import pytest

import records
from passlens.profile import facts, kernels, roofline, tradeoff
from passlens.profile.findings import findings
from passlens.profile.ir_diff import ir_diff
from passlens.profile.record import Span, Stage, Verdict, Verification


def point(mode, compile_s, latency_us, **fields):
    return records.run(records.problem("a", {"x": latency_us}), mode=mode, compile_s=compile_s, **fields)


def worth(*runs):
    return {each.name: text for each, text in tradeoff.worth(tradeoff.points(runs)).items()}


def test_each_mode_is_cheapest_between_its_break_even_counts():
    assert worth(point("eager", 1, 3000), point("balanced", 3, 2000), point("max", 13, 1000)) == {
        "eager": "cheapest up to 2,000 inferences",
        "balanced": "cheapest from 2,000 up to 10,000 inferences",
        "max": "cheapest from 10,000 inferences",
    }


def test_a_mode_on_the_front_can_still_be_never_the_cheapest():
    found = worth(point("eager", 1, 3000), point("balanced", 10, 2900), point("max", 11, 1000))
    assert found["balanced"] == "never: another is cheaper at every count"
    assert found["max"] == "cheapest from 5,000 inferences"


@pytest.mark.parametrize(
    ("latency", "verdict", "expected"),
    [
        (1999, Verdict.PASSED, "never: within noise of balanced"),
        (2200, Verdict.PASSED, "never: 10.0% slower than balanced"),
        (100, Verdict.FAILED, "never: it failed verification"),
    ],
)
def test_max_may_lose(latency, verdict, expected):
    runs = point("balanced", 3, 2000), point("max", 13, latency, verification=Verification(verdict))
    assert worth(*runs)["max"] == expected
    assert tradeoff.advice(tradeoff.points(runs), 1e9).startswith("Use balanced")


def test_repeats_make_one_point_with_a_range_and_a_budget_makes_its_own():
    budgeted = point("max", 5, 900, options={"tuning_budget": 4.0})
    runs = [point("max", 10, 1000), point("max", 14, 1100), point("max", 11, 1020), budgeted]
    short, full = tradeoff.points(runs)
    assert (short.name, full.name) == ("max, 4 s budget", "max")
    assert (full.compile_s, full.compile_range, full.latency_us, full.noise_us) == (11, (10, 14), 1020, 50)
    assert facts.run_names(runs) == ["max #1", "max #2", "max #3", "max, 4 s budget"]


def test_runs_of_another_model_are_no_tradeoff():
    runs = [point("eager", 1, 3000), point("max", 9, 10, name="other.onnx")]
    assert tradeoff.comparable(runs[0], runs) == runs[:1]
    assert not [each for each in findings(runs[0], runs) if each.evidence == "Tradeoff"]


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
            "Tuning cut kernel time by 20.5% by its own timings; big gave 97.6% of that (40.0 µs).": ("Kernels", "big"),
            "2 of 3 problems took 74.5% of the tuning and gained 0.5%.": ("Kernels", "idle"),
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
    assert findings(run, [run])[0].text.startswith("The pass build took 75.0% of the compile (3.00 s)")


def test_ceilings_come_from_a_run_on_the_same_device_in_the_same_precision():
    run, same, other = (point("eager", 1, 5, options={"precision": name}) for name in ("fp16", "fp16", "native"))
    other.hardware.peak_flops, other.hardware.peak_bytes_per_s = 1e9, 1e9
    assert roofline.ceilings(run, [other]) is None
    same.hardware.peak_flops, same.hardware.peak_bytes_per_s = 8e12, 2e11
    roof = roofline.ceilings(run, [other, same])
    assert (roof.ridge, roof.attainable(10), roof.attainable(100)) == (40, 2e12, 8e12)


def test_reasons_that_differ_in_their_numbers_are_one():
    run = records.run(records.problem("a", {"x": 1.0, "y": None, "z": None, "w": None}))
    reasons = "needs 256 KiB; the limit is 227", "needs 1,024 KiB; the limit is 227", "float32 tiles of 64x64 spill"
    for candidate, reason in zip(run.problems[0].candidates[1:], reasons, strict=True):
        candidate.reason = reason
    assert [(group.reason, group.count) for group in kernels.skips_by_reason(run)] == [
        ("needs … KiB; the limit is 227", 2),
        ("float32 tiles of 64x64 spill", 1),
    ]


def test_the_ir_diff_passes_over_renumbering():
    before, after = "%0 = input\n%1 = copy(%0)\n%2 = relu(%1)\n", "%0 = input\n%1 = relu(%0)\n"
    assert ir_diff(before, after).splitlines()[1:] == ["  %0 = input", "- %1 = copy(%0)", "  %1 = relu(%0)"]
    assert ir_diff(before, before) == ""
