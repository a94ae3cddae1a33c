"""`passlens report`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from passlens.errors import OptionError
from passlens.profile import facts
from passlens.profile.record import Profile, Run
from passlens_app.opening import is_model, open_runs
from passlens_app.reports.files import write_file
from passlens_app.reports.headless import start_qt
from passlens_app.reports.trace import to_trace

T = TypeVar("T")
_FORMATS = (".png", ".svg", ".pdf", ".html", ".htm", ".json", ".csv")

RunName = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="A run's mode, or its number from 1 (default: balanced, or the last)."),
]
Dark = Annotated[bool, typer.Option("--dark", help="Draw the picture in the dark theme.")]


def report(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Profiles or MIGraphX logs.")],
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="OUT", help=".png or .svg (a sheet), .pdf, .html, .json (a trace), .csv."
        ),
    ],
    run: RunName = None,
    chart: Annotated[str | None, typer.Option(metavar="NAME", help="One chart in place of the sheet.")] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="The table of a .csv (default: kernels).")] = None,
    dark: Dark = False,
) -> None:
    """Write a report on a run, to paste into a ticket. Needs no display."""
    suffix = output.suffix.lower()
    if suffix not in _FORMATS:
        raise OptionError(f"A report cannot be saved as {output.name}. End its name in one of: {', '.join(_FORMATS)}.")
    if (chart and suffix not in (".png", ".svg")) or (table and suffix != ".csv"):
        raise OptionError("--chart goes with a .png or .svg file, and --table with a .csv file.")
    if output.resolve() in {path.resolve() for path in paths}:
        raise OptionError(f"The report would replace {output}, which it is made from. Give -o another name.")
    profile = recorded(paths)
    chosen = choose_run(profile, run)
    if suffix == ".json":
        write_file(output, to_trace([chosen] if run else profile.runs))
    else:
        start_qt()
        _draw(chosen, profile, output, chart, table, dark)
    print(f"Saved {output}", file=sys.stderr)


def recorded(paths: list[Path]) -> Profile:
    for path in paths:
        if path.is_file() and is_model(path):
            raise OptionError(f"{path} holds no runs. `passlens sweep MODEL -o FILE.passlens` records a model's.")
    return open_runs(paths)


def choose_run(profile: Profile, name: str | None) -> Run:
    runs = profile.runs
    if not runs:
        raise OptionError("The file holds no runs. Record it again.")
    if name is None:
        return facts.usual_run(runs)
    numbers = {str(number): run for number, run in enumerate(runs, 1)}
    return named("run", name, {run.label: run for run in runs} | numbers)


def named(kind: str, name: str, choices: Mapping[str, T]) -> T:
    for key, choice in choices.items():
        if key.lower() == name.lower():
            return choice
    raise OptionError(f"There is no {kind} '{name}'. Use one of: {'; '.join(choices)}.")


def _draw(run: Run, profile: Profile, output: Path, chart: str | None, table: str | None, dark: bool) -> None:
    from PySide6.QtCore import QRectF, QSize

    from passlens_app.reports import content, pictures, tables, writing
    from passlens_app.window import theme
    from passlens_app.window.figures.canvas import Canvas

    colours = theme.DARK if dark else theme.LIGHT
    if output.suffix.lower() == ".csv":
        listing = named("table", table or "kernels", content.run_listings(run, profile.runs))
        write_file(output, tables.to_csv(listing.columns, listing.items))
    elif chart:
        figure, area = named("chart", chart, content.run_figures(run, profile.runs)), QRectF(0, 0, 800, 450)
        figure.title += f" · {run.source}" if run.source else ""
        pictures.save(output, QSize(800, 450), lambda painter: figure.paint(Canvas(painter, colours), area))
    else:
        writing.write_report(content.run_report(run, profile.runs), output, colours)


COMMANDS = (report,)
