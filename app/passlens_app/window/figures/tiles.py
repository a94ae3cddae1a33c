"""A run's headline figures, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QRectF

from passlens.profile import facts, kernels, passes, units
from passlens.profile.record import Run, RunState, Verdict
from passlens_app.window import theme
from passlens_app.window.figures.canvas import LINE, Canvas, Figure, Spot

HEIGHT, GAP = 78, 8


@dataclass(frozen=True)
class Tile:
    name: str
    value: str
    note: str = ""
    colour: str = ""
    view: str | None = None  # where its evidence is


@dataclass
class Tiles(Figure):
    tiles: Sequence[Tile] = ()

    def paint(self, canvas: Canvas, area: QRectF) -> None:
        width = (area.width() + GAP) / max(len(self.tiles), 1) - GAP
        for number, tile in enumerate(self.tiles):
            box = QRectF(area.left() + number * (width + GAP), area.top(), width, area.height())
            canvas.panel(box)
            left, top, room = box.left() + 10, box.top(), width - 18
            canvas.text(QRectF(left, top + 7, room, LINE), tile.name, canvas.colours.faint)
            _fit_font(canvas, tile.note, room, (11, 10))
            canvas.text(QRectF(left, top + 54, room, LINE), tile.note, canvas.colours.faint)
            _fit_font(canvas, tile.value, room, (22, 18, 15, 12), bold=True)
            canvas.text(QRectF(left, top + 23, room, 30), tile.value, tile.colour)
            canvas.use_font()
            canvas.spots.append(Spot(box, tile.view, f"{tile.name}: {tile.value}\n{tile.note}"))


def _fit_font(canvas: Canvas, text: str, room: float, sizes: Sequence[int], bold: bool = False) -> None:
    """Chooses the first size at which the text fits, or else the last."""
    for size in sizes:
        canvas.use_font(size, bold=bold)
        if canvas.width(text) <= room:
            return


def headline(run: Run) -> Tiles:
    check, noise = run.verification, run.latency and run.latency.noise
    errors = [output.relative_l2 for output in check.outputs if output.relative_l2 is not None]
    absent = "unknown" if run.source else units.NOT_MEASURED
    if run.compile_s is not None:
        compile_time = units.seconds(run.compile_s), "from a log" if run.source else f"{run.label}, {run.cache} cache"
    elif run.source:
        compile_time = absent, f"passes: {units.seconds(passes.elapsed(run))}" * bool(run.spans)
    else:
        compile_time = units.seconds(passes.elapsed(run)), "so far" if run.state is RunState.RUNNING else run.state
    spread = f"± {units.microseconds(noise)} · " if noise else ""
    launches = units.counted(len(run.launches), "launch", "launches") * bool(run.launches)
    tiles = [
        Tile("Compile time", *compile_time, view="Passes"),
        Tile(
            "Latency", units.microseconds(run.latency_us) if run.latency else absent, spread + launches, view="Kernels"
        ),
        Tile(
            "Verification",
            check.status.replace("_", " "),
            f"error {max(errors):.2g}, limit {check.outputs[0].limit:g}"
            if errors
            else "only compiled"
            if run.hardware and not run.hardware.device and not run.source
            else check.message or facts.verdict(check.status),
            theme.VERDICTS[check.status] * (check.status is not Verdict.NOT_RUN),
        ),
        Tile(
            "Candidates",
            f"{kernels.candidate_count(run):,}",
            f"{units.counted(kernels.tuned_problem_count(run), 'problem')} · {len(kernels.skipped(run)):,} skipped",
            view="Skipped",
        ),
    ]
    return Tiles("Headline figures", tiles)
