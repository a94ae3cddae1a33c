"""Drives the real window, with real workers."""

import contextlib
import csv
import os
import queue
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QImage, QTextDocument
from PySide6.QtWidgets import QApplication, QInputDialog, QLabel, QLineEdit, QMessageBox

import passlens
from passlens.profile import file
from passlens.profile.events import Progress, RunEnded, RunUpdated
from passlens.profile.record import (
    Divergence,
    ModelInfo,
    Profile,
    Run,
    RunState,
    TensorInfo,
    Timing,
    Trial,
    Variant,
    Verdict,
    Verification,
)
from passlens_app import resources
from passlens_app.jobs.job import Job
from passlens_app.presentation import colours
from passlens_app.presentation.report import run_report
from passlens_app.presentation.selection import Selection
from passlens_app.reports import writing
from passlens_app.window import compiling
from passlens_app.window.application import settle
from passlens_app.window.widgets import saving
from passlens_app.window.widgets.charts import Chart
from tests.app.cli.test_other_inputs import counted_rows
from tests.support import migraphx_logs, records
from tests.support.graphs import Model
from tests.support.sshd import Server

PATIENCE_MS = 180_000


def click(qtbot, window, action):
    assert action.isEnabled()
    qtbot.mouseClick(window.bar.widgetForAction(action), Qt.MouseButton.LeftButton)


def open_model(qtbot, window, path):
    with qtbot.waitSignal(window.document.model_changed, timeout=PATIENCE_MS):
        window.files.open(Path(path))
    window.bar.target.setCurrentIndex(window.bar.target.findData("cpu"))


def visit(window, title):
    window.show_view(title)
    settle()
    return window.views[title]


def overview_text(window):
    """Returns all that the Overview's advice says once it is unfolded."""
    advice, page = visit(window, "Overview").advice, QTextDocument()
    advice.fold.setChecked(True)
    page.setHtml(advice.failures.text() + advice.folded.text())
    return page.toPlainText()


def follow_finding(window, words):
    advice = visit(window, "Overview").advice
    number, finding = next(pair for pair in enumerate(advice.findings) if words in pair[1].text)
    advice.folded.linkActivated.emit(str(number))
    return finding


def open_runs(qtbot, window, *paths):
    with qtbot.waitSignal(window.document.model_changed, timeout=PATIENCE_MS):
        window.files.open(*paths)


def export(monkeypatch, menu, text, path):
    monkeypatch.setattr(saving, "choose_path", lambda *_: path)
    next(action for action in menu.actions() if text in action.iconText()).trigger()
    return path


@pytest.fixture
def example(qtbot, window):
    """The window on the recorded GPU sweep's max run."""
    open_runs(qtbot, window, resources.examples()[0])
    window.document.show_run(next(run for run in window.document.profile.runs if run.label == "max"))
    return window


