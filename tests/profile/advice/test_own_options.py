"""The rules about Passlens's own options, on runs whose answers can be worked out on paper."""

import dataclasses

import pytest

from passlens.options import Options
from passlens.profile import file
from passlens.profile.advice import Basis, advise, budgets_to_try, wording
from passlens.profile.advice.ranges import compile_near
from passlens.profile.advice.replay import Replay
from passlens.profile.analysis.deployment import Limits
from passlens.profile.record import (
    Disturbance,
    Hardware,
    InputSource,
    InputSummary,
    Metric,
    ModelInfo,
    OutputCheck,
    RunState,
    TensorInfo,
    Timing,
    Variant,
    Verdict,
    Verification,
)
from passlens_app.jobs.job import Job
from passlens_app.jobs.trying import jobs_to_try
from passlens_app.resources import ROOT
from tests.support import records

GPU = Hardware("Test GPU", host_cores=2, peak_flops=50e12, peak_bytes_per_s=2e12)


def made(*problems, hardware=GPU, builders=2, **values):
    """Returns a GPU run with 1 s of passes. Each candidate takes 1 s to build, and 0.1 s to time."""
    job = Job("/models/model.onnx", Options(target="cuda", **values))
    run = records.run(*problems, builders=builders, options=job.options.to_dict(), arguments=job.new_run().arguments)
    run.mode, run.target, run.hardware = job.options.mode.value, "cuda:sm_90", hardware
    run.verification = Verification(Verdict.PASSED)
    return run


def listed(name, *times, quick=99, **more):
    """Returns a problem with the heuristic's pick, `quick` listed configs, and then those that only max tries."""
    problem = records.problem(name, {f"{name}{place}": time for place, time in enumerate(times)}, **more)
    for place, candidate in enumerate(problem.candidates):
        candidate.quick_place = place if place <= quick else None
    return problem


def actions(run, *others):
    return {action.kind: action for action in advise(run, [run, *others]).actions}


def options_tried(action, run):
    return jobs_to_try(action, run)[-1].options


def idle():
    return [listed(name, 100, 99.5, 101, 102, 103) for name in "abcd"]


def test_tuning_that_gained_nothing_hears_eager_first():
    run = made(*idle())
    advice = advise(run, [run])
    assert advice.conclusion == "Building and timing kernels took 92.3% of this compile, and tuning them gained 0.5%."
    eager, cache = advice.actions
    # The passes take 1 s, and two builders build four picks in 2 s. A warm one loads each in 20 ms.
    assert (
        wording.expectation(eager) == "compile from 13.0 s to about 2.0-4.1 s, latency from 398 µs to about 382-421 µs"
    )
    assert options_tried(eager, run).mode == "eager"
    assert (cache.kind, cache.times, cache.expected) == ("cache", 2, pytest.approx((0.68 * 1.08, 1.35 * 1.08)))


def test_tuning_that_paid_keeps_its_gain_with_pins_or_a_shorter_list():
    run = made(listed("a", 200, 100, *[150] * 6), *(listed(name, *[100] * 8) for name in "bcd"))
    found = actions(run)
    assert "eager" not in found
    assert options_tried(found["pins"], run) == Options("cuda", "eager", pins={"a": "a1"})
    assert found["pins"].why.text.endswith("by 20.0%, and 1 of the 4 distinct kernels gave 100% of that.")
    assert options_tried(found["tune_list"], run).tune_list_length == 1
    assert found["tune_list"].effects[0].holds(1 + 8 / 2 + 0.8)


def test_gains_spread_over_every_kernel_and_the_whole_list_leave_only_a_cache():
    assert list(actions(made(*(listed(name, 200, 200, 200, 100) for name in "abcd")))) == ["cache"]


def test_max_gives_way_to_balanced_and_hands_it_the_kept_variant():
    run = made(*(listed(name, 200, 100, *[99] * 10, quick=1) for name in "ab"), mode="max")
    run.variants = [Variant("fold_norms", True, True, 110, 100), Variant("fuse_horizontal", False, False, 100, 120)]
    balanced = actions(run)["balanced"]
    assert balanced.text == "Use balanced mode, with fold_norms"
    assert balanced.why.text == "Max mode built 20 configs more than balanced mode would, and they gained 1.0%."
    assert options_tried(balanced, run) == Options("cuda", "balanced", add_passes=["fold_norms"])

    cheaper = made(listed("a", 1000), mode="eager")
    variant = actions(cheaper, run)["variant"]
    assert options_tried(variant, cheaper) == Options("cuda", "eager", add_passes=["fold_norms"])
    assert variant.effects[0].holds(1 / 1.1) and "variant" not in actions(cheaper)


