"""Styles the window's widgets in the light or the dark theme."""

from __future__ import annotations

from dataclasses import asdict
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

from passlens_app import resources
from passlens_app.charts import fonts
from passlens_app.presentation.colours import BLUE, DARK, GREY, LIGHT, MUTED, RED, Theme

current = LIGHT

_STYLE = Template("""
QToolBar { border: none; border-bottom: 1px solid $line; background: $window; spacing: 5px; padding: 4px 6px; }
QToolBar::separator { background: $line; width: 1px; margin: 4px; }
QToolButton { border: 1px solid $line; border-radius: 4px; background: $base; padding: 3px 6px; }
QToolButton:hover, QToolButton:checked { background: $selection; }
QToolButton:disabled { background: $window; }
QToolButton::menu-indicator { image: none; }
QToolButton#corner { margin: 3px 8px 0 0; padding: 1px 6px; }
QToolButton#primary:enabled { background: $blue; border-color: $blue; color: white; }
QTabWidget::pane { border: none; }
QTabBar { qproperty-drawBase: 0; }
QTabBar::tab { color: $faint; padding: 4px 8px; border-bottom: 2px solid transparent; background: transparent; }
QTabBar#views::tab { padding: 7px 12px; font-weight: 600; }
QTabBar::tab:hover, QTabBar::tab:selected { color: $text; }
QTabBar::tab:selected { border-bottom-color: $accent; }
QHeaderView::section { background: $base; color: $faint; border: none; border-bottom: 1px solid $line; }
QHeaderView::section { padding: 3px 5px; }
QTableView, QTreeView, QListWidget, QTextBrowser, QPlainTextEdit {
    border: 1px solid $line; border-radius: 4px; background: $base;
}
QLineEdit { border: 1px solid $line; border-radius: 4px; padding: 2px 4px; background: $base; }
QLineEdit { placeholder-text-color: $faint; }
QLineEdit:focus { border-color: $accent; }
QTableView::item { padding: 0 3px; }
QTableView::item:selected { background: $selection; }
QCheckBox::indicator { width: 12px; height: 12px; border: 1px solid $faint; border-radius: 3px; background: $base; }
QCheckBox::indicator:checked { border-color: $blue; background: $blue; image: url("$icons/tick.svg"); }
QTreeWidget::item { padding: 2px 4px; }
QTreeWidget::indicator { width: 12px; height: 12px; border: 1px solid $faint; border-radius: 3px; background: $base; }
QTreeWidget::indicator:checked { border-color: $blue; background: $blue; image: url("$icons/tick.svg"); }
QMenu { background: $base; border: 1px solid $edge; padding: 4px; }
QMenu::item { padding: 4px 24px 4px 12px; border-radius: 3px; }
QMenu::item:selected { background: $selection; }
QMenu::item:disabled { color: $grey; }
QMenu::separator { height: 1px; background: $line; margin: 4px 6px; }
QDialogButtonBox { dialogbuttonbox-buttons-have-icons: 0; }
QPushButton { border: 1px solid $line; border-radius: 4px; background: $base; padding: 4px 12px; }
QPushButton:hover { background: $selection; }
QPushButton:default, QPushButton:focus { border-color: $accent; }
QDialogButtonBox QPushButton { min-width: 52px; }
QLineEdit { lineedit-clear-button-icon: url("$icons/clear.svg"); }
QLineEdit QToolButton { border: none; background: none; padding: 0; }
QLabel#banner { margin: 6px 8px 0 8px; padding: 4px 6px; background: $base; }
QLabel#banner { border: 1px solid $red; border-left-width: 4px; border-radius: 4px; }
QPushButton:disabled { background: $window; }
QPushButton#link { border: 1px solid transparent; background: none; color: $accent; padding: 1px 2px; }
QPushButton#link:hover { text-decoration: underline; }
QPushButton#link:focus { border-color: $accent; }
QScrollArea#advice { border: 1px solid $line; border-radius: 4px; background: $base; }
QScrollArea#advice > .QWidget, QScrollArea#advice > .QWidget > .QWidget { background: transparent; }
QLabel#conclusion { font-size: 14px; font-weight: 600; }
QLabel#warning { color: $red; }
QFrame#action { border: none; border-top: 1px solid $grid; }
QFrame#attempt { margin: 6px 8px 0 8px; background: $base; }
QFrame#attempt { border: 1px solid $accent; border-left-width: 4px; border-radius: 4px; }
QSplitter::handle { background: $window; }
QScrollBar { background: $base; border: none; }
QScrollBar:vertical { width: 10px; }
QScrollBar:horizontal { height: 10px; }
QScrollBar::handle { background: $line; border-radius: 3px; margin: 2px; min-width: 6px; min-height: 6px; }
QScrollBar::handle:vertical { min-height: 24px; }
QScrollBar::handle:horizontal { min-width: 24px; }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0; }
QScrollBar::add-page, QScrollBar::sub-page { background: none; }
QSlider::groove { height: 4px; border-radius: 2px; background: $edge; }
QSlider::handle { width: 14px; margin: -5px 0; border-radius: 7px; background: $blue; }
QSlider::handle:focus { background: $text; }
QProgressBar { border: none; border-radius: 3px; background: $line; }
QProgressBar::chunk { border-radius: 3px; background: $accent; }
QAbstractScrollArea::corner { background: $base; border: none; }
QStatusBar::item { border: none; }
QToolTip { color: $text; background: $base; border: 1px solid $line; padding: 3px; }
""")


def monospace(points: int = 8) -> QFont:
    return QFont("DejaVu Sans Mono", points)


def application() -> QApplication:
    """Returns the QApplication, with its fonts and style set up."""
    app = fonts.application()
    if app.applicationName() != "Passlens":
        app.setApplicationName("Passlens")
        app.setStyle("Fusion")
    return app


def named(name: str) -> Theme:
    """Returns the theme named "light" or "dark", or else the one that matches the system."""
    if name in ("light", "dark"):
        return DARK if name == "dark" else LIGHT
    return DARK if QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark else LIGHT


def apply(app: QApplication, theme: Theme) -> None:
    global current
    if theme is current and app.styleSheet():
        return
    current = theme
    role = QPalette.ColorRole
    palette = QPalette(QColor(theme.window), QColor(theme.window))
    roles_by_colour = {
        theme.base: (role.Base, role.ToolTipBase),
        theme.stripe: (role.AlternateBase,),
        theme.selection: (role.Highlight,),
        theme.link: (role.Link, role.Accent),
        theme.faint: (role.PlaceholderText,),
        theme.text: (role.WindowText, role.Text, role.ButtonText, role.HighlightedText, role.ToolTipText),
    }
    for colour, roles in roles_by_colour.items():
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(GREY))
    app.setPalette(palette)
    others = {"accent": theme.link, "blue": theme.tone(BLUE), "red": theme.tone(RED), "grey": GREY}
    app.setStyleSheet(
        _STYLE.substitute(asdict(theme), **others, edge=theme.tone(MUTED), icons=resources.ICONS.as_posix())
    )