def test_open_sweep_select_save_reopen_and_report(qtbot, qtmodeltester, monkeypatch, window, small_model, tmp_path):
    open_model(qtbot, window, small_model)
    click(qtbot, window, window.sweep_action)
    assert "the dimension 'rows'" in window.error_box.text()
    assert not window.compiling.busy
    window.error_box.close()

    qtbot.keyClicks(window.sidebar.symbols["rows"], "7")
    with qtbot.waitSignal(window.compiling.progressed):
        click(qtbot, window, window.sweep_action)
    assert not isinstance(window.focusWidget(), QLineEdit)  # or W over a timeline would be typed into the size
    qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)
    runs = window.document.profile.runs
    assert [(run.mode, run.verification.status) for run in runs] == [
        (m, Verdict.PASSED) for m in ("eager", "balanced", "max")
    ]

    passes = visit(window, "Passes")
    assert "fuse_epilogues" in [bar.name for bar in passes.passes.figure.bars]
    assert "generate" in [bar.key for bar in passes.back_end.figure.bars]
    qtmodeltester.check(passes.table.model)

    kernels = visit(window, "Kernels")
    row = next(row for row in kernels.table.model.visible_rows() if row.item.problem.name == "gemm m7 n10 k24")
    cell = kernels.table.view.visualRect(kernels.table.model.index_of(row.key))
    qtbot.mouseClick(kernels.table.view.viewport(), Qt.MouseButton.LeftButton, pos=cell.center())
    assert sum("winner" in bar.caption for bar in kernels.candidates.figure.bars) == 1
    assert "gemm_add_relu" in window.details.code.editor.toPlainText()

    skipped = visit(window, "Skipped")
    assert skipped.table.model.rowCount() == sum(c.outcome.skipped for _, c in runs[2].candidates()) > 0
    qtbot.keyClicks(skipped.table.filter, "no such thing")
    assert skipped.table.model.rowCount() == 0
    assert {point.run.mode for point in visit(window, "Tradeoff").points} == {"eager", "balanced", "max"}

    window.sidebar.runs.setCurrentRow(0)
    assert "Eager mode benchmarks nothing" in visit(window, "Kernels").candidates.figure.notice

    assert window.files.save(tmp_path / "sweep.passlens")
    open_runs(qtbot, window, tmp_path / "sweep.passlens")
    assert window.document.profile.runs == runs
    assert window.document.profile.runs is not runs
    assert window.sidebar.symbols["rows"].text() == "7"

    monkeypatch.setattr(saving, "choose_path", lambda *_: tmp_path / "small.plx")
    assert not window.exporting.sizes_action.isEnabled()
    window.exporting.run_action.trigger()
    assert not window.compile_action.isEnabled()
    qtbot.waitUntil(lambda: not window.exporting.busy, timeout=PATIENCE_MS)
    with contextlib.closing(passlens.load(tmp_path / "small.plx")) as program:
        [shares] = program.run({"x": np.ones((7, 24), np.float32)}).values()
    assert shares.sum(axis=1) == pytest.approx(np.ones(7))

    page = export(monkeypatch, window.reports, "HTML", tmp_path / "report.html").read_text()
    assert runs[0].model.sha256 in page
    assert "--dim-param rows=7" in page


def test_export_says_which_inputs_its_file_refuses(qtbot, monkeypatch, window, tmp_path):
    m = Model()
    with passlens.compile(m.save(tmp_path / "m.onnx", counted_rows(m)), "cpu", "eager") as program:
        file.save(program.profile, tmp_path / "m.passlens")
    open_runs(qtbot, window, tmp_path / "m.passlens")
    monkeypatch.setattr(saving, "choose_path", lambda *_: tmp_path / "m.plx")
    window.exporting.run_action.trigger()
    qtbot.waitUntil(lambda: not window.exporting.busy, timeout=PATIENCE_MS)
    assert "m.plx was written, but it does not run on all inputs" in window.error_box.text()
    assert (tmp_path / "m.plx").exists()


def start_long_compile(qtbot, window):
    """Returns the worker and all its descendants, once candidates are being built."""
    open_model(qtbot, window, resources.samples()[0])
    window.bar.mode.setValue(100)
    click(qtbot, window, window.compile_action)
    qtbot.waitUntil(lambda: any(c.compile_s for _, c in window.document.run.candidates()), timeout=PATIENCE_MS)
    worker = psutil.Process(window.compiling.worker_pid)
    return [worker, *worker.children(recursive=True)]


def survivors(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return list(filter(alive, processes))


def test_cancel_ends_every_process_and_keeps_the_partial_run(qtbot, window):
    tree = start_long_compile(qtbot, window)
    assert len(tree) > 2
    click(qtbot, window, window.cancel_action)
    assert not survivors(tree)
    assert window.document.run.state is RunState.CANCELLED
    assert window.document.run.problems
    assert window.compile_action.isEnabled()


def test_closing_the_window_ends_every_process(qtbot, window):
    tree = start_long_compile(qtbot, window)
    assert window.close()
    assert not survivors(tree)


def test_a_killed_worker_is_reported_and_its_run_is_kept(qtbot, window):
    tree = start_long_compile(qtbot, window)
    with qtbot.waitSignal(window.compiling.failed, timeout=PATIENCE_MS):
        tree[0].kill()
    assert "killed by SIGKILL" in window.error_box.text()
    assert window.document.run.problems
    assert not survivors(tree)


def test_a_remote_host_from_the_target_list_makes_the_run(qtbot, monkeypatch, window, small_model, tmp_path):
    with contextlib.closing(Server(tmp_path)) as server:
        monkeypatch.setenv("PATH", f"{server.bin}:{os.environ['PATH']}")
        monkeypatch.setenv("TEST_SSHD", str(server.folder))
        monkeypatch.setattr(QInputDialog, "getText", lambda *_: ("gpu-box", True))
        open_model(qtbot, window, small_model)
        window.sidebar.symbols["rows"].setText("2")
        for entry in ("Add a remote host…", "cpu on gpu-box"):
            window.bar.target.setCurrentText(entry)
        window.bar.mode.setValue(0)
        click(qtbot, window, window.compile_action)
        qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)
    assert window.document.run.verification.status is Verdict.PASSED
    assert window.sidebar.device.text().endswith(" on gpu-box")
    assert window.compile_action.isEnabled()


