"""The Kernels view's sentences, its ranking by time that could be saved, and the button that reads counters."""

from passlens.profile.record import Candidate, Outcome, Profile, Timing
from passlens.profile.record.counters import NO_COUNTERS, Counters
from passlens_app.presentation.counter_runs import counter_run
from passlens_app.presentation.selection import Selection
from tests.app.window.test_trying import workers  # noqa: F401 (a fixture)
from tests.app.window.test_window import visit
from tests.support.bounded_runs import TILE, gpu_run, kernel


def made_run(**fields):
    return gpu_run(kernel("near", 100, gflop=9), kernel("idle", 50, gflop=0.1, grid=4), **fields)


def test_the_view_ranks_by_time_that_could_be_saved(window):
    window.document.set_profile(Profile([made_run()]), None)
    view = visit(window, "Kernels")
    assert view.why.text().startswith("near. Bound by arithmetic")
    view.ranking.setCurrentIndex(1)
    assert [bar.name for bar in view.times.figure.bars] == ["idle", "near"]
    assert [row.item.label for row in view.table.model.visible_rows()] == ["idle", "near"]
    assert view.why.text().startswith("idle. Bound by too few blocks")
    assert view.bounds.isVisible()


def test_a_selected_candidate_stands_beside_the_winner(window):
    run = made_run()
    for config, time_us, spilled in (("v1:m=64,n=64", 120, 0), ("v1:m=256,n=256", 400, 2048)):
        built = {"timing": Timing([[time_us]]), "registers": 255, "spill_bytes": spilled}
        run.problems[0].candidates.append(Candidate(config, Outcome.MEASURED, **built))
    window.document.set_profile(Profile([run]), None)
    view = visit(window, "Kernels")
    assert "larger tiles" in view.side_by_side.text.text()
    window.document.select(Selection(problem="near", config="v1:m=256,n=256"))
    assert "does not spill (against 2.00 KiB)" in view.side_by_side.text.text()
    rows = {row.item.name: row.item for row in view.side_by_side.table.model.visible_rows()}
    assert (rows["Time"].winner, rows["Time"].other) == ("100 µs", "400 µs")


def test_the_button_reads_the_counters_of_the_same_kernels(window, workers, small_model, qtbot):  # noqa: F811
    run = made_run(arguments=[small_model, "--target", "cuda", "--tuning-budget", "5"])
    run.model.path, run.options["opt_level"] = small_model, 3
    window.document.set_profile(Profile([run]), None)
    view = visit(window, "Kernels")
    view.read_counters.click()
    (job,) = workers.jobs
    assert (job.checks.counters, job.options.tuning_budget) == (True, None)
    assert job.options.pins == {"near": TILE, "idle": TILE}
    assert view.read_counters.text() == "Cancel"
    counted = made_run(counters={"near": Counters(100, tensor_use=0.91)})
    window.document.profile.runs[-1].problems = counted.problems
    workers.end(launches=counted.launches, hardware=counted.hardware, model=run.model)
    qtbot.waitUntil(lambda: "tensor cores 91% busy" in view.why.text(), timeout=20_000)
    assert window.document.run is run
    assert view.read_counters.isHidden()


def test_a_refusal_shows_in_the_run_whose_button_was_pressed(window):
    run = made_run()
    refused = made_run(attempt=counter_run(run).attempt(run), warnings=[f"{NO_COUNTERS} Run as root."], started="later")
    window.document.set_profile(Profile([run, refused]), None)
    window.document.show_run(run)
    assert visit(window, "Kernels").alarms(run)[0] == f"{NO_COUNTERS} Run as root."
