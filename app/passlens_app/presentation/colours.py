"""A stage, a mode or an outcome has one colour everywhere, from Okabe and Ito's palette."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.profile.record import (
    Outcome,
    Stage,
    Verdict,
)

BLUE, SKY, GREEN, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#d9c530"

ORANGE, RED, PINK, GREY = "#e69f00", "#d55e00", "#cc79a7", "#8b949e"

STAGES = dict(zip(Stage, (GREY, SKY, YELLOW, GREEN, PINK, ORANGE, BLUE, RED, GREY), strict=True))

MODES = {"eager": GREEN, "balanced": BLUE, "max": RED}

VERDICTS = {Verdict.PASSED: GREEN, Verdict.FAILED: RED, Verdict.NOT_RUN: GREY, Verdict.INCONCLUSIVE: ORANGE}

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
    grid: str
    link: str


LIGHT = Theme("#f3f4f6", "#ffffff", "#f7f8fa", "#d5d9df", "#1f2328", "#656d76", "#d6e9f8", "#eceef1", BLUE)

DARK = Theme("#24282e", "#1a1d21", "#1f2328", "#3b424b", "#e4e7eb", "#9aa4b0", "#23415f", "#2a2f36", SKY)
