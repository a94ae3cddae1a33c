"""The menu bar."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QMessageBox, QWidget

from passlens import __version__
from passlens_app import resources

if TYPE_CHECKING:
    from passlens_app.window.main_window import MainWindow


def action(parent: QWidget, text: str, shortcut: str, slot: Callable[[], object], tip: str = "") -> QAction:
    result = QAction(text, parent)
    result.setShortcut(QKeySequence(shortcut))
    result.setToolTip(f"{tip} ({shortcut})" if tip else "")
    result.triggered.connect(lambda: slot())
    return result


def add_menus(window: MainWindow) -> None:
    bar, new = window.menuBar(), partial(action, window)

    def list_files(menu: QMenu, paths: Iterable[Path]) -> None:
        menu.clear()
        menu.addActions([action(menu, path.name.replace("&", "&&"), "", partial(window.open, path)) for path in paths])

    files = bar.addMenu("&File")
    files.addActions([window.open_action, window.add_action])
    recent = files.addMenu("Open &Recent")
    files.aboutToShow.connect(lambda: list_files(recent, window.settings.recent_files()))
    list_files(files.addMenu("Open Sa&mple"), [*resources.examples(), *resources.samples()])
    files.addSeparator()
    files.addActions([window.save_action, window.save_as_action])
    files.addSeparator()
    files.addActions([new("&Close", "Ctrl+W", window.close_document), new("&Quit", "Ctrl+Q", window.close)])

    run = bar.addMenu("&Run")
    run.addActions([window.compile_action, window.sweep_action, window.cancel_action])
    run.addSeparator()
    run.addActions([window.options_action, new("Copy Co&mmand", "Ctrl+Shift+C", window.copy_command)])

    view = bar.addMenu("&View")
    view.addActions(
        [new(name, f"Ctrl+{at}", partial(window.show_view, name)) for at, name in enumerate(window.views, 1)]
    )
    view.addSeparator()
    view.addActions(
        [
            new("Next Run", "Ctrl+]", partial(window.document.step_run, 1)),
            new("Previous Run", "Ctrl+[", partial(window.document.step_run, -1)),
            new("Clear Selection", "Esc", window.document.clear_selection),
            new("&Filter", "Ctrl+F", window.focus_search),
            new("Find in Code", "Ctrl+Shift+F", window.details.code.search.setFocus),
            new("&Widen Details", "Ctrl+E", window.toggle_wide_details),
        ]
    )
    themes, group = view.addMenu("&Theme"), QActionGroup(window)
    for name in ("system", "light", "dark"):
        choice = group.addAction(new(name.capitalize(), "", partial(window.set_theme, name)))
        choice.setCheckable(True)
        choice.setChecked(name == window.settings.get("theme", "system"))
    themes.addActions(group.actions())

    bar.addMenu(window.reports)
    about = f"Passlens {__version__}\nShows where an ONNX compile spends its time, and what that buys.\nMIT licence."
    bar.addMenu("&Help").addActions(
        [
            new("&Shortcuts", "F1", lambda: QMessageBox.about(window, "Shortcuts", _shortcuts(window))),
            new("&About Passlens", "", lambda: QMessageBox.about(window, "Passlens", about)),
        ]
    )


def _shortcuts(window: QWidget) -> str:
    keys = {each.shortcut().toString(): each.iconText() for each in window.findChildren(QAction) if each.shortcut()}
    keys |= {"Wheel": "Scroll bars, zoom the timeline", "Double click": "Reset a chart", "Right click": "Copy or save"}
    return f"<table>{''.join(f'<tr><td>{key}&emsp;</td><td>{text}</td></tr>' for key, text in keys.items())}</table>"
