"""What bounds a kernel, the time that it could save, and why a winner won."""

import dataclasses

import pytest

from passlens.profile import file
from passlens.profile.advice import advise
from passlens.profile.analysis.bounds import Cause, by_saving, kernel_bounds
from passlens.profile.analysis.counters import kernel_counters
from passlens.profile.record import Candidate, MainLoop, Occupancy, OccupancyLimit, Outcome, Profile, Timing, Trial
from passlens.profile.record.counters import Counters
from passlens.profile.summary import summarise
from passlens.profile.text import winners
from passlens.profile.text.bounds import sentence
from passlens_app.presentation.report import run_figures, run_listings
from passlens_app.presentation.tables import to_csv
from tests.support.bounded_runs import TILE, gpu_run, kernel

ONE_WARP = Occupancy(32, 64, OccupancyLimit.BLOCKS, 32)
STALLED = Counters(100, dram_use=0.1, tensor_use=0.05, achieved_occupancy=0.06, stalls={"long_scoreboard": 0.7})


def bound_of(problem, counters=None, **fields):
    return kernel_bounds(gpu_run(problem, counters={problem.id: counters}, **fields), []).get(problem.id)


@pytest.mark.parametrize(
    ("problem", "counters", "start", "evidence"),
    [
        (kernel("k", 100, gflop=8), None, "Bound by arithmetic, at 80% of the measured ceiling", "80.0 TFLOP/s"),
        (kernel("k", 100, megabytes=90), None, "Bound by memory, at 90% of the measured ceiling", "900 GB/s"),
        (kernel("k", 100, megabytes=200), None, "Probably bound by memory, at 2.0 times the", "stays in a cache"),
        (kernel("k", 100, 0, 4, "sort"), None, "Probably bound by arithmetic", "compares each value"),
        (kernel("k", 2, grid=1), None, "Bound by latency, at 2.0 times the shortest launch", "only 2.00 µs"),
        (kernel("k", 100, gflop=0.3, grid=4), None, "Bound by too few blocks, at 3%", "96 of 100 multiprocessors"),
        (
            kernel("k", 100, gflop=4, grid=101),
            None,
            "Probably bound by too few blocks",  # the last block runs beside the others
            "99 of 100 multiprocessors are idle while",
        ),
        (kernel("k", 100, gflop=1, grid=101), dataclasses.replace(STALLED, active_share=0.95), "Bound by latency", ""),
        (kernel("k", 100, gflop=1, grid=101), Counters(100, active_share=0.5), "Bound by too few blocks", "active 50%"),
        (kernel("k", 100, 0, 8, "reduce"), Counters(100, l1_use=0.8), "Bound by memory, at 80% of the peak", "L1"),
        (kernel("k", 100, gflop=2, spill_bytes=1024), None, "Bound by spills, at 20% of the arithmetic", "1.00 KiB"),
        (kernel("k", 100, gflop=2, spill_bytes=512, main_loop=MainLoop(True)), None, "Probably bound by spills", ""),
        (kernel("k", 100, gflop=9, spill_bytes=1024), None, "Bound by arithmetic", "90.0 TFLOP/s"),
        (kernel("k", 100, gflop=2, config="v1:m=16,n=16"), None, "Probably bound by memory", "reload their operands"),
        (
            kernel("k", 100, gflop=1, config="v1:m=64,n=64,stages=1"),
            None,
            "Probably bound by latency",
            "no software pi",
        ),
        (
            kernel("k", 100, 0.02, 4, "pointwise", ops=["sin"]),
            None,
            "Probably bound by arithmetic",
            "costly ones (sin)",
        ),
        (kernel("k", 100, 0, 4, "pointwise"), None, "Probably bound by memory, at 4%", "only moves data"),
        (kernel("k", 100, 0, 4, "reduce", grid=100, occupancy=ONE_WARP), None, "Probably bound by latency", "1 of 64"),
        (kernel("k", 100, gflop=1), dataclasses.replace(STALLED, l1_use=0.4), "Bound by latency", "no unit over 40%"),
        (kernel("k", 100, gflop=4), Counters(100, tensor_use=0.4), "Probably bound by arithmetic", "cores 40% busy"),
        (kernel("k", 100, megabytes=90), Counters(100, dram_use=0.8, l2_use=0.9), "Bound by memory", "DRAM 80% busy"),
        (kernel("k", 100, gflop=1), STALLED, "Bound by latency, at 10%", "wait for global loads 70% of the time"),
        (kernel("k", 100, gflop=1), Counters(100, l2_bytes=10**8, l2_use=0.9), "Bound by memory", "L2 cache 90% busy"),
        (
            kernel("k", 100, 0, 4, "reduce"),
            Counters(100, scalar_use=0.8),
            "Bound by arithmetic, at 80% of the peak",
            "",
        ),
        (
            kernel("k", 100, 1, spill_bytes=64),
            Counters(100, spill_bytes=10**8, l1_use=0.9),
            "Bound by spills",
            "95.4 MiB",
        ),
        (kernel("k", 100, 1, spill_bytes=512), dataclasses.replace(STALLED, spill_bytes=9), "Bound by latency", ""),
    ],
)
def test_the_sentence_names_the_cause_the_distance_and_the_evidence(problem, counters, start, evidence):
    text = sentence(bound_of(problem, counters))
    assert text.startswith(start) and evidence in text.partition(": ")[2], text
    assert text.endswith(".") and ". " not in text


