"""The stages of a run, as users see them. Profiles, CSV tables and JSON keep the stored values, which are the keys."""

from __future__ import annotations

from typing import NamedTuple


class StageText(NamedTuple):
    """A stage's display name and description."""

    name: str
    description: str


STAGE_TEXTS = {
    "precision": StageText("precision search", "Compiles and verifies the trials of --keep-float32 auto."),
    "start-up": StageText("start-up", "Starts the compiler and opens the device."),
    "load": StageText("model import", "Reads the model and translates it into the compiler's IR."),
    "required": StageText("required passes", "Runs the graph passes that every compile needs."),
    "optimise": StageText("optimisation", "Runs the graph passes that make the model faster."),
    "fuse": StageText("fusion", "Groups operators into kernels."),
    "build": StageText("kernel building", "Compiles the candidate kernels to binaries."),
    "benchmark": StageText("benchmarking", "Times the candidate kernels and picks the fastest."),
    "back end": StageText("lowering and linking", "Lowers the graph to kernels, plans memory and loads the program."),
    "measure": StageText("measuring", "Times and verifies the compiled model. This is not counted as compile time."),
}


def stage_name(stage: str) -> str:
    """Returns the display name of a stored stage value."""
    return STAGE_TEXTS[stage].name