def test_a_budget_goes_to_the_knee_and_the_curve_is_filled_around_it():
    run = made(*(listed(name, 200, 200, 100, *[100] * 37, quick=1) for name in "ab"), mode="max")
    budget = actions(run)["budget"]
    # Four of the 78 further builds find the whole gain, and those 78 took 46.8 s.
    assert options_tried(budget, run).tuning_budget == 2.4 and budget.effects[0].holds(2 + 2.4)
    assert budgets_to_try(run, [run]) == [1.2, 2.4, 4.8]
    measured = made(listed("a", 200), mode="max", tuning_budget=2.5)
    assert budgets_to_try(run, [run, measured]) == [1.2, 4.8]
    assert budgets_to_try(measured, [run, measured]) == []


def test_a_measured_run_outranks_the_estimate_in_both_directions():
    run, eager = made(*idle()), made(*(listed(name, 130) for name in "abcd"), mode="eager")
    assert "eager" not in actions(run, eager)
    longer = actions(eager, run)["balanced"]
    assert (longer.basis, longer.why.text) == (Basis.MEASURED, "In balanced mode, the model ran 23.5% faster.")
    eager.latency = Timing([[399.0]])
    assert actions(run, eager)["eager"].basis is Basis.MEASURED and "balanced" not in actions(eager, run)


def test_a_disturbed_run_does_not_make_a_far_slower_mode_look_as_fast():
    run, eager = made(*idle()), made(*(listed(name, 300) for name in "abcd"), mode="eager")
    run.target = eager.target = "cpu"
    eager.timing_disturbance = Disturbance(seconds=1.0, own_s=1.0, waited_s=0.9, other_s=1.0, stolen_s=0.0)
    assert "eager" in actions(run) and "eager" not in actions(run, eager)


def test_a_tried_action_keeps_its_prediction_even_if_it_disappoints():
    run, eager = made(*idle()), made(*(listed(name, 130) for name in "abcd"), mode="eager")
    eager.attempt = actions(run)["eager"].attempt(run)
    assert (
        wording.outcome(actions(run, eager)["eager"])
        == "compile 3.40 s, as expected; latency 520 µs, more than expected"
    )


def test_a_longer_mode_needs_room_below_the_ceilings_on_a_gpu():
    slow, tight = listed("a", 100), listed("a", 100)
    slow.flops, tight.flops = int(50e6 * 10), int(50e6 * 95)
    assert "reach only 10% of the device's ceilings" in actions(made(slow, mode="eager"))["balanced"].why.text
    assert "max" in actions(made(slow))
    assert "balanced" not in actions(made(tight, mode="eager"))
    assert "balanced" not in actions(dataclasses.replace(made(slow, mode="eager"), target="cpu"))


def test_idle_cores_get_builders():
    run = made(*idle(), jobs=1, builders=1, hardware=dataclasses.replace(GPU, host_cores=10))
    builders = actions(run)["builders"]
    assert options_tried(builders, run).jobs is None and builders.effects[0].holds(1 + 20 / 10 + 2)
    assert "builders" not in actions(made(*idle()))


def test_a_run_with_a_cache_gets_no_advice_on_its_compile():
    assert not [each for each in actions(made(*idle(), cache="/kernels")).values() if each.metric is Metric.COMPILE]


def test_float32_matmuls_get_fp16_with_a_range_only_where_the_ceiling_is_known():
    problem = listed("a", 1000)
    problem.operands, problem.flops = "f32", int(45e9)  # 900 µs at the float32 ceiling, and 113 µs at fp16's
    run = made(problem, mode="eager")
    fp16 = actions(run)["precision"]
    assert options_tried(fp16, run).precision == "fp16" and fp16.effects[0].holds(0.15)
    assert actions(dataclasses.replace(run, target="hip:gfx942"))["precision"].expected is None
    assert "precision" not in actions(dataclasses.replace(run, target="cpu"))


@pytest.mark.parametrize(("weights", "expected"), [(1 << 26, pytest.approx((0.35, 0.7))), (1 << 20, None)])
def test_a_cpu_gets_fp16_only_to_halve_weights_that_do_not_fit_its_caches(weights, expected):
    problem = listed("a", 1000)
    problem.operands, problem.flops, problem.bytes = "f32", weights // 2, weights
    fp16 = actions(dataclasses.replace(made(problem, mode="eager"), target="cpu")).get("precision")
    assert (fp16 and fp16.expected) == expected


