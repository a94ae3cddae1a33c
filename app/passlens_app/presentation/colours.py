"""The colours of stages, modes, compilers and outcomes.

Each has one colour everywhere, from palettes that are safe for colour-blind readers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from passlens.profile.record import Outcome, Run, Stage, Verdict

# Okabe and Ito's palette.
BLUE, SKY, GREEN, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#d9c530"
ORANGE, RED, PINK, GREY = "#e69f00", "#d55e00", "#cc79a7", "#8b949e"
VIOLET, WINE = "#8a6fd1", "#a0527a"  # for the ninth and tenth stages
MUTED = "#b9c1cb"  # for marks that should not draw the eye
PLAIN = "#e9edf1"  # for a box that has no cost
FRAMES = ("#fefefe", "#f6f7f9")  # nested frames alternate between these
# From cheap to costly: ColorBrewer's yellow-orange-brown, which differ in lightness too.
HEAT = ("#fff7bc", "#fee391", "#fec44f", "#fe9929", "#ec7014")
# Paul Tol's light palette, which tuning problems cycle through. It is paler than the stages' colours.
PROBLEMS = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33")

STAGES = {
    Stage.PRECISION: WINE,
    Stage.START_UP: GREY,
    Stage.LOAD: SKY,
    Stage.REQUIRED: YELLOW,
    Stage.OPTIMISE: GREEN,
    Stage.FUSE: PINK,
    Stage.BUILD: ORANGE,
    Stage.BENCHMARK: BLUE,
    Stage.BACK_END: RED,
    Stage.MEASURE: VIOLET,
}
MODES = {"eager": GREEN, "balanced": BLUE, "max": RED}

COMPILERS = {"onnxruntime": ORANGE, "migraphx": VIOLET, "tensorrt": SKY, "torch": PINK}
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
    Outcome.UNPROMISING: VIOLET,
}


def of_run(run: Run) -> str:
    """Returns the colour of the run's mode, or of its compiler if that is not Passlens."""
    return COMPILERS.get(run.compiler.name, GREY) if run.engine_label else MODES.get(run.mode, GREY)


def of_check(run: Run) -> str:
    """Returns the colour of a run's verdict, or "" if no check was due. A check that could not run is red."""
    if run.verification.empty:
        return RED
    return {Verdict.PASSED: GREEN, Verdict.FAILED: RED, Verdict.INCONCLUSIVE: ORANGE}.get(run.verification.status, "")


@dataclass(frozen=True, eq=False)
class Theme:
    """The background, line and text colours of the light or the dark theme."""

    window: str
    base: str
    stripe: str
    line: str
    text: str
    faint: str
    selection: str
    grid: str
    link: str
    tones: Mapping[str, str] = field(default_factory=dict)  # replacements for colours that are too dim or too bright

    def tone(self, colour: str) -> str:
        return self.tones.get(colour, colour)


LIGHT = Theme("#f3f4f6", "#ffffff", "#f7f8fa", "#d5d9df", "#1f2328", "#656d76", "#d6e9f8", "#eceef1", BLUE)
_DARK_TONES = {BLUE: "#1f8ad6", RED: "#ec7423", GREEN: "#12b085", MUTED: "#4b5560", PLAIN: "#30363d"}
_DARK_TONES |= dict(zip(FRAMES, ("#1b1e22", "#22262b"), strict=True))
_DARK_TONES |= dict(zip(HEAT, ("#4a4228", "#75591f", "#a8701a", "#e08a1e", "#ffb454"), strict=True))
DARK = Theme("#24282e", "#1a1d21", "#1f2328", "#3b424b", "#e4e7eb", "#9aa4b0", "#23415f", "#2a2f36", SKY, _DARK_TONES)
