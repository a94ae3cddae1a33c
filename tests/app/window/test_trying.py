"""Tries actions and experiments from the window."""

import os
import queue
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from PySide6.QtCore import QEvent
from PySide6.QtGui import QTextDocument
from PySide6.QtWidgets import QApplication, QMessageBox

from passlens.profile.advice import budgets_to_try
from passlens.profile.events import RunEnded, RunUpdated
from passlens.profile.record import (
    Disturbance,
    Hardware,
    ModelInfo,
    Outcome,
    Profile,
    RunState,
    Timing,
    Variant,
    Verdict,
    Verification,
)
from passlens_app import resources
from passlens_app.jobs.job import Job
from passlens_app.presentation.advice import opening
from passlens_app.presentation.selection import Selection
from passlens_app.window import compiling
from passlens_app.window.application import settle
from passlens_app.window.views import overview
from tests.app.window.test_window import PATIENCE_MS, open_model, open_runs, visit
from tests.support import records
from tests.support.clicks import press, right_click


@pytest.fixture
def workers(monkeypatch):
    """Replaces the workers. Each started job is listed in `jobs`, and `end` finishes the running one."""
    jobs, events = [], queue.Queue()

    def stream():
        while not isinstance(event := events.get(), RunEnded):
            yield event
        yield event

    def start(job):
        jobs.append(job)
        return SimpleNamespace(events=stream, cancel=lambda: events.put(RunEnded(RunState.CANCELLED)))

    def end(state=RunState.FINISHED, error=None, **figures):
        events.put(RunUpdated(**figures))
        events.put(RunEnded(state, error))

    monkeypatch.setattr(compiling, "WorkerRun", start)
    return SimpleNamespace(jobs=jobs, end=end)


@pytest.fixture
def slow_run(tmp_path):
    """A run of 13 s, of which building and timing kernels took 11 s."""
    (model := tmp_path / "model.onnx").write_bytes(b"")
    job = Job.of(str(model), {"target": "cpu", "precision": "fp16", "threads": 3, "tolerance": 0.5})
    problems = (records.problem(name, {"x": 2000.0, "y": 1000.0, "z": None}, build_s=5.3) for name in "ab")
    return records.run(
        *problems,
        passes={"fuse_attention": 1.0, "fuse_reduce": 1.0},
        model=ModelInfo("model.onnx", str(model), "1" * 64),
        options=job.options.to_dict(),
        arguments=job.new_run().arguments,
    )


def show(window, *runs):
    window.document.set_profile(Profile(list(runs)), None)
    return visit(window, "Overview").advice


def cache_row(window):
    advice = visit(window, "Overview").advice
    advice.fold.setChecked(True)
    return next(row for row in advice.rows if row.action.kind == "cache")


def words(label):
    page = QTextDocument()
    page.setHtml(label.text())
    return page.toPlainText()


def wait(qtbot, window):
    qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)


def test_try_it_repeats_the_runs_own_job_and_the_result_outlasts_saving(qtbot, window, workers, slow_run, tmp_path):
    show(window, slow_run)
    window.bar.mode.setValue(100)
    window.bar.target.setCurrentIndex(window.bar.target.findData("interpreter"))
    press(cache_row(window).button)
    assert cache_row(window).button.text() == "Cancel" and "Trying it" in words(cache_row(window).text)
    workers.end(compile_s=13.0)
    qtbot.waitUntil(lambda: len(workers.jobs) == 2)
    assert cache_row(window).button.text() == "Cancel"
    workers.end(compile_s=sum(cache_row(window).action.expected) / 2, cache="warm")
    wait(qtbot, window)
    for job in workers.jobs:
        assert job.options.cache and job.with_values({"cache": None}).values() == Job.of_run(slow_run).values()
    assert window.document.run is slow_run

    assert window.files.save(tmp_path / "tried.passlens")
    open_runs(qtbot, window, tmp_path / "tried.passlens")
    base, _, warm = window.document.profile.runs
    row = cache_row(window)
    assert "Expected: " in words(row.text) and "Measured: " in words(row.text) and "as expected" in words(row.text)
    press(row.button)
    assert window.tabs.title == "Compare"
    comparison = window.views["Compare"].comparison
    assert comparison.base is base and comparison.new is warm
    bar = visit(window, "Overview").attempt
    assert bar.text.text().startswith("Tried on balanced #1: Keep a cache")
    press(bar.back)
    assert window.document.run is base