@pytest.mark.parametrize(
    ("precision", "error", "wider", "expected"),
    [
        ("fp16", None, "bf16", None),
        ("fp16", 0.02, "native", None),
        ("bf16", 0.016, "fp16", (0.0014, 0.0028)),
        ("bf16", 0.4, "native", None),
    ],
)
def test_a_failed_half_type_comes_before_all_else(precision, error, wider, expected):
    run = made(*idle(), precision=precision)
    run.verification = Verification(Verdict.FAILED, outputs=[OutputCheck("y", False, error, None, 0.01)])
    advice = advise(run, [run])
    keeping, best = sorted(advice.actions[:2], key=lambda action: action.kind)
    assert (keeping is advice.actions[0]) == (precision == "fp16") and advice.conclusion == best.why.text
    assert (options_tried(keeping, run).keep_float32, options_tried(best, run).precision) == (("auto",), wider)
    assert best.expected == (expected and pytest.approx(expected))


def test_a_larger_batch_needs_a_free_axis_and_time_that_does_not_grow():
    def with_input(dims, flops=50e6 * 10, source=InputSource.GENERATED):
        problem = listed("a", 100)
        problem.flops = int(flops)
        run = made(problem, mode="eager", dim_params={"tokens": 16})
        run.model, run.shapes = ModelInfo("model.onnx", inputs=[TensorInfo("x", "float32", dims)]), {"x": [1, 16]}
        run.inputs = [InputSummary("x", "float32", [1, 16], source)]
        return run

    run = with_input(["batch", "tokens"])
    batch = actions(run)["batch"]
    assert options_tried(batch, run).dim_params == {"tokens": 16, "batch": 8}
    assert wording.expectation(batch) == "latency from 100 µs to about 130-260 µs for 8 times the work"
    assert "batch" not in actions(with_input([1, "tokens"]))
    assert "batch" not in actions(with_input(["batch", "tokens"], flops=50e6 * 90))
    assert "batch" not in actions(with_input(["batch", "tokens"], source=InputSource.FILE))


@pytest.mark.parametrize(
    ("limits", "kinds"),
    [
        (Limits(), {"budget", "cache", "batch"}),
        (Limits(max_latency=1e-3), {"budget", "cache", "batch"}),
        (Limits(max_latency=200e-6), {"budget", "cache"}),
        (Limits(max_latency=100e-6), set()),
        (Limits(max_error=1e-5), set()),
    ],
)
def test_no_action_breaks_a_limit_or_ignores_one_that_is_broken(limits, kinds):
    runs = file.load(ROOT / "examples" / "resnet50-h100.passlens").runs  # max takes 155 µs, with an error of 5.5e-4
    advice = advise(runs[-1], runs, limits)
    assert {action.kind for action in advice.actions} & {"budget", "cache", "batch"} == kinds
    assert advice.conclusion.startswith("No option is known to bring the") == (not kinds)


@pytest.mark.parametrize(
    ("fields", "conclusion"),
    [
        ({}, "Nothing in this run is worth changing."),
        ({"state": RunState.FAILED}, "The run failed, so there is nothing to advise yet."),
        ({"verification": Verification(Verdict.FAILED)}, "The results are wrong, and no option is known to fix them."),
        (
            {"verification": Verification(Verdict.INCONCLUSIVE)},
            "The results are not verified, so settle that before you rely on these figures.",
        ),
        (
            {"source": "run.log", "compile_s": None},
            "This log shows nothing that is worth changing. It has no compile time to advise on.",
        ),
    ],
)
def test_no_action_is_an_answer_that_says_why(fields, conclusion):
    run = dataclasses.replace(records.run(listed("a", 100, build_s=0.1)), mode="eager", **fields)
    assert dataclasses.astuple(advise(run, [run])) == (conclusion, [])


@pytest.mark.parametrize("name", ["resnet50-h100", "vit-h100"])
def test_a_real_sweep_gives_narrow_ranges_and_predicts_its_own_eager_run(name):
    runs = file.load(ROOT / "examples" / f"{name}.passlens").runs
    ranges = [x.expected for run in runs for action in advise(run, runs).actions for x in action.effects if x.expected]
    assert len(ranges) > 8 and all(0 < high <= 2 * low for low, high in ranges)
    eager, *tuned = runs
    for run in tuned:
        replay = Replay(run)
        assert compile_near(run, replay.compile_s(replay.choose(), timed=False)).holds(eager.compile_s)