def test_a_bad_file_leaves_the_open_model_alone(qtbot, window, small_model, tmp_path):
    open_model(qtbot, window, small_model)
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    window.files.open(tmp_path / "page.onnx")
    qtbot.waitUntil(lambda: window.error_box is not None, timeout=PATIENCE_MS)
    assert "page.onnx" in window.error_box.text()
    assert window.document.model.name == "small model.onnx"


def test_a_cut_profile_is_refused_and_unsaved_runs_are_asked_about(qtbot, monkeypatch, example, tmp_path):
    shown = example.document.profile
    (tmp_path / "cut.passlens").write_bytes(resources.examples()[0].read_bytes()[:5000])
    example.files.open(tmp_path / "cut.passlens")
    qtbot.waitUntil(lambda: example.error_box is not None, timeout=PATIENCE_MS)
    assert "cut short" in example.error_box.text()
    example.document.unsaved = True
    with monkeypatch.context() as patch:
        patch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Cancel)
        assert not example.close()
        example.files.close()
    assert example.document.profile is shown


def test_welcome_opens_the_example_and_a_finding_leads_to_its_evidence(qtbot, window):
    assert window.welcome.isVisible()
    with qtbot.waitSignal(window.document.model_changed, timeout=PATIENCE_MS):
        window.welcome.starters.linkActivated.emit("0")
    assert window.document.path is None  # Save must not replace the bundled file
    finding = follow_finding(window, "costliest")
    assert window.tabs.title == "Kernels"
    assert window.views["Kernels"].table.current == Selection(problem=finding.problem)
    assert window.document.run.problem(finding.problem).name in window.details.facts.toPlainText()


def test_findings_lead_to_a_variant_and_to_a_trial_in_the_model(window):
    run = records.run(records.problem("a", {"x": 1.0, "y": 1.1}))
    first, runner_up = run.problems[0].candidates
    first.selected, runner_up.selected, runner_up.trial = False, True, Trial("x", 100.0, 98.0)
    run.variants = [Variant("split_reduce", False, False, 100.0, 104.0), Variant("fold_norms", True, True, 100.0, 96.0)]
    window.document.set_profile(Profile([run]), None)

    def follow(words):
        follow_finding(window, words)
        return window.views["Kernels"]

    variants = follow("2 variants").variants
    assert variants.isVisible() and variants.view.currentIndex().data() == "with fold_norms"
    assert "--add-pass fold_norms" in window.details.facts.toPlainText()
    configs = follow("1 runner-up inside the whole model, and 1 won there").configs
    row = configs.model.row_at(configs.view.currentIndex())
    cells = {column.title: column.text(row.item) for column in configs.model.columns}
    assert (cells["Config"], cells["Outcome"], cells["In model"]) == ("y", "won in the model", "-2.0%")


def test_the_timeline_shares_its_selection_with_the_tree_and_the_code(qtbot, example):
    passes = visit(example, "Passes")
    passes.charts.tabs.setCurrentIndex(2)
    settle()
    chart = passes.timeline
    block, top = chart.figure.tracks[-1].blocks[20], chart.panel.edges[-2]
    place = chart.panel.box.mapViewToScene(QPointF((block.start + block.end) / 2, top + 1))
    qtbot.mouseClick(chart.viewport(), Qt.MouseButton.LeftButton, pos=place.toPoint())
    assert example.document.selection == block.key
    assert passes.table.model.row_at(passes.table.view.currentIndex()).item.name == block.key.config
    assert passes.back_end.figure.title == f"Building {block.name}"
    assert "/convolution" in chart.mark_at(place.toPoint()).tip

    code = example.details.code
    qtbot.keyClicks(code.search, "TL.")
    first = code.editor.textCursor()
    assert first.selectedText() == "tl."
    qtbot.keyClick(code.search, Qt.Key.Key_Return)
    assert code.editor.textCursor().position() > first.position()
    assert code.editor.firstVisibleBlock().layout().formats()

    fusion = next(span for span in example.document.run.spans if span.name == "fuse_epilogues")
    example.document.select(Selection(fusion.id))
    assert any(line.startswith("+") and "fused.matmul" in line for line in code.editor.toPlainText().splitlines())


