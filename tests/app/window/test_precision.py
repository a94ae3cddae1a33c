"""Errors by layer and layers kept in float32, from the command line to the window, on one model that overflows."""

import json

import pytest

from passlens.profile import file
from passlens.profile.advice import advise
from passlens.profile.advice.rules import other_compilers
from passlens.profile.record import Profile, Verdict
from passlens_app.jobs.trying import jobs_to_try
from passlens_app.presentation import layer_graph
from passlens_app.presentation.comparison import comparison_report
from passlens_app.presentation.report import run_report
from passlens_app.presentation.selection import Selection
from passlens_app.terminal.progress import run_jobs
from tests.app.window.test_trying import wait, workers  # noqa: F401
from tests.app.window.test_window import visit
from tests.support import precision_graphs
from tests.support.clicks import press, right_click

DOWN = ("block.1", "down")


@pytest.fixture(scope="module")
def paths(passlens_command, tmp_path_factory):
    """The model, a profile of it that fails, and one that has tried the first action."""
    folder = tmp_path_factory.mktemp("precision")
    m, output = precision_graphs.large_residual(blocks=2)
    model, failed, cured = m.save(folder / "m.onnx", output), folder / "failed.passlens", folder / "cured.passlens"
    flags = "--target=cpu", "--mode=eager", "--precision=fp16", "--layer-errors"
    assert passlens_command("profile", model, *flags, "-o", failed).returncode == 1
    (run,) = file.load(failed).runs
    run_jobs(jobs_to_try(advise(run, [run]).actions[0], run), profile := Profile())
    file.save(profile, cured)
    return model, failed, cured


def find(layers, *path):
    for name in path:
        layer = next(each for each in layers if each["name"] == name)
        layers = layer["children"]
    return layer


def test_the_terminal_and_the_json_name_the_layer_that_overflows(paths, command):
    assert "block.1/down overflows: its values reach" in " ".join(command("show", paths[1])[1].split())
    assert "not finite" in command("show", paths[1], "--layers")[1]
    (run,) = json.loads(command("show", paths[1], "--json")[1])["runs"]
    wrong, right = find(run["layers"], *DOWN), find(run["layers"], "block.0")
    assert (wrong["error"], wrong["finite"], wrong["overflows"], wrong["range"]) == (None, False, True, 65504)
    assert 1e-4 < right["error"] <= right["built_up_error"] < 1e-3 and right["finite"]
    assert [action["kind"] for action in run["actions"][:2]] == ["keep_float32", "wider_precision"]


def test_the_action_cures_it_and_its_choice_is_built_again(paths, command, tmp_path, monkeypatch):
    (run,) = file.load(paths[2]).runs
    assert run.verification.status is Verdict.PASSED
    assert "block.1/Add_17, found in 2 trials. The kernels with" in " ".join(command("show", paths[2])[1].split())
    monkeypatch.setattr(other_compilers, "is_long", lambda _: True)  # a short compile gets no such advice
    named = next(action for action in advise(run, [run]).actions if action.kind == "float32_names")
    assert named.changes == {"keep_float32": ["block.1/Add_17"]}
    assert command("build", paths[0], "--winners", paths[2], "-o", tmp_path / "m.plx")[0] == 0
    assert "Kept in float32: /block.1/Add_17" in command("inspect", tmp_path / "m.plx")[1]


def test_diff_and_compare_line_up_the_layers(paths, command, window):
    first = json.loads(command("diff", paths[1], paths[2], "--json")[1])["comparisons"][0]["layer_errors"][0]
    assert (first["name"], first["base"]["finite"]) == ("block.1/down", False)
    assert first["new"]["error"] < 1e-3 and first["new"]["time_us"] > 0
    assert "Errors and times by layer" in command("diff", paths[1], paths[2])[1]
    window.document.set_profile(Profile([file.load(path).runs[0] for path in paths[1:]]), None)
    view = visit(window, "Compare")
    assert view.tabs.currentWidget() is view.errors
    assert view.largest.figure.bars[0].key == Selection(layer=DOWN)
    assert comparison_report([view.comparison]).listings[0].items[0].name == "block.1/down"


def test_a_report_has_the_chart_and_the_table(paths):
    (run,) = file.load(paths[1]).runs
    report = run_report(run, [run])
    (chart,) = [figure for figure in report.figures if figure.title == "Error added by layer"]
    (table,) = [listing for listing in report.listings if listing.title == "Errors by layer"]
    assert (chart.bars[0].name, chart.bars[0].caption) == ("block.1/down", "not finite")
    assert table.columns[-1].in_print(table.items[0]).endswith("% of fp16")


def test_the_layers_view_colours_by_error_and_keeps_a_layer_on_a_right_click(qtbot, paths, window, workers):  # noqa: F811
    window.document.set_profile(file.load(paths[1]), None)
    view = visit(window, "Layers")
    view.group_blocks.setChecked(False)
    assert view.colouring.currentData() == layer_graph.ADDED and not view.measure_errors.isVisible()
    assert "block.1/down overflows" in view.summary.text()
    window.document.select(Selection(layer=DOWN))
    right_click(view.table, Selection(layer=DOWN))["Keep in Float32"].trigger()
    workers.end()
    wait(qtbot, window)
    assert workers.jobs[0].options.keep_float32 == ("block.1/down",)


def test_the_columns_of_errors_leave_room_for_the_names(paths, window):
    window.resize(1280, 720)
    window.document.set_profile(file.load(paths[1]), None)
    table = visit(window, "Layers").table
    table.setFixedWidth(360)  # as beside the graph and the details
    visit(window, "Layers")
    assert table.view.columnWidth(0) >= 120


def test_the_button_measures_the_same_kernels(qtbot, paths, window, workers):  # noqa: F811
    (run,) = (profile := file.load(paths[1])).runs
    run.layer_errors = None
    run.arguments.remove("--layer-errors")
    window.document.set_profile(profile, None)
    press(visit(window, "Layers").measure_errors)
    workers.end()
    wait(qtbot, window)
    assert workers.jobs[0].checks.layer_errors
    assert workers.jobs[0].options.pins == {problem.id: problem.winner.config for problem in run.problems}
