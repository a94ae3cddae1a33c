"""The choice of what to deploy, on runs whose answer can be worked out on paper."""

import json

import pytest

from passlens.flags.declaration import flags_of
from passlens.profile import file
from passlens.profile.advice import Action, first_run
from passlens.profile.advice.limits import serves
from passlens.profile.analysis import deployment, tradeoff
from passlens.profile.analysis.deployment import Limits
from passlens.profile.record import (
    Disturbance,
    Effect,
    Metric,
    ModelInfo,
    OutputCheck,
    Profile,
    RunState,
    TensorInfo,
    Timing,
    Verdict,
    Verification,
)
from passlens.profile.text import deployment_advice, facts, tradeoff_advice
from passlens.profile.text.findings import Finding
from passlens_app import cli
from passlens_app.presentation.deployment import deployment_figure
from passlens_app.reports import writing
from passlens_app.window.main_window import MainWindow
from tests.support import records


def point(batch, precision, us, error, status=Verdict.PASSED, length=16):
    run = records.run(records.problem("p", {"h": us}), shapes={"x": [length, batch]}, arena_bytes=64, weight_bytes=32)
    run.model = ModelInfo("m.onnx", inputs=[TensorInfo("x", "float32", ["length", "Batch"])])
    run.options |= {"precision": precision, "dim_params": {"Batch": batch, "length": length}}
    run.verification = Verification(status, outputs=[OutputCheck("y", True, error, error, 1.0)])
    return run


def grid():
    too_large = point(512, "fp16", 1.0, 0.0, Verdict.NOT_RUN)
    too_large.state, too_large.error, too_large.latency = RunState.FAILED, "It needs 90 GiB.", None
    return [
        point(1, "fp16", 1000, 1e-3),  # 1,000 items a second
        point(8, "native", 4000, 1e-7),  # 2,000
        point(8, "fp16", 2000, 1e-3),  # 4,000
        point(8, "bf16", 1000, 0.5, Verdict.FAILED),
        point(32, "fp16", 6400, 1e-3),  # 5,000
        too_large,
    ]


@pytest.mark.parametrize(
    ("limits", "best", "ties", "said"),
    [
        (Limits(), "Batch 32 · fp16", [], "5,000 items a second at 6.40 ms"),
        (Limits(0.005), "Batch 8 · fp16", [], "The best verified run within 5.00 ms is"),
        (Limits(0.005, 1e-4), "Batch 8 · native", [], "and an error of 0.0001"),
        (Limits(0.0063), "Batch 8 · fp16", ["Batch 32 · fp16"], "too close to tell"),
        (Limits(0.0065), "Batch 32 · fp16", [], "within the noise of the limit"),
        (Limits(0.0005), None, [], "No verified run is within 500 µs."),
    ],
)
def test_the_best_point_is_verified_and_keeps_to_both_limits(limits, best, ties, said):
    (choosing,) = deployment.choices(grid(), limits)
    assert (choosing.best and choosing.best.name.removeprefix("balanced · ")) == best
    assert [offer.name.removeprefix("balanced · ") for offer in choosing.ties] == ties
    assert said in deployment_advice.advice(choosing)


@pytest.mark.parametrize(
    ("latencies", "best", "reason"),
    [
        (
            (3000, 2000, 1000),
            "max",
            "It cuts the latency of balanced by 50.0%, which repays its longer compile after 10,000 inferences. "
            "For fewer inferences per compile, use balanced, or eager below 2,000.",
        ),
        (
            (2000, 2010, 1988),
            "eager",
            "With max, the compile took 12.0 s longer, and the gain of 0.6% is within the noise.",
        ),
        ((2000, 2500, 2000), "eager", "Longer compiles gave no lower latency."),
    ],
)
def test_tradeoff_and_deploy_name_the_same_mode_for_the_same_reason(latencies, best, reason):
    runs = [
        records.run(records.problem("p", {mode: us}), mode=mode, compile_s=seconds)
        for mode, seconds, us in zip(("eager", "balanced", "max"), (1, 3, 13), latencies, strict=True)
    ]
    for run in runs:
        run.verification = Verification(Verdict.PASSED)
    assert tradeoff_advice.advice(tradeoff.points(runs)) == f"Use {best}. {reason}"
    said = deployment_advice.advice(deployment.around(runs[1], runs))
    assert said.startswith(f"The best verified run is '{best}'") and said.endswith(reason)


