"""The next run's settings: the tool bar, the Options dialog and the Inputs panel."""

import dataclasses
import shlex

import numpy as np
import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QFileDialog

from passlens.architecture import GPUS
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Profile
from passlens_app.cli import main, profiling
from passlens_app.jobs.job import Job
from passlens_app.presentation import colours
from passlens_app.reports import writing
from passlens_app.window import theme
from passlens_app.window.main_window import MainWindow
from passlens_app.window.option_controls import SwitchControl
from passlens_app.window.settings import Settings
from tests.app.window.test_window import PATIENCE_MS, click, open_model

ENTERED = {"tuning_budget": "2.5", "tune_list": "/my list.json", "cache": "/c", "pins": "matmul=v1:m=16,n=16"}
ENTERED |= {"skip_passes": "fuse_attention, narrow_storage", "add_passes": "fold_norms", "opt_level": "1"}
ENTERED |= {"jobs": "3", "threads": "1", "tolerance": "1e-3", "budgets": "5 10", "repeats": "2", "until": "y"}
ENTERED |= {"data_bound": "900"}


def set_everything(window):
    window.bar.add_host("me@box")
    window.bar.precision.setCurrentText("bf16")
    window.bar.mode.setValue(80)
    for name, control in window.options.controls.items():
        control.set_state(True if isinstance(control, SwitchControl) else ENTERED.get(name, ""))
    window.inputs.file.set_state("/x.npz")
    window.inputs.fields["x"].setText("[0.5 2]")
    window.sidebar.symbols["rows"].setText("3")


def cells(window, column):
    table = window.inputs.table
    titles = [table.horizontalHeaderItem(at).text() for at in range(table.columnCount())]
    return [table.item(row, titles.index(column)).text() for row in range(table.rowCount())]


def test_every_option_can_be_set_and_the_commands_ask_for_the_same(qtbot, monkeypatch, window, small_model):
    open_model(qtbot, window, small_model)
    set_everything(window)
    offered = {*window.bar.choices(), *window.sidebar.dimensions(), *window.options.controls, *window.inputs.values()}
    offered |= {"time_reference", "shared_answers"}  # a sweep sets these itself
    offered.add("float32_nodes")  # it follows from keep_float32
    assert {field.name for kind in (Options, Checks) for field in dataclasses.fields(kind)} <= offered
    assert ENTERED.keys() <= window.options.values().keys()

    asked = []
    monkeypatch.setattr(profiling, "_run", lambda jobs_by_model, *_: asked.extend(jobs_by_model))
    for command in window.options.commands.toPlainText().split("\n\n"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(command)[1:])
    request = window.request()
    assert (request.job.remote, request.job.checks.input_values) == ("me@box", {"x": (0.5, 2)})
    assert [job.command() for jobs in asked for job in jobs] == [job.command() for job in (request.job, *request.sweep)]

    window.options.controls["tolerance"].set_state("tight")
    assert "'Tolerance' cannot be 'tight'" in window.sidebar.command.toPlainText()


def test_the_next_run_takes_the_selected_runs_settings_but_no_strange_host(qtbot, window, small_model):
    open_model(qtbot, window, small_model)
    set_everything(window)
    full = window.request().job
    plain = Job.of(small_model, {"target": "hip:gfx942", "mode": "eager", "dim_params": {"rows": 9}})
    jobs = [plain, full, dataclasses.replace(plain, remote="stranger@elsewhere")]
    runs = [dataclasses.replace(job.new_run(), model=window.document.model) for job in jobs]
    window.document.set_profile(Profile(runs), None)
    for run, expected in zip(runs, [plain, full], strict=False):
        window.document.show_run(run)
        qtbot.mouseClick(window.sidebar.settings_button, Qt.MouseButton.LeftButton)
        assert window.request().job == expected
    assert window.options.values()["repeats"] == 2  # a run says nothing of the sweep

    window.document.show_run(runs[2])
    window.settings_action.trigger()
    assert window.request().job.remote == "me@box"
    assert "but not the target hip:gfx942 on stranger@elsewhere" in window.status.text.text()


def test_every_gpu_target_has_a_product_name(window):
    targets = window.bar.target
    names = {arch.name: targets.itemText(targets.findData(f"{arch.platform}:{arch.name}")) for arch in GPUS.values()}
    assert names["sm_90"].startswith("H100 (sm_90)") and names["gfx942"].startswith("MI300X (gfx942)")


def test_erasing_a_number_unsets_its_option(qtbot, window):
    box = window.options.controls["tuning_budget"].box
    box.selectAll()
    qtbot.keyClicks(box, "0")
    assert (window.options.values(), window.options.groups.item(0).text()) == ({"tuning_budget": 0}, "Compile time (1)")
    qtbot.keyClick(box, Qt.Key.Key_Backspace)
    assert (window.options.values(), box.text()) == ({}, "not set")
    qtbot.keyClicks(box, "1.25")
    assert window.options.values() == {"tuning_budget": 1.25}


def test_the_inputs_panel_shows_what_a_run_gets(qtbot, monkeypatch, window, small_model, tmp_path):
    def previewed():
        qtbot.waitUntil(lambda: all(cells(window, "In the next run")), timeout=PATIENCE_MS)
        return cells(window, "Type and shape") + cells(window, "In the next run")

    open_model(qtbot, window, small_model)
    window.sidebar.symbols["rows"].setText("2")
    qtbot.mouseClick(window.sidebar.values_button, Qt.MouseButton.LeftButton)
    shape, generated = previewed()
    assert shape == "float32 [2, 24]" and generated.startswith("generated: -")
    window.bar.mode.setValue(0)
    click(qtbot, window, window.compile_action)
    qtbot.waitUntil(lambda: bool(window.document.run.inputs), timeout=PATIENCE_MS)
    window.compiling.cancel()
    assert cells(window, "In the selected run") == [generated]

    np.savez(tmp_path / "x.npz", x=np.arange(72.0).reshape(3, 24))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "x.npz"), ""))
    qtbot.mouseClick(window.inputs.file.button, Qt.MouseButton.LeftButton)
    assert previewed() == ["float32 [3, 24]", "from a file: 0 to 71"]

    qtbot.keyClicks(window.inputs.fields["x"], "1, two")
    click(qtbot, window, window.compile_action)
    assert "The values of the input 'x' must be 1 to 1,024 finite numbers" in window.error_box.text()
    window.error_box.close()
    open_model(qtbot, window, small_model)
    assert window.inputs.values() == {}


def test_settings_outlast_the_window_and_those_of_free_text_fields_still_load(window, tmp_path):
    def start():
        store = QSettings(str(tmp_path / "w.ini"), QSettings.Format.IniFormat)
        return MainWindow(writing, Settings(store), find_devices=False)

    first = start()
    first.bar.add_host("me@box")
    first.options.controls["threads"].box.setValue(5)
    first.options.controls["add_passes"].items["fold_norms"].setCheckState(0, Qt.CheckState.Checked)
    for name, text in {"jobs": "many", "tuning_budget": " 1e1", "modes": "max,eager", "skip_passes": "gone"}.items():
        first.settings.set(name, text)  # as version 0.2.0 stored them
    first.set_theme("dark")
    first.close()
    window.set_theme("light")
    second = start()
    assert (second.bar.choices()["remote"], theme.current) == ("me@box", colours.DARK)
    assert second.options.values() == {
        "threads": 5,
        "add_passes": ("fold_norms",),
        "tuning_budget": 10,
        "modes": ("max", "eager"),
        "skip_passes": ("gone",),
    }
    second.set_theme("light")
    second.close()
