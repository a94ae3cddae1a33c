"""An exception in a view is reported, and never passes through Qt, where PySide6 would lose it or crash."""

import pytest

from passlens.profile.record import Profile
from passlens_app import resources
from passlens_app.cli import main
from passlens_app.window.application import settle
from passlens_app.window.views.overview import OverviewView
from tests.support import records


def test_a_view_that_fails_while_it_is_first_shown_says_so_and_recovers(qtbot, window, monkeypatch):
    run = records.run(records.problem("a", {"x": 2.0, "y": 1.0}))
    with monkeypatch.context() as patch, qtbot.captureExceptions() as reported:
        patch.setattr(OverviewView, "show_run", lambda *_: 1 / 0)
        window.document.set_profile(Profile([run]), None)
        settle()
    view = window.tabs.view("Overview")
    assert {kind for kind, _, _ in reported} == {ZeroDivisionError}
    assert view.notice.isVisible() and view.notice.text() == "Passlens has an internal error: division by zero"
    window.document.runs_changed.emit()
    assert view.tiles.isVisible() and not view.notice.isVisible()


def test_a_screenshot_of_a_view_that_fails_is_an_error(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(OverviewView, "show_run", lambda *_: 1 / 0)
    with pytest.raises(SystemExit, match="3"):
        main(["window", str(resources.examples()[0]), "--screenshot", str(tmp_path / "window.png")])
    assert "internal error: division by zero" in capsys.readouterr().err