def test_runs_are_renamed_annotated_and_removed_and_the_profile_keeps_that(qtbot, monkeypatch, window, tmp_path):
    def batch(size):
        run = records.run(records.problem("a", {"x": 2.0}), shapes={"x": [size]}, options={"dim_params": {"n": size}})
        run.model.inputs = [TensorInfo("x", "float32", ["n"])]
        return run

    window.document.set_profile(Profile([batch(1), batch(8), batch(32)]), None)
    runs = window.sidebar.runs
    runs.setCurrentRow(1)
    assert runs.currentItem().text().startswith("balanced · n 8\n")
    assert window.sidebar.symbols["n"].text() == "8"
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: (" <b>ship</b> it ", True))
    monkeypatch.setattr(QInputDialog, "getMultiLineText", lambda *_: ("new\ndriver", True))
    runs.rename_action.trigger()
    runs.annotate_action.trigger()
    assert window.isWindowModified()
    for row in (0, 1):
        runs.setCurrentRow(row)
        runs.remove_action.trigger()
    runs.restore_action.trigger()
    assert window.files.save(tmp_path / "kept.passlens")
    saved = [(run.shapes["x"], run.name, run.note) for run in file.load(tmp_path / "kept.passlens").runs]
    assert saved == [([8], "<b>ship</b> it", "new\ndriver"), ([32], None, None)]
    for _ in saved:
        runs.remove_action.trigger()
    assert "Nothing is compiled yet" in visit(window, "Kernels").notice.text()

    window.sidebar.symbols["n"].setText("1, 4")
    assert [job.options.dim_params["n"] for job in window.request().sweep] == [1, 1, 1, 4, 4, 4]
    assert window.sidebar.command.toPlainText().startswith("passlens sweep")


def test_enter_keeps_the_options_and_a_profiles_precision_stays_with_it(qtbot, window):
    window.options.show()
    threads = window.options.controls["threads"].box
    threads.selectAll()
    qtbot.keyClicks(threads, "5\r")
    assert (window.options.values(), window.options.isVisible()) == ({"threads": 5}, False)
    window.document.set_profile(Profile([records.run(options={"precision": "fp16"})]), None)
    window.bar.mode.setValue(0)
    assert window.bar.choices()["precision"] == "fp16"
    window.document.set_model(ModelInfo("next.onnx"))
    assert window.bar.choices()["precision"] == "native"


def test_no_kernel_looks_selected_until_it_is_clicked(qtbot, window):
    window.document.set_profile(Profile([records.run(records.problem("a", {"x": 2.0}))]), None)
    table = visit(window, "Kernels").table
    assert not table.view.selectionModel().hasSelection()
    cell = table.view.visualRect(table.model.index(0, 0))
    qtbot.mouseClick(table.view.viewport(), Qt.MouseButton.LeftButton, pos=cell.center())
    assert window.document.selection == Selection(problem="a")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"warnings": ["The clock was unsteady."]}, "The clock was unsteady."),
        ({"verification": Verification(message="no reference runs it", empty=True)}, "could not run: no reference"),
        ({"verification": Verification(Verdict.INCONCLUSIVE, message="all is zero")}, "inconclusive: all is zero"),
    ],
)
def test_warnings_appear_in_every_view_and_report(window, tmp_path, fields, said):
    run = records.run(records.problem("a", {"x": 2.0}), **fields)
    window.document.set_profile(Profile([run]), None)
    for title in window.views:
        view = visit(window, title)
        assert said in (overview_text(window) if title == "Overview" else view.banner.text())
    writing.write_report(run_report(run, [run]), tmp_path / "sheet.svg")
    writing.write_trace([run], tmp_path / "trace.json")
    assert all(said in path.read_text() for path in tmp_path.iterdir())


def test_a_latency_is_marked_until_it_is_verified(window):
    window.document.set_profile(Profile([records.run(records.problem("a", {"x": 2.0}), state=RunState.RUNNING)]), None)
    assert "not yet verified" in visit(window, "Overview").tiles.figure.tiles[1].note
    assert "2.00 µs · not yet verified" in window.sidebar.runs.item(0).text()