@pytest.mark.parametrize(("seconds", "change"), [(2.0, "-84.6%, inconclusive"), (12.5, "-3.8%, within the noise")])
def test_a_result_on_a_busy_machine_is_judged_as_compare_judges_it(qtbot, window, workers, slow_run, seconds, change):
    slow_run.compile_disturbance = Disturbance(13.0, own_s=2.0, waited_s=20.0, other_s=24.0, stolen_s=0.0)
    show(window, slow_run)
    press(cache_row(window).button)
    for _ in range(2):
        workers.end(compile_s=seconds, cache="warm", model=slow_run.model)
    wait(qtbot, window)
    said = words(cache_row(window).text)
    press(cache_row(window).button)
    assert window.views["Compare"].headline.figure.tiles[0].note == change
    assert ("no gain beyond the noise" in said) == ("within the noise" in change)
    assert change in visit(window, "Overview").attempt.text.text()


@pytest.mark.parametrize("ending", ["cancel", "fail"])
def test_a_cancelled_or_refused_attempt_can_be_made_again(qtbot, window, workers, slow_run, ending):
    show(window, slow_run)
    press(cache_row(window).button)
    if ending == "cancel":
        press(cache_row(window).button)
    else:
        workers.end(RunState.FAILED, "The cache folder cannot be made.")
    wait(qtbot, window)
    assert (window.error_box is not None) == (ending == "fail")
    row = cache_row(window)
    assert (len(workers.jobs), row.button.text(), row.button.isEnabled()) == (1, "Try it", True)
    assert "Measured" not in words(row.text)


def test_the_advice_is_not_worked_out_again_while_an_action_is_tried(monkeypatch, window, workers, slow_run):
    show(window, slow_run)
    press(cache_row(window).button)
    advised = []
    monkeypatch.setattr(overview, "opening", lambda run, runs, limits: advised.append(run) or opening(run, runs))
    window.document.runs_changed.emit()
    assert not advised
    press(cache_row(window).button)
    assert advised


def test_nothing_is_tried_while_another_compile_runs(qtbot, window, workers, slow_run):
    show(window, slow_run)
    window.compiling.start([Job("other.onnx")], follow=False)
    button = cache_row(window).button
    assert not button.isEnabled() and "a compile is running" in button.toolTip()
    workers.end()
    wait(qtbot, window)
    assert button.isEnabled()


def test_a_model_that_is_put_back_can_be_tried_on_returning_to_the_window(window, slow_run):
    moved = Path(slow_run.model.path).rename(f"{slow_run.model.path}.gone")
    show(window, slow_run)
    row = cache_row(window)
    assert not row.button.isEnabled() and not window.compile_action.isEnabled()
    moved.rename(slow_run.model.path)
    QApplication.sendEvent(window, QEvent(QEvent.Type.ActivationChange))
    assert row.button.isEnabled() and window.compile_action.isEnabled()


@pytest.mark.parametrize("reason", ["another machine", "not at its recorded path"])
def test_a_run_that_cannot_be_repeated_here_offers_its_command(window, slow_run, reason):
    if reason == "another machine":
        slow_run.hardware = Hardware("H100", host_cpu="Another CPU", host_cores=16)
    else:
        slow_run.model.path += ".gone"
    advice, row = show(window, slow_run), cache_row(window)
    assert reason in advice.note.text() and not row.button.isEnabled()
    press(row.copy)
    assert shlex.split(QApplication.clipboard().text()) == list(row.action.command)
    assert "--cache" in row.action.command
    QApplication.clipboard().clear()


def test_a_result_on_a_changed_model_does_not_count(qtbot, window, workers, slow_run):
    slow_run.started = "2020-01-01T00:00:00+00:00"
    assert "newer than this run" in show(window, slow_run).note.text()
    os.utime(slow_run.model.path, (0, 0))
    assert not show(window, slow_run).note.isVisible()
    press(cache_row(window).button)
    for _ in range(2):
        workers.end(compile_s=2.0, model=ModelInfo("model.onnx", slow_run.model.path, "2" * 64))
    wait(qtbot, window)
    said = words(cache_row(window).text)
    assert "the model's file changed" in said and "Measured" not in said


