"""Builds the actions and menus of the menu bar."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QMenuBar, QMessageBox, QWidget

from passlens import __version__
from passlens_app import resources


def action(parent: QWidget, text: str, shortcut: str, slot: Callable[[], object], tip: str = "") -> QAction:
    result = QAction(text, parent)
    result.setShortcut(QKeySequence(shortcut))
    result.setToolTip(f"{tip} ({shortcut})" if tip else "")
    result.triggered.connect(lambda: slot())
    return result


def add_menu(bar: QMenuBar, title: str, *groups: Sequence[QAction]) -> QMenu:
    menu = bar.addMenu(title)
    for group in groups:
        menu.addActions(group)
        menu.addSeparator()  # Qt shows none at a menu's ends
    return menu


def files_menu(
    parent: QWidget, title: str, paths: Callable[[], Iterable[Path]], chosen: Callable[[Path], object]
) -> QAction:
    """Returns a submenu that lists the paths again each time it opens."""
    menu = QMenu(title, parent)

    def fill() -> None:
        menu.clear()
        menu.addActions([action(menu, path.name.replace("&", "&&"), "", partial(chosen, path)) for path in paths()])

    menu.aboutToShow.connect(fill)
    return menu.menuAction()


def theme_menu(parent: QWidget, current: str, chosen: Callable[[str], object]) -> QAction:
    menu, group = QMenu("&Theme", parent), QActionGroup(parent)
    for name in ("system", "light", "dark"):
        choice = group.addAction(action(parent, name.capitalize(), "", partial(chosen, name)))
        choice.setCheckable(True)
        choice.setChecked(name == current)
    menu.addActions(group.actions())
    return menu.menuAction()


def help_actions(window: QWidget) -> list[QAction]:
    about = f"Passlens {__version__}\nShows where an ONNX compile spends its time, and what that gains.\nMIT licence."
    return [
        action(window, "&Manual", "F1", lambda: _show_manual(window, "first-profile.md")),
        action(window, "&Glossary", "Shift+F1", lambda: _show_manual(window, "reference/glossary.md")),
        action(window, "&Shortcuts", "Ctrl+/", lambda: QMessageBox.about(window, "Shortcuts", _shortcuts(window))),
        action(window, "&About Passlens", "", lambda: QMessageBox.about(window, "Passlens", about)),
    ]


def _show_manual(window: QWidget, page: str) -> None:
    from passlens_app.window.manual import ManualWindow  # imported late, to keep it out of the start-up time

    (window.findChild(ManualWindow) or ManualWindow(window)).open_page(resources.MANUAL / page)


def _shortcuts(window: QWidget) -> str:
    keys = {each.shortcut().toString(): each.iconText() for each in window.findChildren(QAction) if each.shortcut()}
    keys |= {
        "Wheel, drag": "Zoom and pan a plot, or scroll a bar chart",
        "W, S, A, D": "Zoom and pan a timeline",
        "Shift+drag": "Sum a range of a timeline",
        "Double click": "Reset a chart",
        "Right click": "Copy or save a chart or a table",
    }
    return f"<table>{''.join(f'<tr><td>{key}&emsp;</td><td>{text}</td></tr>' for key, text in keys.items())}</table>"
