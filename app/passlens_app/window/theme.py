"""Colours and fonts. A stage, a mode or an outcome has one colour everywhere, from Okabe and Ito's palette."""

from __future__ import annotations

from dataclasses import dataclass

import pyqtgraph as pg
from PySide6.QtGui import QColor, QFont, QFontDatabase, QPalette
from PySide6.QtWidgets import QApplication

from passlens.profile.record import Outcome, Stage, Verdict
from passlens_app import resources

BLUE, SKY, GREEN, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#d9c530"
ORANGE, RED, PINK, GREY = "#e69f00", "#d55e00", "#cc79a7", "#8b949e"

STAGES = dict(zip(Stage, (GREY, SKY, YELLOW, GREEN, PINK, ORANGE, BLUE, RED), strict=True))
MODES = {"eager": GREEN, "balanced": BLUE, "max": RED}
VERDICTS = {Verdict.PASSED: GREEN, Verdict.FAILED: RED, Verdict.NOT_RUN: GREY}
OUTCOMES = {
    Outcome.MEASURED: SKY,
    Outcome.UNMEASURED: SKY,
    Outcome.CACHED: GREEN,
    Outcome.PRUNED: GREY,
    Outcome.COMPILE_ERROR: RED,
    Outcome.RESOURCE_LIMIT: ORANGE,
    Outcome.TIMEOUT: YELLOW,
    Outcome.LAUNCH_ERROR: PINK,
    Outcome.WRONG_RESULT: RED,
    Outcome.OVER_BUDGET: BLUE,
}


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    stripe: str
    line: str
    text: str
    faint: str
    selection: str


LIGHT = Theme("#f3f4f6", "#ffffff", "#f7f8fa", "#d5d9df", "#1f2328", "#656d76", "#cfe5f7")
DARK = Theme("#24282e", "#1a1d21", "#1f2328", "#3b424b", "#e4e7eb", "#9aa4b0", "#24486b")
current = LIGHT


def monospace() -> QFont:
    return QFont("DejaVu Sans Mono", 9)


def apply(app: QApplication, theme: Theme) -> None:
    global current
    current = theme
    # A bare system has no font at all, and would draw text as boxes.
    for path in resources.fonts():
        QFontDatabase.addApplicationFont(str(path))
    app.setStyle("Fusion")
    app.setFont(QFont("Inter", 9))
    role = QPalette.ColorRole
    palette = QPalette(QColor(theme.window), QColor(theme.window))
    colours = {
        theme.base: (role.Base, role.ToolTipBase),
        theme.stripe: (role.AlternateBase,),
        theme.selection: (role.Highlight,),
        theme.faint: (role.PlaceholderText,),
        theme.text: (role.WindowText, role.Text, role.ButtonText, role.HighlightedText, role.ToolTipText),
    }
    for colour, roles in colours.items():
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(GREY))
    app.setPalette(palette)
    pg.setConfigOptions(background=theme.base, foreground=theme.faint, antialias=True)