def test_a_single_run_is_neither_the_cheapest_nor_the_best():
    run = point(1, "fp16", 1000, 1e-3)
    assert list(tradeoff_advice.worth(tradeoff.points([run])).values()) == ["no other run to compare with"]
    assert deployment_advice.advice(deployment.around(run, [run])).startswith("The only timed run is 'balanced'")


def test_a_point_under_a_microsecond_does_not_tie_with_four_times_its_throughput():
    (choosing,) = deployment.choices([point(1, "fp16", 0.25, 1e-3), point(64, "fp16", 4.0, 1e-3)])
    assert (choosing.best.batch, choosing.ties) == (64, [])


def test_throughputs_within_the_noise_tie_and_other_lengths_do_not_compete():
    runs = [point(8, "fp16", 2000, 1e-3), point(16, "fp16", 4100, 1e-3), point(8, "fp16", 10, 1e-3, length=1)]
    (choosing,) = deployment.choices(runs)
    assert (choosing.best.batch, [offer.batch for offer in choosing.ties], len(choosing.offers)) == (8, [16], 2)


@pytest.mark.parametrize(
    ("shapes", "batch"), [({"x": [4, 3], "y": [7]}, 4), ({"scale": [], "x": [4, 3]}, 4), ({"x": [16000]}, 1), (None, 1)]
)
def test_an_unnamed_batch_is_the_first_axis_of_an_input_that_has_another(shapes, batch):
    assert deployment.batch_size(records.run(shapes=shapes)) == batch


def test_the_commands_and_the_window_name_the_same_point_and_the_one_that_failed(tmp_path, capsys, qtbot):
    file.save(Profile(grid()), path := tmp_path / "grid.passlens")

    def printed(*words):
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main([*words, str(path), "--max-latency", "5 ms", "--max-error", "1e-2"])
        return capsys.readouterr().out

    document = json.loads(printed("show", "--json"))
    (choice,), run = document["deployment"], document["runs"][2]
    assert (choice["best"], run["throughput"], run["device_memory_bytes"]) == ("balanced · Batch 8 · fp16", 4000, 96)
    printed("report", "-o", f"{tmp_path}/report.html")
    for text in (printed("show"), (tmp_path / "report.html").read_text()):
        assert all(part in text for part in ("Throughput against latency", "failed: It needs 90 GiB.", "4,000 items"))

    window = MainWindow(writing, find_devices=False)
    qtbot.addWidget(window)
    window.document.set_profile(file.load(path), None)
    window.show()
    window.show_view("Deploy")
    view = window.views["Deploy"]
    view.limits["max_latency"].setText("5")
    assert "a time with its unit" in view.summary.text()
    view.limits["max_latency"].setText("5ms")
    view.limits["max_error"].setText("1e-2")
    assert view.summary.text() == choice["advice"]
    window.bar.precision.setCurrentText("fp16,bf16")
    assert window.bar.choices()["precision"].values == ["fp16", "bf16"]


def test_each_sizes_tradeoff_says_which_it_is(tmp_path, capsys):
    runs = [point(batch, precision, 1000 * batch, 1e-3) for batch in (1, 8) for precision in ("native", "fp16")]
    file.save(Profile(runs), tmp_path / "grid.passlens")
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(["show", str(tmp_path / "grid.passlens"), "--details"])
    text = " ".join(capsys.readouterr().out.split())
    assert all(f"Compile time against latency: m.onnx · Batch {batch}, length 16" in text for batch in (1, 8))