def test_the_views_pause_while_a_cpu_is_timed_but_show_the_latency(qtbot, monkeypatch, window):
    events = queue.Queue()
    worker = SimpleNamespace(events=lambda: iter(events.get, None), cancel=lambda: None)
    monkeypatch.setattr(compiling, "WorkerRun", lambda job: worker)
    window.compiling.start([Job("model.onnx")])
    try:
        tiles = visit(window, "Overview").tiles
        with qtbot.assertNotEmitted(window.document.runs_changed, wait=150):
            events.put(Progress("any words", timing_cpu=True))
            events.put(RunUpdated(latency=Timing([[5.0]])))
            qtbot.waitUntil(lambda: "5.00 µs, not yet verified" in window.status.text.text())
        assert (tiles.figure.tiles[1].value, tiles.figure.tiles[1].note) == ("5.00 µs", "not yet verified")
        assert "5.00 µs · not yet verified" in window.sidebar.runs.item(0).text()
        with qtbot.waitSignal(window.document.runs_changed):
            events.put(Progress("timing"))
    finally:
        events.put(RunEnded(RunState.CANCELLED))
        events.put(None)


def test_a_run_is_first_compared_with_one_that_did_the_same_work(window):
    runs = [records.run(records.problem("a", {"x": 2.0}), shapes={"x": [size]}) for size in (1, 8, 1, 32)]
    window.document.set_profile(Profile(runs), None)
    for new, base in ((0, 2), (2, 0), (1, 0), (3, 2)):
        window.document.show_run(runs[new])
        assert visit(window, "Compare").comparison.base is runs[base]


def test_a_chart_that_goes_out_of_sight_puts_the_cursor_into_no_field(qtbot, example):
    """In a field, the cursor would catch the keys that are meant for the next chart under the pointer."""
    example.activateWindow()
    qtbot.waitUntil(example.isActiveWindow)
    passes = visit(example, "Passes")
    passes.charts.turn_to(passes.timeline)
    passes.timeline.setFocus()
    passes.charts.tabs.setCurrentIndex(0)
    assert not isinstance(QApplication.focusWidget(), QLineEdit)


def test_the_advice_follows_the_number_of_inferences(qtbot, window):
    quick = records.run(records.problem("a", {"x": 2000.0}), mode="eager", compile_s=1.0)
    slow = records.run(records.problem("a", {"x": 1000.0}), compile_s=11.0)
    window.document.set_profile(Profile([quick, slow]), None)
    view = visit(window, "Tradeoff")
    for typed, said in (("9,000", "Use eager: 19.0 s"), ("1.1e4", "Use balanced: 22.0 s"), ("many", "Type a number")):
        view.inferences.clear()
        qtbot.keyClicks(view.inferences, typed)
        assert view.summary.text().startswith(said)
        assert ("To deploy, use balanced" in view.summary.text()) == (typed == "9,000")
    view.inferences.clear()
    assert view.summary.text().startswith("Use balanced. It cuts the latency of eager by 50.0%")


def test_views_and_tables_are_saved_and_copied(monkeypatch, example, tmp_path):
    view = visit(example, "Skipped")
    view.table.filter.setText("shared memory")
    rows = list(csv.DictReader(export(monkeypatch, example.reports, "CSV", tmp_path / "t.csv").open()))
    assert len(rows) == view.table.model.rowCount() > 0
    assert all("shared memory" in row["Reason"] and row["Config"].startswith("v1:") for row in rows)
    assert QImage(export(monkeypatch, example.reports, "View as", tmp_path / "v.png")).size() == view.size() * 2
    assert (
        "Skipped configs by reason" in export(monkeypatch, example.reports, "View as", tmp_path / "v.svg").read_text()
    )
    assert "by kernel" in export(monkeypatch, view.problems, "Save Chart", tmp_path / "c.svg").read_text()
    export(monkeypatch, view.problems, "Copy Chart", None)
    assert QApplication.clipboard().image().size() == view.problems.size() * 2
    QApplication.clipboard().clear()


def test_logs_open_together_and_say_where_their_figures_come_from(qtbot, window, tmp_path):
    (tmp_path / "full.log").write_text(migraphx_logs.log())
    (tmp_path / "terse.log").write_text(migraphx_logs.log(level=1, framed=False))
    open_runs(qtbot, window, tmp_path / "full.log", tmp_path / "terse.log")
    assert window.document.path is None  # Save must not replace a log
    for row, name in enumerate(("full.log", "terse.log")):
        window.sidebar.runs.setCurrentRow(row)
        assert all(f"MIGraphX log {name}" in visit(window, title).source.text() for title in window.views)
    assert "MIGRAPHX_TRACE_BENCHMARKING=2" in overview_text(window)


