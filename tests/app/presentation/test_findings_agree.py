"""Each finding says what the chart or the table beside it shows."""

import re

import pytest

from passlens.profile import file
from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.layers import NO_LAYER
from passlens.profile.record import MAIN_LANE, Disturbance, Outcome, Span, Stage, Timing, Variant
from passlens.profile.text import tradeoff_advice, units
from passlens.profile.text.findings import findings
from passlens_app import resources
from passlens_app.presentation import passes
from passlens_app.presentation.inference import layer_times
from passlens_app.presentation.kernels import kernel_times
from passlens_app.presentation.skips import skips_by_problem, skips_by_reason
from passlens_app.presentation.variants import VARIANTS
from tests.support import records
from tests.support.paths import RELEASES

RELEASED = sorted(RELEASES.glob("*/*.passlens"))
BUSY = Disturbance(seconds=1.0, own_s=1.0, waited_s=0.5, other_s=1.0, stolen_s=0.0)


def said(run, *others):
    return "\n".join(finding.text for finding in findings(run, [run, *others]))


def with_spans(*steps, **fields):
    run = records.run(records.problem("a", {"x": 1.0}), spans=[], compile_s=0.0)
    for name, stage, seconds in steps:
        run.spans.append(Span(len(run.spans), None, MAIN_LANE, name, stage, run.compile_s, run.compile_s + seconds))
        run.compile_s += seconds
    vars(run).update(fields)
    return run


@pytest.mark.parametrize("path", [*resources.examples(), *RELEASED], ids=lambda path: path.stem)
def test_the_findings_of_recorded_runs_have_their_charts_figures(path):
    runs = file.load(path).runs
    for run in runs:
        text = "\n".join(finding.text for finding in findings(run, runs))
        if parts := passes.stage_shares(run).parts:
            widest = max((part for part in parts if part.key), key=lambda part: part.value)
            name, share, time = re.search(r"The (.+?) stage took (\S+)% of .+? \((\S+ \w+)", text).groups()
            assert (name, time) == (widest.name, widest.caption)
            assert float(share) == pytest.approx(100 * widest.value / sum(part.value for part in parts), abs=1.1)
        if found := re.search(r"The slowest (?:named )?layer is (.+), with (\S+) of .+? \((\S+ \w+)", text):
            first = next(bar for bar in layer_times(run).bars if bar.name != NO_LAYER)
            assert (first.name, first.caption) == (found[1], f"{found[3]} · {found[2]}")
        if found := re.search(r"The costliest kernel, (.+), takes (\S+) of", text):
            first = kernel_times(run).bars[0]
            assert (first.name, first.caption.split(" · ")[1]) == found.groups()
        if skipped := sum(bar.value for bar in skips_by_reason(run).bars):
            assert f"Skipped: {skipped:,} of" in text


def test_a_pass_that_runs_for_each_segment_is_summed():
    builds = [("compile_kernels", Stage.BUILD, seconds) for seconds in (2.0, 2.5, 2.5)]
    run = with_spans(builds[0], ("plan_segments", Stage.LOAD, 3.0), *builds[1:])
    assert "kernel building stage took 70.0% of the compile (7.00 s in 3 calls), all in compile_kernels." in said(run)
    assert "7.00 s · 70.0%" in passes.stage_shares(run).parts[1].tip


def test_a_stage_of_several_passes_is_named_as_its_bar_is():
    steps = ("try_variants", Stage.BENCHMARK, 3.5), ("compile_kernels", Stage.BUILD, 4.0)
    run = with_spans(*steps, ("benchmark_kernels", Stage.BENCHMARK, 2.5))
    assert "The benchmarking stage took 60.0% of the compile (6.00 s), and its longest pass is try_variants" in said(
        run
    )


def test_time_outside_the_passes_keeps_its_room_in_the_bar():
    run = with_spans(("simplify", Stage.OPTIMISE, 1.0), compile_s=4.0)
    assert "took 25.0% of the compile" in said(run)
    assert [(part.name, part.value) for part in passes.stage_shares(run).parts] == [
        ("optimisation", 1.0),
        ("outside any pass", 3.0),
    ]


def test_a_log_without_a_compile_time_gives_no_share_of_one():
    assert "100% of the logged time" in said(
        with_spans(("simplify", Stage.OPTIMISE, 1.0), compile_s=None, source="log")
    )