@pytest.mark.parametrize(("answer", "started"), [("No", 0), ("Yes", 1)])
def test_a_host_that_only_the_profile_names_needs_consent(monkeypatch, window, workers, slow_run, answer, started):
    slow_run.arguments += ["--remote", "someone@box"]
    asked = []
    monkeypatch.setattr(QMessageBox, "exec", lambda box: asked.append(box.text()) or QMessageBox.StandardButton[answer])
    show(window, slow_run)
    press(cache_row(window).button)
    assert "--remote someone@box" in asked[0] and len(workers.jobs) == started


def test_why_leads_to_the_evidence_and_says_it(window, slow_run):
    show(window, slow_run)
    row = cache_row(window)
    press(row.why)
    assert (window.tabs.title, window.status.text.text()) == (row.action.why.evidence, row.action.why.text)
    assert window.document.selection.span == row.action.why.span


def test_the_advice_gives_back_the_room_that_it_no_longer_needs(window, slow_run):
    quick = records.run(records.problem("a", {"x": 1.0}, build_s=0.01))
    least = show(window, quick).height()
    assert show(window, slow_run).height() > least
    assert show(window, quick).height() == least


def test_warnings_fold_away_but_a_failed_verification_does_not(window, slow_run):
    slow_run.warnings = ["The clock was unsteady.", "The fan was loud."]
    slow_run.verification = Verification(Verdict.FAILED, message="y is off by 3")
    advice = show(window, slow_run)
    assert advice.failures.isVisible() and "y is off by 3" in words(advice.failures)
    assert advice.warning.text() == "The clock was unsteady." and "2 warnings" in advice.fold.text()
    assert not advice.folded.isVisible()
    press(advice.fold)
    assert "The fan was loud." in words(advice.folded) and "off by 3" not in words(advice.folded)


def test_an_experiment_that_cannot_be_run_is_disabled_and_says_why(window, slow_run):
    show(window, slow_run)
    kernels = visit(window, "Kernels")
    for config, entry in (("y", "(the run already uses it)"), ("z", f"(it was skipped: {Outcome.PRUNED})")):
        menu = right_click(kernels.candidates, Selection(problem="a", config=config))
        assert not menu[f"Use This Config {entry}"].isEnabled() and "Copy Chart" in menu
    table = visit(window, "Passes").table
    assert not right_click(table, (Selection(1),))["Leave Out fuse_reduce (every compile needs it)"].isEnabled()
    assert list(right_click(table, (Selection(2),))) == ["Copy", "Save Table as CSV…"]
    slow_run.capabilities = Job("m", compiler="migraphx").new_run().capabilities
    menu = right_click(table, (Selection(0),))
    assert not menu["Leave Out fuse_attention (only Passlens's own compiler takes it)"].isEnabled()


def test_a_pass_is_left_out_without_the_pins_that_it_may_invalidate(qtbot, window, workers, slow_run):
    slow_run.options["pins"] = {"a": "y", "reduce": "r"}
    slow_run.arguments += ["--pin", "a=y", "--pin", "reduce=r"]
    slow_run.variants = [Variant("fold_norms", True, False, 100.0, 104.0)]
    show(window, slow_run)
    right_click(visit(window, "Passes").table, (Selection(0),))["Leave Out fuse_attention"].trigger()
    workers.end(compile_s=12.0, latency=Timing([[3000.0]]), model=slow_run.model)
    wait(qtbot, window)
    bar = visit(window, "Passes").attempt
    assert (
        bar.text.text() == "Tried on balanced #1: Leave out fuse_attention. Latency from 2.00 ms to 3.00 ms (+50.0%)."
    )
    press(bar.back)
    kernels = visit(window, "Kernels")
    kernels.tables.turn_to(kernels.variants)
    right_click(kernels.variants, Selection(variant="fold_norms"))["Use This Variant"].trigger()
    changed = [(job.options.skip_passes, job.options.add_passes, job.options.pins) for job in workers.jobs]
    assert changed == [(("fuse_attention",), (), {"reduce": "r"}), ((), ("fold_norms",), {"reduce": "r"})]


