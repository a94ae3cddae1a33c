"""The charts, under real mouse and key events."""

import itertools
import subprocess
import sys
import time

import pyqtgraph as pg
import pytest
from PySide6.QtCore import QEvent, QLineF, QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QApplication

from passlens.profile import file
from passlens.profile.record import MEASURE_LANE, Outcome, Span, Stage
from passlens_app import resources
from passlens_app.charts.placement import leader, place_labels
from passlens_app.presentation import colours, passes
from passlens_app.presentation.figures import Axis, Bar, Bars, PlotDot, ScatterPlot, Swatch, fitting_axis
from passlens_app.presentation.report import run_figures
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.timeline import range_summary, timeline
from passlens_app.window import theme
from passlens_app.window.widgets.charts import Chart
from tests.support import records

LEFT, NO_BUTTON, NO_KEY = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
BLUE = Swatch("blue ones", colours.BLUE)


@pytest.fixture
def show(qtbot):
    def shown(figure):
        theme.application()
        qtbot.addWidget(chart := Chart())
        chart.resize(600, 300)
        chart.show_figure(figure)
        chart.show()
        chart.grab()
        return chart

    return shown


@pytest.fixture
def run():
    """A run with one second of passes, two builders for two seconds, one failed build, and then verification."""
    failing = records.problem("a", {"x": 2.0, "y": None}, failure=Outcome.COMPILE_ERROR)
    result = records.run(failing, records.problem("b", {"x": 1.0, "y": 3.0}))
    for track, start, problem, config in ((1, 1, "a", "x"), (2, 1, "a", "y"), (1, 2, "b", "x"), (2, 2, "b", "y")):
        span = Span(len(result.spans), None, f"builder {track}", problem, Stage.BUILD, start, start + 1)
        span.problem, span.config = problem, config
        result.spans.append(span)
    result.spans.append(Span(len(result.spans), None, MEASURE_LANE, "verify", Stage.MEASURE, result.compile_s, 4.0))
    return result


def pixel(chart, x, y):
    return chart.panel.box.mapViewToScene(QPointF(x, y))


