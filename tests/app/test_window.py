"""Drives the real window, with real workers."""

import time
from pathlib import Path

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from passlens.profile.record import RunState, Verdict
from passlens_app import resources
from passlens_app.window.main_window import MainWindow
from passlens_app.window.theme import application

PATIENCE_MS = 180_000


@pytest.fixture
def window(qtbot, monkeypatch):
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Discard)
    application()
    result = MainWindow()
    result.show()
    yield result
    result.close()
    result.deleteLater()


def click(qtbot, window, action):
    assert action.isEnabled()
    qtbot.mouseClick(window.bar.widgetForAction(action), Qt.MouseButton.LeftButton)


def open_model(qtbot, window, path):
    with qtbot.waitSignal(window.document.model_changed, timeout=PATIENCE_MS):
        window.open(Path(path))
    window.bar.target.setCurrentIndex(window.bar.target.findData("cpu"))


def visit(window, title):
    window.tabs.setCurrentWidget(window.views[title])
    return window.views[title]


def test_open_sweep_select_save_and_reopen(qtbot, qtmodeltester, window, small_model, tmp_path):
    open_model(qtbot, window, small_model)
    click(qtbot, window, window.sweep_action)
    assert "the dimension 'rows'" in window.error_box.text()
    assert not window.compiling.busy
    window.error_box.close()

    qtbot.keyClicks(window.sidebar.symbols["rows"], "7")
    with qtbot.waitSignal(window.compiling.progressed):
        click(qtbot, window, window.sweep_action)
    qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)
    runs = window.document.profile.runs
    assert [(run.mode, run.verification.status) for run in runs] == [
        (m, Verdict.PASSED) for m in ("eager", "balanced", "max")
    ]

    passes = visit(window, "Passes")
    assert "compile_kernels" in [bar.name for bar in passes.longest.bars]
    qtmodeltester.check(passes.table.model)

    kernels = visit(window, "Kernels")
    row = next(row for row in kernels.table.model.visible_rows() if row.item.problem.name == "gemm m7 n10 k24")
    cell = kernels.table.view.visualRect(kernels.table.model.index_of(row.key))
    qtbot.mouseClick(kernels.table.view.viewport(), Qt.MouseButton.LeftButton, pos=cell.center())
    assert sum("winner" in bar.caption for bar in kernels.candidates.bars) == 1
    assert "gemm_add_relu" in window.details.code.editor.toPlainText()

    skipped = visit(window, "Skipped")
    assert skipped.table.model.rowCount() == sum(c.outcome.skipped for _, c in runs[2].candidates()) > 0
    qtbot.keyClicks(skipped.table.filter, "no such thing")
    assert skipped.table.model.rowCount() == 0
    assert {point.run.mode for point in visit(window, "Tradeoff").points} == {"eager", "balanced", "max"}

    window.sidebar.runs.setCurrentRow(0)
    assert "Eager mode benchmarks nothing" in visit(window, "Kernels").candidates.figure.notice

    assert window.save(tmp_path / "sweep.passlens")
    with qtbot.waitSignal(window.document.model_changed):
        window.open(tmp_path / "sweep.passlens")
    assert window.document.profile.runs == runs
    assert window.document.profile.runs is not runs
    assert window.sidebar.symbols["rows"].text() == "7"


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


def test_a_killed_worker_is_reported_and_its_run_is_kept(qtbot, window):
    tree = start_long_compile(qtbot, window)
    with qtbot.waitSignal(window.compiling.failed, timeout=PATIENCE_MS):
        tree[0].kill()
    assert "killed by SIGKILL" in window.error_box.text()
    assert window.document.run.problems
    assert not survivors(tree)


def test_a_bad_file_leaves_the_open_model_alone(qtbot, window, small_model, tmp_path):
    open_model(qtbot, window, small_model)
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    window.open(tmp_path / "page.onnx")
    qtbot.waitUntil(lambda: window.error_box is not None, timeout=PATIENCE_MS)
    assert "not an ONNX model" in window.error_box.text()
    assert window.document.model.name == "small model.onnx"