def test_a_short_kernel_is_only_probably_bound_by_latency_without_ceilings():
    run = gpu_run(kernel("k", 3, gflop=0.3))
    run.hardware.peak_flops = None
    assert sentence(kernel_bounds(run, [])["k"]) == (
        "Probably bound by latency: it takes only 3.00 µs, and the device's ceilings were not measured."
    )


def test_a_launch_that_noise_made_too_short_does_not_change_the_cause():
    run = gpu_run(kernel("k", 1.6, 0, 0.05, grid=32))
    run.hardware.launch_us = 0.32
    assert kernel_bounds(run, [])["k"].cause is Cause.LATENCY


def test_a_cpu_has_tasks_and_threads():
    run = gpu_run(kernel("k", 100, gflop=0.5, grid=1, occupancy=None), target="cpu")
    run.hardware.units = 2
    assert sentence(kernel_bounds(run, [])["k"]) == (
        "Bound by too few tasks, at 5% of the arithmetic ceiling: with 1 task, 1 of 2 threads is idle."
    )


def test_a_ceiling_of_another_type_gives_neither_a_share_nor_a_saving():
    problem = kernel("k", 100, gflop=1)
    problem.operands = "f32"
    bound = bound_of(problem)
    assert (bound.cause, bound.saving_us) == (Cause.ARITHMETIC, None)
    assert "ceiling was not measured for its type" in sentence(bound)


@pytest.mark.parametrize("problem", [kernel("k", 100, megabytes=200), kernel("k", 100, 0, 4, "sort")])
def test_no_saving_is_given_where_no_ceiling_holds(problem):
    assert bound_of(problem).saving_us is None


def test_an_untimed_run_reports_only_what_its_builds_show():
    run = gpu_run(kernel("spilling", 9, spill_bytes=900), kernel("small", 9, grid=1), latency=None, launches=[])
    (bound,) = kernel_bounds(run, []).values()
    assert sentence(bound) == "Probably bound by spills, though it was not timed: each thread spills 900 B."


def test_kernels_rank_by_the_time_above_their_ceilings():
    run = gpu_run(kernel("near", 100, gflop=9), kernel("far", 20, gflop=0.5, uses=2), kernel("tiny", 3, 0, 0.001))
    ranked = [(each.kernel.label, round(each.saving_us, 6)) for each in by_saving(kernel_bounds(run, []))]
    assert ranked == [("far", 30), ("near", 10), ("tiny", 2)]
    (chart,) = run_figures(run, [run])["savings"]
    assert [bar.name for bar in chart.bars] == ["far", "near", "tiny"]
    listing = run_listings(run, [run])["bounds"]
    assert to_csv(listing.columns, listing.items).splitlines()[1].startswith("far,40")


def test_a_kernels_counters_are_those_of_one_use():
    run = gpu_run(kernel("k", 10, uses=2))
    main, tail = Counters(9, 900, l2_hit_rate=0.5, stalls={"barrier": 0.5}), Counters(1, 100, l2_hit_rate=1.0)
    run.launches = [dataclasses.replace(run.launches[0], counters=each) for each in (main, tail, main, tail)]
    assert kernel_counters(run, []) == {"k": Counters(10, 1000, l2_hit_rate=0.55, stalls={"barrier": 0.45})}


def test_counters_are_lent_only_to_a_run_of_the_same_kernels():
    counted = gpu_run(kernel("k", 100, gflop=1), counters={"k": STALLED})
    same, other = gpu_run(kernel("k", 90, gflop=1)), gpu_run(kernel("k", 90, gflop=1, config="v1:m=64,n=64"))
    assert kernel_counters(same, [same, other, counted]) == {"k": STALLED}
    assert kernel_counters(other, [same, other, counted]) == {}
    longer = gpu_run(kernel("k", 90, gflop=1, megabytes=8))
    assert kernel_counters(longer, [longer, counted]) == {}