def wheel(chart, place, steps):
    turn = QWheelEvent(
        place,
        chart.mapToGlobal(place),
        QPoint(),
        QPoint(0, 120 * steps),
        NO_BUTTON,
        NO_KEY,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(chart.viewport(), turn)


def drag(chart, start, end, keys=NO_KEY):
    kind = QEvent.Type
    for event, place, button, held in (
        (kind.MouseButtonPress, start, LEFT, LEFT),
        (kind.MouseMove, end, NO_BUTTON, LEFT),
        (kind.MouseButtonRelease, end, LEFT, NO_BUTTON),
    ):
        time.sleep(0.015)  # pyqtgraph drops moves that come faster than a hundred a second
        QApplication.sendEvent(
            chart.viewport(), QMouseEvent(event, place, chart.mapToGlobal(place), button, held, keys)
        )


def texts(chart):
    return {item.toPlainText() for item in chart.scene().items() if isinstance(item, pg.TextItem) and item.isVisible()}


def test_a_scatter_plot_zooms_pans_resets_and_keeps_its_zoom_through_an_update(qtbot, show):
    def figure():
        dots = [PlotDot(n, 10.0**n, n, BLUE, f"dot {n}", "") for n in range(4)]
        return ScatterPlot("Dots", Axis("x", log=True), Axis("y"), dots, labelled=1)

    chart = show(figure())
    box = chart.panel.box
    whole = box.viewRect()
    with qtbot.waitSignal(chart.picked, check_params_cb=lambda key: key == 2):
        qtbot.mouseClick(chart.viewport(), LEFT, pos=pixel(chart, 2, 2).toPoint())
    assert texts(chart) == {"dot 0"}
    chart.show_key(2)
    chart.grab()
    assert texts(chart) == {"dot 2"}

    wheel(chart, pixel(chart, 2, 2), 3)
    zoomed = box.viewRect()
    assert zoomed.width() < whole.width() / 2
    with qtbot.assertNotEmitted(chart.picked):
        drag(chart, pixel(chart, 2, 2), pixel(chart, 1.8, 2))
    chart.show_figure(figure())
    chart.grab()
    assert box.viewRect().left() == pytest.approx(zoomed.left() + 0.2, abs=0.02)
    qtbot.mouseDClick(chart.viewport(), LEFT, pos=QPoint(300, 150))
    assert box.viewRect() == whole


def test_bars_scroll_reveal_the_selection_and_keep_the_pinned_one_in_sight(qtbot, show):
    chart = show(Bars("Bars", "s", [Bar(n, f"bar {n}", 100 - n, BLUE, "", pinned=n == 70) for n in range(100)]))
    wheel(chart, QPointF(300, 100), -2)
    assert (chart.panel.shown[0].key, chart.panel.shown[-1].key) == (6, 70)
    with qtbot.waitSignal(chart.picked, check_params_cb=lambda key: key == 8):
        qtbot.mouseClick(chart.viewport(), LEFT, pos=QPoint(20, round(pixel(chart, 0, 2).y())))
    chart.show_key(90)
    chart.grab()
    assert 90 in [bar.key for bar in chart.panel.shown]


def test_bars_that_do_not_fit_get_a_scroll_bar_and_are_counted(qtbot, show):
    bars = [Bar(n, f"bar {n}", 1, BLUE, "") for n in range(26)]
    chart = show(Bars("Bars", "s", bars))
    scroll_bar = chart.scroll_bar
    assert scroll_bar.isVisible()
    assert chart.figure.left_out(chart.panel.shown) == "13 more · 50.0%"
    assert Bars("Rivals", "s", bars, are_parts=False).left_out(bars[:20]) == "6 more"
    wheel(chart, QPointF(300, 100), -1)
    assert scroll_bar.value() == chart.panel.shown[0].key == 3
    qtbot.keyClick(scroll_bar, Qt.Key.Key_End)
    assert chart.panel.shown[-1].key == 25
    for figure in (Bars("Bars", "s", bars[:5]), Bars("Bars", "s", bars), Bars("Bars", notice="None.")):
        chart.show_figure(figure)
        chart.grab()
        assert scroll_bar.isVisible() == (len(figure.bars) > 5)


def test_a_timeline_takes_keys_and_sums_a_dragged_range(qtbot, show, run):
    chart = show(timeline(run))
    box = chart.panel.box
    assert box.viewRect().width() == 4
    qtbot.keyClicks(chart, "www")
    assert box.viewRect().width() == pytest.approx(4 * 0.75**3)
    qtbot.keyClicks(chart, "a" * 12 + "d")
    assert box.viewRect().left() == pytest.approx(0.15 * 4 * 0.75**3)
    qtbot.keyClicks(chart, "ssss")
    drag(chart, pixel(chart, 0.5, 10), pixel(chart, 2.5, 10), Qt.KeyboardModifier.ShiftModifier)
    assert box.viewRect().width() == pytest.approx(4)
    assert chart.panel.range.getRegion() == pytest.approx((0.5, 2.5), abs=0.01)
    assert "worker time" in chart.panel.sums.toPlainText()
    assert range_summary(chart.figure, 0.5, 2.5) == [
        "2.00 s, from 500 ms",
        "compile, wall time: 2.00 s in 2 spans",
        "    kernel building: 1.50 s",
        "    simplify: 500 ms",
        "worker time: 3.00 s in 4 spans",
        "    a: 2.00 s",
        "    b: 1.00 s",
    ]
    assert range_summary(chart.figure, 0.5, 2.5, room=5)[2::2] == ["    kernel building: 1.50 s", "    a: 2.00 s"]


def test_a_spans_steps_lie_below_it_and_are_not_summed_twice(run):
    whole = range_summary(timeline(run), 0, 4)
    run.spans.append(Span(99, 0, "main", "a step", Stage.OPTIMISE, 0.2, 0.4))
    assert [block.name for block in timeline(run).tracks[1].blocks] == ["a step"]
    assert range_summary(timeline(run), 0, 4) == whole


def test_builds_are_coloured_by_problem_failures_are_marked_and_the_selected_problem_stands_out(show, run):
    chart = show(timeline(run))
    assert [track.name for track in chart.figure.tracks] == ["main", "measure", "builder 1", "builder 2"]
    assert [block.failed for track in chart.figure.tracks[2:] for block in track.blocks] == [False, False, True, False]
    assert {"a", "b", "failed", "measuring"} <= {swatch.meaning for swatch in chart.figure.legend()}

    def colour_at(seconds):
        return chart.grab().toImage().pixelColor(pixel(chart, seconds, chart.panel.edges[2] + 3).toPoint()).name()

    assert (colour_at(1.8), colour_at(2.8)) == colours.PROBLEMS[:2]
    chart.show_key(Selection(problem="b"))
    assert colour_at(1.8) != colours.PROBLEMS[0]
    assert colour_at(2.8) == colours.PROBLEMS[1]


def test_building_opens_into_its_stages_and_the_graph_passes_have_their_own_scale(run):
    for _, candidate in run.candidates():
        candidate.stages = {} if candidate.outcome.skipped else {"generate": 0.25, "llir": 0.75}
    stages = passes.build_by_stage(run)
    assert stages.axis == "summed worker time (s)"
    assert stages.title == "Build steps, summed over 2 parallel builders"
    assert [(bar.name, bar.value) for bar in stages.bars] == [
        ("LLVM IR (llir)", 2.25),
        ("other", 1),
        ("source (generate)", 0.75),
    ]
    assert [(bar.name, bar.value) for bar in passes.build_by_problem(run, "llir").bars] == [("b", 1.5), ("a", 0.75)]
    assert [(bar.name, bar.caption) for bar in passes.graph_passes(run).bars] == [("simplify", "1.00 s · 100%")]
    after = passes.pass_rows(run)[-1]
    assert (after.item.name, [row.item.name for row in after.children]) == ("after the compile", ["verify"])


def test_every_colour_of_every_figure_has_a_legend():
    runs = file.load(resources.examples()[0]).runs
    for figure in (figure for group in run_figures(runs[-1], runs).values() for figure in group):
        used = {swatch.colour for swatch in figure.swatches()}
        assert len(used) == 1 or used == {swatch.colour for swatch in figure.legend()}, figure.title


def test_a_table_and_a_trace_load_no_qt(tmp_path):
    script = """
import contextlib, sys
from passlens_app.cli import main
for name in sys.argv[2:]:
    with contextlib.suppress(SystemExit):
        main(["report", sys.argv[1], "-o", name])
print(*{"PySide6", "pyqtgraph"} & set(sys.modules))
"""
    paths = [tmp_path / "t.csv", tmp_path / "t.json"]
    done = subprocess.run(
        [sys.executable, "-c", script, resources.examples()[0], *paths], capture_output=True, text=True
    )
    assert (done.stdout, [path.exists() for path in paths]) == ("\n", [True, True])


def test_log_axes_keep_a_point_whose_noise_exceeds_its_value(show):
    noisy = PlotDot("noisy", 1, 1, BLUE, "", "", x_range=(0, 30), y_error=29)
    dots = [noisy, PlotDot("calm", 100, 100, BLUE, "", "")]
    chart = show(ScatterPlot("", Axis(log=True), Axis(log=True), dots))
    panel = chart.panel
    assert all(panel.box.viewRect().contains(QPointF(power, power)) for power in (0, 2))
    bars = [item for item in panel.box.childGroup.childItems() if isinstance(item, pg.ErrorBarItem)]
    assert [len(item.opts["x"]) for item in bars] == [1, 1]


def test_a_zero_keeps_an_axis_linear():
    assert [fitting_axis("time", "s", [least, 100]).log for least in (0, 1, 50)] == [False, True, False]


def test_the_labels_of_dots_in_one_place_clear_each_other_the_whiskers_and_the_leaders():
    theme.application()
    dots = [QRectF(900 + 2 * number, 20, 14, 14) for number in range(6)]
    whisker = QLineF(840, 27, 980, 27)
    boxes = list(place_labels([(dot, 280) for dot in dots], dots, [whisker], QRectF(0, 0, 1000, 220)))
    assert None not in boxes
    lines = [whisker, *(line for line in map(leader, dots, boxes) if line is not None)]
    points = [line.pointAt(step / 100) for line in lines for step in range(101)]
    assert not any(box.adjusted(1, 1, -1, -1).contains(point) for box in boxes for point in points)
    assert not any(first.intersects(second) for first, second in itertools.combinations(boxes, 2))


def test_a_label_is_not_put_beside_another_dot():
    theme.application()
    own, other = QRectF(100, 100, 14, 14), QRectF(108, 112, 10, 10)
    whiskers = [QLineF(90, 107, 125, 107), QLineF(0, 92, 600, 92)]
    (box,) = place_labels([(own, 250)], [own.adjusted(2, 2, -2, -2), other], whiskers, QRectF(0, 0, 600, 300))
    assert not box.adjusted(-6, 0, 6, 0).intersects(other)
