"""Measures how quickly the window starts, opens, responds and stops.

Needs no display. Exits with 1 if a figure is over its target. The large profile is the recorded example's longest
run with its problems repeated.
"""

import argparse
import copy
import dataclasses
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from passlens.profile import file
from passlens.profile.analysis import kernels
from passlens_app import resources
from passlens_app.charts.headless import start_qt

CANDIDATES, NODES = 20_000, 10_000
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


def timed(action, *arguments):
    from passlens_app.window.application import settle

    start = time.perf_counter()
    action(*arguments)
    settle()
    return time.perf_counter() - start


def response_times(window, path):
    from PySide6.QtCore import QPointF, Qt

    yield (
        f"open {CANDIDATES:,} candidates",
        timed(lambda: (window.files.open(path), wait(lambda: window.document.run))),
        2,
    )
    yield "first visit to a view (slowest)", max(timed(window.show_view, name) for name in window.tabs.load()), 2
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
    timed(window.views["Passes"].charts.tabs.setCurrentIndex, 2)
    chart = window.views["Passes"].timeline
    yield (
        "zoom (slowest step)",
        max(timed(chart.panel.press, "w", QPointF(400, 100)) for _ in range(25)),
        0.1,
    )
    chart.panel.reset()
    yield "point (slowest)", pointing(chart), 0.1


def pointing(chart):
    """Returns the longest time to find the mark under the pointer, down the middle of a chart."""
    from PySide6.QtCore import QPoint

    return max(timed(chart.mark_at, QPoint(chart.width() // 2, y)) for y in range(0, chart.height(), 10))


def large_model(path, named):
    """Writes a model of ten-node residual blocks. If named, they form 40 stages of 25 blocks of two modules."""
    nodes, x = [], "x"

    def add(module, operator, *inputs):
        name = f"/{module}/{operator}" if named else ""
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], name))
        return nodes[-1].output[0]

    for number in range(NODES // 10):
        block = f"stages.{number // 25}/blocks.{number % 25}"
        for module in (f"{block}/mixer", f"{block}/mlp"):
            inner = add(f"{module}/fc1", "Add", add(f"{module}/fc1", "MatMul", x, "w"), "b")
            x = add(module, "Add", x, add(f"{module}/fc2", "MatMul", add(f"{module}/act", "Relu", inner), "w"))
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 8])] for name in ("x", x)]
    weights = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in (("w", (8, 8)), ("b", 8))]
    graph = helper.make_graph(nodes, "large", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def with_costs(graph, path):
    """Writes a profile of that model. Its matmuls reuse the kernels and times of the recorded example's launches."""
    profile = file.load(resources.examples()[0])
    run, recorded = profile.runs[0], itertools.cycle(profile.runs[0].launches)
    names = [node.name for node in graph.nodes]
    fused = (names[start + at : start + end] for start in range(0, NODES, 5) for at, end in ((0, 3), (3, 5)))
    run.launches = [dataclasses.replace(next(recorded), onnx_nodes=nodes, anchors=nodes[:1]) for nodes in fused]
    run.graph, profile.runs = graph, [run]
    file.save(profile, path)


def layers(window, folder, named):
    from PySide6.QtCore import QPointF

    def opened(path):
        shown = window.document.model
        window.files.open(path)
        wait(lambda: window.document.model is not shown)
        window.show_view("Layers")

    def zoom(key):
        view.graph.panel.press(key, QPointF(150, 200))

    kind, view = f"{NODES:,} {'named' if named else 'unnamed'} nodes", window.views["Layers"]
    large_model(model := Path(folder, "large.onnx"), named)
    yield f"{kind}: open the model", timed(opened, model), 2
    with_costs(window.document.layers.tree.graph, profile := Path(folder, "layers.passlens"))
    yield f"{kind}: open a profile", timed(opened, profile), 2
    if named:
        paths = [("stages.20", "blocks.12", "mlp", "fc1")[:length] for length in (1, 2, 3, 4, 1)]
        opening = [timed(view.graph.toggle, path) for path in paths]
        view.group_blocks.setChecked(False)
        opening += [timed(view.table.view.expand, view.table.model.index(row, 0)) for row in (0, 20)]
        yield f"{kind}: expand", max(opening), 0.1
    yield f"{kind}: zoom", max(timed(zoom, key) for key in "s" * 16 + "w" * 20), 0.1
    yield f"{kind}: point", pointing(view.graph), 0.1
    texts = ("m", "ma", "matmul", "stages.31", "t777", "")
    yield f"{kind}: filter", max(timed(view.table.filter.setText, text) for text in texts), 0.1


def compiling(window):
    window.files.open(resources.samples()[0])
    wait(lambda: window.document.run is None)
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
    argparse.ArgumentParser(description=__doc__).parse_args()
    start_qt()
    from passlens_app.reports import writing
    from passlens_app.window.main_window import MainWindow

    with tempfile.TemporaryDirectory() as folder:
        large_profile(path := Path(folder, "large.passlens"))
        figures = [("start (median of 5)", sorted(start_up(folder) for _ in range(5))[2], 1.5)]
        window = MainWindow(writing, find_devices=False)
        window.show()
        figures += response_times(window, path)
        figures += [*layers(window, folder, named=True), *layers(window, folder, named=False)]
        figures += compiling(window)
    for name, seconds, target in figures:
        verdict = "   MISSED" if seconds > target else ""
        print(f"{name:40} {seconds * 1000:7.0f} ms   target {target * 1000:5.0f} ms{verdict}")
    return any(seconds > target for _, seconds, target in figures)


if __name__ == "__main__":
    sys.exit(main())
