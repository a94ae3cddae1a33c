"""Measures how quickly the window starts, opens, answers and stops: python benchmarks/window.py

Needs no display. Exits with 1 if a figure is over its target. The large profile is the recorded example's longest
run with its problems repeated.
"""

import copy
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from passlens.profile import file, kernels
from passlens_app import resources
from passlens_app.charts.headless import start_qt

CANDIDATES = 20_000
_START = """
import sys
from passlens_app.cli import main
from PySide6.QtCore import QLoggingCategory
from PySide6.QtWidgets import QApplication

def first_frame():
    QApplication.processEvents()
    print(*{"triton", "onnx", "pyqtgraph"} & set(sys.modules), flush=True)
    QApplication.closeAllWindows()
    return 0

QLoggingCategory.setFilterRules("default.warning=false")
QApplication.exec = staticmethod(first_frame)
main([])
"""


def large_profile(path):
    profile = file.load(resources.examples()[0])
    run = max(profile.runs, key=kernels.candidate_count)
    problems, spans = list(run.problems), [span for span in run.spans if span.problem]
    ids, length = itertools.count(max(span.id for span in run.spans) + 1), run.compile_s
    while kernels.candidate_count(run) < CANDIDATES:
        suffix = f"-{len(run.problems)}"
        for problem in copy.deepcopy(problems):
            problem.id += suffix
            run.problems.append(problem)
        for span in copy.deepcopy(spans):
            span.id, span.problem = next(ids), span.problem + suffix
            span.start, span.end = span.start + run.compile_s, span.end + run.compile_s
            run.spans.append(span)
        run.compile_s += length
    profile.runs = [run]
    file.save(profile, path)


def start_up(folder):
    environment = {**psutil.Process().environ(), "XDG_CONFIG_HOME": folder, "QT_QPA_PLATFORM": "offscreen"}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", _START], stdout=subprocess.PIPE, text=True, env=environment) as child:
        line = child.stdout.readline()
        seconds = time.perf_counter() - start
    assert line == "\n", f"the window did not start, or it imported: {line}"
    return seconds


def wait(condition):
    from PySide6.QtCore import QEventLoop, QTimer

    loop, timer = QEventLoop(), QTimer(interval=5)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def answering(window, path):
    from PySide6.QtCore import QPointF, Qt

    from passlens_app.window.application import settle

    def timed(action, *arguments):
        start = time.perf_counter()
        action(*arguments)
        settle()
        return time.perf_counter() - start

    yield (
        f"open {CANDIDATES:,} candidates",
        timed(lambda: (window.files.open(path), wait(lambda: window.document.run))),
        2,
    )
    yield "first visit to a view (slowest)", max(timed(window.show_view, name) for name in list(window.views)), 2
    sorts, filters = [], []
    for name in ("Passes", "Kernels", "Skipped"):
        window.show_view(name)
        table = window.views[name].table
        columns = range(len(table.model.columns))
        sorts += [timed(table.view.sortByColumn, column, Qt.SortOrder.DescendingOrder) for column in columns]
        filters += [timed(table.filter.setText, text) for text in ("c", "co", "conv 1x7", "")]
    yield "sort (slowest column)", max(sorts), 0.1
    yield "filter (slowest key)", max(filters), 0.1
    window.show_view("Passes")
    window.views["Passes"].charts.tabs.setCurrentIndex(2)
    settle()
    chart = window.views["Passes"].timeline
    yield (
        "zoom (slowest step)",
        max(timed(chart.panel.press, "w", QPointF(400, 100)) for _ in range(25)),
        0.1,
    )


def compiling(window):
    window.files.open(resources.samples()[0])
    wait(lambda: window.document.compilable)
    window.bar.target.setCurrentIndex(window.bar.target.findData("cpu"))
    window.bar.mode.setValue(100)
    window.show_view("Kernels")
    ticks = [time.perf_counter()]
    window.compile_action.trigger()
    wait(lambda: ticks.append(time.perf_counter()) or not window.compiling.busy)
    yield "longest stall in a compile", max(later - earlier for earlier, later in itertools.pairwise(ticks)), 0.1

    window.compile_action.trigger()
    wait(lambda: any(candidate.compile_s for _, candidate in window.document.run.candidates()))
    tree, start = psutil.Process().children(recursive=True), time.perf_counter()
    window.cancel_action.trigger()
    wait(lambda: not any(map(alive, tree)))
    yield "cancel, until no process is left", time.perf_counter() - start, 2


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main():
    start_qt()
    from passlens_app.reports import writing
    from passlens_app.window.main_window import MainWindow

    with tempfile.TemporaryDirectory() as folder:
        large_profile(path := Path(folder, "large.passlens"))
        figures = [("start (median of 5)", sorted(start_up(folder) for _ in range(5))[2], 1.5)]
        window = MainWindow(writing, find_devices=False)
        window.show()
        figures += answering(window, path)
        figures += compiling(window)
    for name, seconds, target in figures:
        print(f"{name:34} {seconds * 1000:7.0f} ms   target {target * 1000:5.0f} ms{'   MISSED' * (seconds > target)}")
    return any(seconds > target for _, seconds, target in figures)


if __name__ == "__main__":
    sys.exit(main())