def test_a_saved_profile_gives_the_same_json(tmp_path):
    run = gpu_run(kernel("k", 100, gflop=1), counters={"k": dataclasses.replace(STALLED, dram_bytes=1 << 20)})
    file.save(Profile([run]), tmp_path / "p.passlens")
    (problem,) = summarise(file.load(tmp_path / "p.passlens"))["runs"][0]["problems"]
    assert problem["counters"]["dram_bytes"] == 1 << 20
    assert (problem["bound"]["cause"], problem["bound"]["saving_us"]) == ("latency", 90)


@pytest.mark.parametrize(
    ("pin", "is_eager_pick", "advised"), [("k", False, True), ("matmul", False, True), ("k", True, False)]
)
def test_a_pin_that_spills_is_advised_against(pin, is_eager_pick, advised):
    problem = kernel("k", 100, gflop=1, spill_bytes=2048, heuristic=is_eager_pick)
    run = gpu_run(problem, arguments=["m.onnx", "--pin", f"{pin}={TILE}"])
    run.options["pins"] = {pin: TILE}
    found = [each for each in advise(run, [run]).actions if each.kind == "unpin"]
    assert [each.command for each in found] == [["passlens", "profile", "m.onnx"]] * advised
    assert all("spills 2.00 KiB" in each.how for each in found)


def test_the_advice_to_tune_names_the_kernel_with_most_to_save():
    run = gpu_run(kernel("near", 500, gflop=45), kernel("idle", 400, gflop=1, grid=4), mode="eager")
    (action,) = (each for each in advise(run, [run]).actions if each.kind == "balanced")
    assert action.why.problem == "idle"
    assert action.how.startswith("The most time could be saved in idle, up to 390 µs. It is bound by too few blocks")


@pytest.mark.parametrize(
    ("config", "time_us", "build", "expected"),
    [
        ("v1:m=256,n=256", 300, {"spill_bytes": 1024}, "3.00 times as fast as the runner-up, probably because it does"),
        ("v1:m=256,n=256", 200, {"grid": 25}, "keeps 100% of the multiprocessors busy (against 25%)"),
        ("v1:m=32,n=32", 150, {}, "has larger tiles, which load about 14.9 MiB (against 59.6 MiB)"),
        (TILE.replace("stages=3", "stages=1"), 150, {}, "3 stages of 64 elements of K, against 1 of 64"),
        (TILE.replace("warps=4", "warps=8"), 150, {}, "their builds do not show why. They differ in warps."),
        ("v1:m=32,n=32", 101, {}, "equally fast, within the noise"),
        ("v1:m=32,n=32", 90, {"trial": Trial(TILE, 100, 105)}, "10% faster than the winner, but not inside the model"),
    ],
)
def test_two_candidates_show_why_one_won(config, time_us, build, expected):
    problem = kernel("k", 100, gflop=1)
    problem.candidates.append(other := Candidate(config, Outcome.MEASURED, timing=Timing([[time_us]]), **build))
    run = gpu_run(problem)
    assert winners.compared_with(run, problem) is other
    assert expected in winners.why_it_won(run, problem, other)


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        (Trial("v1:m=32", 100, 83), "but it saved 17.0 µs inside the model."),
        (
            Trial("v1:m=32", 100, 83, 4),
            "it and the winners of 4 other kernels together saved 17.0 µs inside the model.",
        ),
        (Trial("v1:m=16", 100, 83), "inside the model, against v1:m=16."),
    ],
)
def test_a_saving_inside_the_model_is_credited_to_all_that_made_it(trial, expected):
    problem = kernel("k", 2, trial=trial)
    problem.candidates.append(other := Candidate("v1:m=32", Outcome.MEASURED, timing=Timing([[2]])))
    assert winners.why_it_won(gpu_run(problem), problem, other).endswith(expected)


def test_the_terminal_prints_the_sentences_and_the_counters(command, tmp_path):
    file.save(Profile([gpu_run(kernel("k", 100, gflop=1), counters={"k": STALLED})]), path := tmp_path / "p.passlens")
    for flags in ((), ("--details",)):
        text = " ".join(command("show", path, *flags)[1].split())
        assert "Bound by latency, at 10%" in text and "global loads 70%" in text


def test_a_row_in_one_warp_beats_a_shared_row():
    problem = kernel("k", 10, family="reduce", config="v1:rows=2,warps=2")
    problem.candidates.append(other := Candidate("v1:rows=1,warps=4", Outcome.MEASURED, timing=Timing([[12]])))
    assert "within one warp" in winners.why_it_won(gpu_run(problem), problem, other)