def test_a_saved_chart_names_the_log_that_it_shows(qtbot, window, tmp_path, monkeypatch):
    (tmp_path / "full.log").write_text(migraphx_logs.log())
    open_runs(qtbot, window, tmp_path / "full.log")
    chart = visit(window, "Kernels").times
    monkeypatch.setattr("passlens_app.window.widgets.charts.save_as", lambda *given: given[-1](tmp_path / "chart.svg"))
    next(action for action in chart.actions() if "Save" in action.text()).trigger()
    assert "Source: MIGraphX log full.log" in (tmp_path / "chart.svg").read_text()


def test_a_comparison_names_the_log_that_is_its_baseline(window):
    log, own = Run("unknown", "unknown", state=RunState.FINISHED, source="MIGraphX log old.log"), records.run()
    window.document.set_profile(Profile([log, own]), None)
    window.document.show_run(own)
    assert visit(window, "Compare").causes.source == "Source: MIGraphX log old.log"
    assert visit(window, "Passes").source.text() == ""


def test_sparse_and_failed_runs_show_in_every_view_and_names_stay_text(window):
    name = "<b>x</b><img src=y>"
    wrong = records.run(records.problem(name, {"a": 2.0, "b": None}), name=name, passes={name: 1.0})
    wrong.verification = Verification(Verdict.FAILED, divergence=Divergence(name, name, [name], "it is off by 3"))
    bare = Run("unknown", "unknown", state=RunState.FINISHED, source=name, unknown={"pass times": "Set TIME_PASSES=1."})
    window.document.set_profile(Profile([wrong, bare]), None)
    for run, said in ((wrong, f"first go wrong in {name}"), (bare, "Set TIME_PASSES=1.")):
        window.document.show_run(run)
        for title in window.views:
            view = visit(window, title)
            assert (name in view.source.text()) == (run is bare or title == "Compare")
            for chart in view.findChildren(Chart):
                chart.grab()
        assert said in overview_text(window)
        assert name in window.details.facts.toPlainText()
    assert all(
        each.textFormat() == Qt.TextFormat.PlainText for each in window.findChildren(QLabel) if name in each.text()
    )
    tip = QTextDocument()
    tip.setHtml(window.sidebar.runs.item(0).toolTip() + window.views["Kernels"].table.model.index(0, 0).data(3))
    assert name in tip.toPlainText()


_ON_A_DISPLAY = """
import sys
from PySide6.QtCore import QTimer, Qt
from PySide6.QtTest import QTest
from passlens_app.cli import main
from passlens_app.window import theme

def look():
    [window] = [each for each in app.topLevelWidgets() if each.isVisible()]
    if window.document.run and window.windowHandle().isExposed():
        timer.stop()
        bar = window.tabs.tabBar()
        QTest.mouseClick(bar, Qt.MouseButton.LeftButton, pos=bar.tabRect(3).center())
        QTest.qWait(300)
        window.screen().grabWindow(window.winId()).save(sys.argv[2])
        print(app.platformName(), window.tabs.title, *{"triton", "onnx"} & set(sys.modules))
        window.close()

app, timer = theme.application(), QTimer(interval=50)
timer.timeout.connect(look)
timer.start()
main(sys.argv[1:2])
"""


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="Xvfb is not installed")
def test_a_real_window_opens_a_profile_without_the_compiler(tmp_path):
    path = tmp_path / "run.passlens"
    file.save(Profile([records.run(records.problem("a", {"x": 2.0, "y": 1.0}))]), path)
    done = subprocess.run(
        [
            "xvfb-run",
            "-a",
            "-s",
            "-screen 0 1400x900x24",
            sys.executable,
            "-c",
            _ON_A_DISPLAY,
            path,
            tmp_path / "x.png",
        ],
        env={**os.environ, "QT_QPA_PLATFORM": "xcb", "XDG_CONFIG_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout) == (0, "xcb Kernels\n"), done.stderr
    picture = QImage(tmp_path / "x.png")
    assert colours.GREEN in {picture.pixelColor(x, y).name() for x in range(600, 1000, 5) for y in range(100, 400, 5)}
    assert str(path) in (tmp_path / "passlens" / "window.conf").read_text()
