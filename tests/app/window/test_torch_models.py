"""Opens PyTorch models in the window."""

from types import SimpleNamespace

import pytest
from PySide6.QtWidgets import QInputDialog, QMessageBox

from passlens.profile.record import ModelInfo, Profile
from passlens_app.jobs.job import Job
from tests.app.window.test_window import PATIENCE_MS, open_model
from tests.support import records


@pytest.fixture
def user(monkeypatch):
    """Answers each question with `answer`, and lists the questions in `asked`."""
    state = SimpleNamespace(answer=QMessageBox.StandardButton.No, asked=[])
    monkeypatch.setattr(QMessageBox, "exec", lambda box: state.asked.append(box.text()) or state.answer)
    return state


def test_a_pt2_is_asked_about_once_and_exported_once(qtbot, window, user, torch_models):
    user.answer = QMessageBox.StandardButton.Yes
    open_model(qtbot, window, torch_models / "tagger.pt2")
    opened = window.document.model
    assert {name: field.text() for name, field in window.sidebar.symbols.items()} == {"batch": "2", "sequence": "6"}
    window.bar.mode.setValue(0)
    window.compile_action.trigger()
    qtbot.waitUntil(lambda: not window.compiling.busy, timeout=PATIENCE_MS)
    run = window.document.run
    assert (run.verification.status, run.model.name, run.model.export) == ("passed", "tagger.pt2", opened.export)
    assert ["can hold code" in question for question in user.asked] == [True]
    assert window.settings.recent_files() == [torch_models / "tagger.pt2"]


def test_a_pt2_is_not_loaded_without_consent_even_if_a_profile_names_it(window, user, tmp_path):
    (model := tmp_path / "stranger.pt2").touch()
    window.files.open(model)
    assert not window.files.is_inspecting

    job = Job.of(str(model), {"torch_python": "/their/python", "save_onnx": "/their/file.onnx"})
    run = records.run(model=ModelInfo(model.name, str(model)), arguments=job.new_run().arguments)
    window.document.set_profile(Profile([run]), None)
    window.use_run_settings()
    assert "/their" not in window.request().job.command()
    window.compile_action.trigger()
    assert not window.compiling.busy
    assert [question.startswith(str(model)) for question in user.asked] == [True, True]


def test_the_window_says_what_its_python_lacks(qtbot, window, monkeypatch, tmp_path):
    monkeypatch.setattr(QInputDialog, "getText", lambda *_: (" some/model ", True))
    window.options.set_values({"torch_python": str(tmp_path)})
    with qtbot.waitSignal(window.files.failed, timeout=PATIENCE_MS):
        window.hub_action.trigger()
        assert window.cancel_action.isEnabled()
    assert window.error_box.text().startswith(f"{tmp_path} has no python.")
    assert not window.cancel_action.isEnabled()