@pytest.mark.parametrize(
    ("limit_ms", "is_busy", "standing"),
    [
        (10, False, "over the latency limit"),
        (10, True, "over the latency limit; its timing was disturbed"),
        (47, True, "over the latency limit, perhaps by noise"),
        (47, False, "over the latency limit, perhaps by noise"),
    ],
)
def test_only_a_point_whose_whisker_reaches_the_limit_is_over_it_perhaps_by_noise(limit_ms, is_busy, standing):
    slow = point(64, "fp16", 49_100, 1e-3)
    slow.latency = Timing([[us] for us in (47_450, 47_450, 49_100, 50_750, 50_750)])
    slow.timing_disturbance = Disturbance(1.0, 1.0, 0.5, 1.0, 0.0) if is_busy else None
    (choosing,) = deployment.choices([point(1, "fp16", 1000, 1e-3), slow], Limits(limit_ms / 1000))
    assert deployment_advice.standing(choosing, choosing.offers[1]) == standing
    figure = deployment_figure(choosing)
    assert (figure.dots[1].x_range[0] <= figure.lines[0].points[0][0]) == ("by noise" in standing)
    assert ("too close to tell" in deployment_advice.advice(choosing)) == ("by noise" in standing)


def busy(run):
    run.timing_disturbance = Disturbance(1.0, 1.0, 0.5, 1.0, 0.0)
    return run


@pytest.mark.parametrize(("batch", "precision"), [(1, "fp16"), (2, "native")])
@pytest.mark.parametrize("compile_s", [1.0, 9.0])
def test_a_disturbed_run_with_far_less_throughput_is_neither_best_nor_a_tie(batch, precision, compile_s):
    slow, fast = busy(point(batch, precision, 12_900, 1e-3)), busy(point(1, "native", 4000, 1e-7))
    slow.compile_s, fast.compile_s = compile_s, 5.0
    (choosing,) = deployment.choices([slow, fast])
    standings = {offer.point.latency_us: deployment_advice.standing(choosing, offer) for offer in choosing.offers}
    assert standings == {4000: "best", 12_900: "less throughput; its timing was disturbed"}
    assert deployment_advice.advice(choosing).endswith("was disturbed, so sweep again on a quiet machine.")


@pytest.mark.parametrize(
    ("limits", "closest"), [(Limits(0.0005), "Batch 1 · fp16"), (Limits(0.003, 1e-5), "Batch 8 · native")]
)
def test_the_run_closest_to_the_limits_is_named_and_reported_if_none_keeps_to_them(limits, closest):
    (choosing,) = deployment.choices(runs := grid(), limits)
    assert f"The closest is 'balanced · {closest}'" in deployment_advice.advice(choosing)
    assert first_run(runs, limits) is choosing.closest.point.run


@pytest.mark.parametrize(("max_error", "is_offered"), [(1e-5, False), (1e-2, True)])
def test_fp16_is_offered_only_under_an_error_limit_that_it_can_meet(max_error, is_offered):
    effects = [Effect(Metric.LATENCY, 4.0, (2.0, 3.0)), Effect(Metric.ERROR, 1e-7)]
    fp16 = Action("precision", "Use fp16", Finding(""), effects)
    assert serves(fp16, point(1, "native", 4000, 1e-7), Limits(0.001, max_error)) == is_offered


def test_a_latency_as_it_is_printed_can_be_given_as_a_limit():
    printed = facts.latency(Timing([[0.46]] * 5))
    assert printed == "460 ns"
    assert flags_of(Limits)["max_latency"].read([printed], "--max-latency") == pytest.approx(460e-9)


def test_the_answer_asks_for_another_sweep_only_once():
    runs = [point(8, "fp16", 2000, 1e-3), point(16, "fp16", 4100, 1e-3), busy(point(4, "fp16", 3000, 1e-3))]
    said = deployment_advice.advice(*deployment.choices(runs))
    assert "too close to tell" in said and said.lower().count("sweep again") == 1
