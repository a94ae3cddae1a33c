"""`passlens report`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from passlens.errors import OptionError
from passlens.flags.declaration import flags_of
from passlens.profile.advice import first_run
from passlens.profile.analysis.deployment import Limits
from passlens.profile.analysis.same_work import declare_same_work
from passlens.profile.record import Profile, Run
from passlens.profile.text import facts
from passlens.profile.text.findings import Finding, alarms
from passlens_app.charts.headless import start_qt
from passlens_app.cli.flags import takes
from passlens_app.cli.output import SameWork, complain
from passlens_app.files import REPORT_KINDS, check_report, write_file
from passlens_app.opening import is_model, open_runs
from passlens_app.presentation import colours
from passlens_app.presentation.report import run_figures, run_listings, run_report, subtitle
from passlens_app.presentation.tables import to_csv
from passlens_app.reports.trace import to_trace
from passlens_app.terminal.text import console, plain

T = TypeVar("T")
_TABLES_OF_ALL_RUNS = ("tradeoff", "deployment")

RunName = Annotated[
    str | None,
    typer.Option(
        "--run",
        metavar="RUN",
        help="A run's mode, COMPILER/MODE, or its number from 1 (default: the best to deploy, else balanced).",
    ),
]
Dark = Annotated[bool, typer.Option("--dark", help="Draw the picture in the dark theme.")]


@takes(flags_of(Limits))
def report(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Profiles or logs.")],
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="OUT", help=".png or .svg (one page), .pdf, .html, .json (a trace), .csv."
        ),
    ],
    values: dict[str, Any],
    run: RunName = None,
    chart: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw only this chart, instead of the one-page summary.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table to write to a .csv (default: kernels).")
    ] = None,
    dark: Dark = False,
    same_work: SameWork = False,
) -> None:
    """Write a report on a run, to paste into a ticket. Needs no display."""
    suffix = output.suffix.lower()
    if suffix not in REPORT_KINDS:
        raise OptionError(f"A report cannot be saved as {output.name}. End its name in: {', '.join(REPORT_KINDS)}.")
    if (chart and suffix not in (".png", ".svg")) or (table and suffix != ".csv"):
        raise OptionError("--chart goes with a .png or .svg file, and --table with a .csv file.")
    check_report(output, paths)
    profile = recorded(paths)
    if same_work:
        declare_same_work(profile.runs)
    limits = Limits(**values)
    chosen = choose_run(profile, run) if run or not profile.runs else first_run(profile.runs, limits)
    if suffix == ".json":
        write_file(output, to_trace([chosen] if run else profile.runs))
    elif suffix == ".csv":
        others = [] if run else profile.runs[::-1]
        _write_table(table or "kernels", [chosen, *others], profile, output, limits)
    else:
        _draw(chosen, profile, output, chart, colours.DARK if dark else colours.LIGHT, limits)
    print(f"Saved {output}", file=sys.stderr)


def recorded(paths: list[Path]) -> Profile:
    for path in paths:
        if path.is_file() and is_model(path):
            raise OptionError(f"{path} holds no runs. `passlens sweep MODEL -o FILE.passlens` records some.")
    return open_runs(paths)


def choose_run(profile: Profile, name: str | None) -> Run:
    runs = profile.runs
    if not runs:
        raise OptionError("The file holds no runs. Record it again.")
    if name is None:
        return first_run(runs)
    numbers = {str(number): run for number, run in enumerate(runs, 1)}
    choices = {run.mode: run for run in runs} | {run.label: run for run in runs}
    if len(engines := dict.fromkeys(run.engine for run in runs)) > 1:
        choices |= {run.mode: run for run in runs if not run.engine_label}
        choices |= {engine: facts.usual_run([run for run in runs if run.engine == engine]) for engine in engines}
        choices |= {f"{run.engine}/{run.mode}": run for run in runs}
    return named("run", name, choices | numbers)


def named(kind: str, name: str, choices: Mapping[str, T]) -> T:
    for key, choice in choices.items():
        if key.lower() == name.lower():
            return choice
    raise OptionError(f"There is no {kind} '{name}'. Use one of: {'; '.join(choices)}.")


def _write_table(name: str, wanted: Sequence[Run], profile: Profile, output: Path, limits: Limits) -> None:
    """Writes a table of the first of the `wanted` runs that has rows for it. Not every log has every table."""
    tables = ((run, named("table", name, run_listings(run, profile.runs, limits))) for run in wanted)
    first = next(tables)
    run, listing = first if first[1].items else next((pair for pair in tables if pair[1].items), first)
    write_file(output, to_csv(listing.columns, listing.items))
    for alarm in alarms(run, profile.runs):  # a table has no place for them
        complain(alarm.text, "warning")
    if not listing.items:
        complain(f"The table '{name}' has no rows{' in any run' if len(wanted) > 2 else ''}.", "warning")
    elif run is not wanted[0]:
        complain(f"The table is that of {run.label}, since {wanted[0].label} has no rows for it.", "warning")
    elif len(wanted) > 2 and name.lower() not in _TABLES_OF_ALL_RUNS:
        console(stderr=True).print(plain(f"The table is that of {run.label}. --run chooses another."), soft_wrap=True)


def _draw(run: Run, profile: Profile, output: Path, chart: str | None, theme: colours.Theme, limits: Limits) -> None:
    start_qt()
    from passlens_app.reports import writing  # Qt is loaded only for what is drawn

    if chart:
        notes = [Finding(f"{run.model_name or 'Unnamed model'} · {subtitle(run)}"), *alarms(run, profile.runs)]
        writing.write_figures(named("chart", chart, run_figures(run, profile.runs, limits)), notes, output, theme)
    else:
        writing.write_report(run_report(run, profile.runs, limits), output, theme)


COMMANDS = (report,)