def test_a_config_is_tried_with_every_other_kernel_as_it_was(qtbot, window, small_model):
    open_model(qtbot, window, small_model)
    window.sidebar.symbols["rows"].setText("7")
    window.bar.mode.setValue(100)
    window.compile_action.trigger()
    wait(qtbot, window)
    base = window.document.run
    problem, loser = next(pair for pair in base.candidates() if pair[1].timing and not pair[1].selected)
    window.document.reveal("Kernels", key := Selection(problem=problem.id, config=loser.config))
    kernels = visit(window, "Kernels")
    kernels.tables.turn_to(kernels.configs)
    right_click(kernels.configs, key)["Use This Config"].trigger()
    wait(qtbot, window)
    new = window.document.run
    winners = [{each.id: each.winner.config for each in run.problems} for run in (base, new)]
    assert winners[1] == winners[0] | {problem.id: loser.config}
    assert new.verification.status is Verdict.PASSED
    press(visit(window, "Kernels").attempt.compare)
    assert window.views["Compare"].comparison.base is base


def test_a_recorded_example_offers_the_commands_of_its_actions(qtbot, window):
    open_runs(qtbot, window, resources.examples()[0])
    row = cache_row(window)
    assert row.copy.isVisible() and not row.button.isEnabled()
    assert row.action.command[:3] == ["passlens", "profile", "resnet50.onnx"]


def test_one_click_measures_the_curve_with_cold_budgeted_runs(qtbot, window, workers, slow_run):
    show(window, slow_run)
    button = visit(window, "Tradeoff").measure
    assert not button.isEnabled() and "Press Sweep" in button.toolTip()

    job = Job.of_run(slow_run).with_values({"mode": "max", "cache": "kernels"})
    slow_run.problems = [records.problem("a", {"x": 3000.0, "y": 2000.0, **dict.fromkeys("pqrstu", 2500.0)})]
    slow_run.mode, slow_run.options, slow_run.arguments = "max", job.options.to_dict(), job.new_run().arguments
    budgets = budgets_to_try(slow_run, [slow_run])
    assert len(budgets) > 1
    show(window, slow_run)
    view = visit(window, "Tradeoff")
    press(button)
    assert button.text() == "Cancel"
    for seconds in budgets:
        workers.end(
            compile_s=seconds + 1,
            latency=Timing([[2100.0]]),
            model=slow_run.model,
            hardware=slow_run.hardware,
        )
    wait(qtbot, window)
    settle()
    expected = [job.with_values({"tuning_budget": seconds, "cache": None}).values() for seconds in budgets]
    assert [each.values() for each in workers.jobs] == expected
    assert [point.compile_s for point in view.points] == [*(seconds + 1 for seconds in budgets), slow_run.compile_s]
    assert window.document.run is slow_run
    assert (button.text(), button.isEnabled()) == ("Measure the Curve", False)


def test_the_example_of_two_compilers_opens_on_the_run_that_it_recommends(qtbot, window):
    open_runs(qtbot, window, next(path for path in resources.examples() if "torch" in path.name))
    assert (window.document.run.engine, window.document.run.mode) == ("passlens", "balanced")
    assert visit(window, "Tradeoff").summary.text().startswith("Use balanced · passlens.")


def test_the_overview_keeps_to_the_limits_of_the_deploy_view(qtbot, window):
    def kinds():
        return {row.action.kind for row in visit(window, "Overview").advice.rows if row.isVisible()}

    open_runs(qtbot, window, resources.examples()[0])
    window.document.show_run(window.document.profile.runs[-1])
    assert "batch" in kinds()
    visit(window, "Deploy").limits["max_latency"].setText("0.2ms")
    assert "budget" in kinds() and "batch" not in kinds()


def test_why_turns_to_the_chart_of_what_tuning_gained(qtbot, window):
    window.resize(1280, 720)
    open_runs(qtbot, window, resources.examples()[0])
    assert not visit(window, "Kernels").returns.isVisible()
    press(next(row for row in visit(window, "Overview").advice.rows if row.action.kind == "pins").why)
    assert window.views["Kernels"].returns.isVisible()