def test_a_mode_repays_its_compile_from_the_count_in_the_table():
    runs = [
        records.run(records.problem("a", {mode: us}), mode=mode, compile_s=seconds)
        for mode, seconds, us in (("eager", 1, 3000), ("balanced", 10, 2700), ("max", 11, 1000))
    ]
    _, balanced, longest = tradeoff_advice.worth(tradeoff.points(runs)).values()
    assert (balanced, longest) == ("never: another run is always cheaper", "cheapest from 5,000 inferences")
    assert "cuts latency by 10.0%, but another run is cheaper for any number of inferences" in said(*runs)
    assert "longer than eager and cuts latency by 66.7%, which pays off after 5,000 inferences" in said(*runs)


def test_repeats_are_compared_by_the_run_with_the_median_latency():
    def repeat(mode, seconds, us, **fields):
        return records.run(records.problem("a", {mode: us}), mode=mode, compile_s=seconds, **fields)

    eager = [repeat("eager", 1, 3000), repeat("eager", 2, 3100, timing_disturbance=BUSY), repeat("eager", 3, 2990)]
    assert "cuts latency by 50.0%" in said(*eager, repeat("max", 9, 1500))


def test_a_variants_gain_is_the_change_in_its_row():
    variant = Variant("pair_products", True, kept=True, before_us=100, after_us=80)
    assert next(column for column in VARIANTS if column.title == "Change").text(variant) == "-20.0%"
    assert "it is 20.0% faster" in said(records.run(variants=[variant]))


def test_the_gain_of_tuning_is_a_share_of_all_kernels_and_not_only_of_the_tuned():
    run = records.run(records.problem("tuned", {"x": 20.0, "y": 10.0}), records.problem("only", {"x": 80.0}))
    run.problems[1].candidates[0].timing = None
    assert "Tuning cut kernel time by 10.0%" in said(run)


def test_gains_that_losses_cancel_give_no_share():
    run = records.run(records.problem("a", {"x": 20.0, "y": 10.0}), records.problem("b", {"x": 10.0, "y": 20.0}))
    run.problems[1].candidates[0].selected, run.problems[1].candidates[1].selected = False, True
    assert "a gained 10.0 µs, and the other kernels together lost 10.0 µs" in said(run)


def two_layers(times, **fields):
    """Returns a run whose layer `b` takes 8 ms. Its layer `a` has six launches, which the tuner timed at 983 µs."""
    run = records.run(records.problem("a", {"x": 983.0}, uses=6), records.problem("b", {"x": 8000.0}), **fields)
    for number, (launch, time) in enumerate(zip(run.launches, [*times, 8000.0], strict=True)):
        launch.time_us, launch.onnx_nodes = time, [f"/{launch.problem}/MatMul_{number}"]
    run.launches[-1].onnx_nodes.append("/b/Relu")
    return run


@pytest.mark.parametrize(
    ("times", "fields", "warning"),
    [
        (
            [983.0] * 5 + [17_000.0],
            {},
            "a took 21.9 ms in an inference, but should take 5.90 ms according to its other launches",
        ),
        (
            [3650.0] * 6,
            {"timing_disturbance": BUSY},
            "a took 21.9 ms in an inference, but should take 5.90 ms according to the tuner's",
        ),
    ],
)
def test_a_disturbed_time_makes_a_warning_and_no_finding(times, fields, warning):
    text = said(two_layers(times, latency=Timing([[29_900.0]]), **fields))
    assert warning in text
    assert "slowest" not in text
    assert "costliest" not in text


def test_a_kernel_that_is_steadily_slower_in_the_model_than_alone_is_a_finding():
    text = said(two_layers([3650.0] * 6, latency=Timing([[29_900.0]])))
    assert f"The slowest layer is a, with {units.percent(21.9 / 29.9)}" in text
    assert "disturbed" not in text


def test_one_long_build_on_a_busy_machine_is_no_finding():
    run = records.run(records.problem("a", dict.fromkeys("wxyz", 1.0)))
    run.problems[0].candidates[2].compile_s = 9.0
    assert "9 times the median" in said(run)
    run.compile_disturbance = BUSY
    assert "times the median" not in said(run)


def test_a_kernels_bar_of_skipped_configs_has_a_part_for_each_outcome():
    problem = records.problem("a", {"w": 1.0, "x": None, "y": None, "z": None}, failure=Outcome.UNPROMISING)
    problem.candidates[-1].outcome = Outcome.PRUNED
    figure = skips_by_problem(records.run(problem))
    (bar,) = figure.bars
    assert [(swatch.meaning, count) for swatch, count in bar.parts] == [("pruned", 1), ("unpromising", 2)]
    assert [swatch.meaning for swatch in figure.legend()] == ["pruned", "unpromising"]
