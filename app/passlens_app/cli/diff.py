"""`passlens diff`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from passlens.errors import OptionError, ProfileError
from passlens.profile.analysis.same_work import declare_same_work
from passlens.profile.diff import gate
from passlens.profile.diff.comparison import Comparison, pair_runs
from passlens.profile.record import Run, Verdict
from passlens.profile.summary import summarise_comparison
from passlens.profile.text import diff_tables, gate_messages
from passlens_app.cli.output import AsJson, SameWork, Status, complain, print_json
from passlens_app.cli.report import choose_run
from passlens_app.files import check_report
from passlens_app.opening import run_files
from passlens_app.terminal.comparison import print_comparisons
from passlens_app.terminal.reading import read_runs
from passlens_app.terminal.text import console, plain

_SIDE = "A profile, a log, or a folder of them."


def diff(
    base: Annotated[Path, typer.Argument(metavar="BASELINE", help=_SIDE, show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help=_SIDE, show_default=False)],
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIMIT",
            help="Exit with status 1 if a figure rises by more: compile-time=20%, latency=5% or skipped=N.",
        ),
    ] = None,
    fail_inconclusive: Annotated[
        bool, typer.Option("--fail-inconclusive", help="Also exit with status 1 if a check is inconclusive.")
    ] = False,
    base_run: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="One run of BASELINE: its mode, COMPILER/MODE, or its number from 1."),
    ] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="One run of NEW.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT", help="Also write a report: .html, .pdf, .png, .svg.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every pass, candidate and kernel.")] = False,
    same_work: SameWork = False,
    as_json: AsJson = False,
) -> None:
    """Compare two profiles or logs, and name what changed the compile time."""
    limits = [gate.Limit.parse(text) for given in fail_on or () for text in given.split(",")]
    if fail_inconclusive and not limits:
        raise OptionError("--fail-inconclusive needs a limit to judge. Add one, such as --fail-on latency=5%.")
    if output:
        if output.suffix.lower() not in (".html", ".htm", ".pdf", ".png", ".svg"):
            raise OptionError(f"A report cannot be saved as {output.name}. End its name in .png, .svg, .pdf or .html.")
        check_report(output, [base, new])
    before, after = _load(base, base_run), _load(new, run)
    if same_work:
        declare_same_work([run for side in (before, after) for runs in side.values() for run in runs])
    comparisons = _pair(before, after)
    if not comparisons:
        raise ProfileError(
            f"No run of {base} has the model and mode of a run of {new}. Choose two with --base-run and --run."
        )
    gone, added = _unpaired(before, [c.base for c in comparisons]), _unpaired(after, [c.new for c in comparisons])
    breaches, doubts, unchecked = _check(comparisons, limits)
    if limits and new.is_dir():
        # A model that no longer compiles leaves no profile, and must not pass for that reason.
        unchecked += [
            f"Cannot check {name}: {new} has no such run. Record it, or take it out of {base}." for name in gone
        ]

    if as_json:
        found = {"failures": breaches, "inconclusive": doubts, "unchecked": unchecked}
        found |= {"only_in_base": gone, "only_in_new": added}
        print_json({"comparisons": [summarise_comparison(comparison) for comparison in comparisons], **found})
    else:
        out = console()
        print_comparisons(out, comparisons, everything)
        for path, names in ((base, gone), (new, added)):
            for name in names:
                out.print(plain(f"Only in {path}: {name}", "yellow"), soft_wrap=True)
        if limits and not (breaches or doubts or unchecked):
            out.print(plain(f"Passed: {', '.join(limit.text for limit in limits)}", "green"))
            if any(comparison.new.only_compiled for comparison in comparisons):
                out.print(plain("No results were checked where the new run was only compiled.", "yellow"))
    for message in (*breaches, *unchecked):
        complain(message)
    for message in doubts:
        complain(message, "error" if fail_inconclusive else "warning")
    if output:
        _write_report(comparisons, output)
    if breaches or (doubts and fail_inconclusive):
        raise typer.Exit(Status.CHECK_FAILED)
    if unchecked:
        raise typer.Exit(Status.BAD_INPUT)


def _load(path: Path, choice: str | None) -> dict[str, list[Run]]:
    """Returns the runs in a file or a folder, by file name."""
    paths = run_files(path) if path.is_dir() else [path]
    if not paths:
        raise ProfileError(
            f"{path} holds no .passlens or .log file. `passlens profile MODEL... -o {path}` writes them."
        )
    profiles = {each.name: read_runs([each]) for each in paths}
    return {name: [choose_run(profile, choice)] if choice else profile.runs for name, profile in profiles.items()}


def _pair(before: dict[str, list[Run]], after: dict[str, list[Run]]) -> list[Comparison]:
    """Pairs baseline and new runs: by file name where both sides have it, otherwise by model."""
    if len(before) == len(after) == 1:
        return pair_runs(*before.values(), *after.values())
    by_file = [pair for name in after if name in before for pair in pair_runs(before[name], after[name])]
    old, now = (
        [run for name, runs in own.items() if name not in other for run in runs]
        for own, other in ((before, after), (after, before))
    )
    return by_file + [pair for pair in pair_runs(old, now) if pair.base.model_name == pair.new.model_name]


def _unpaired(files: dict[str, list[Run]], paired: list[Run]) -> list[str]:
    taken, every = set(map(id, paired)), [run for runs in files.values() for run in runs]
    return [diff_tables.name_of(run, every) for run in every if id(run) not in taken]


def _check(comparisons: list[Comparison], limits: list[gate.Limit]) -> tuple[list[str], list[str], list[str]]:
    """Returns messages for the limits that were exceeded, were inconclusive, and could not be checked."""
    breaches, doubts, unchecked = [], [], []
    runs = [comparison.new for comparison in comparisons]
    for comparison in comparisons:
        name, verification = diff_tables.name_of(comparison.new, runs), comparison.new.verification
        if limits and verification.status is Verdict.FAILED:
            breaches.append(f"{name}: it failed verification")
        elif limits and (verification.status is Verdict.INCONCLUSIVE or verification.empty):
            doubts.append(f"{name}: its verification is inconclusive: {verification.message}")
        for limit in limits:
            try:
                if breach := gate_messages.breach(limit, comparison):
                    breaches.append(f"{name}: {breach}")
                elif doubt := gate_messages.doubt(limit, comparison):
                    doubts.append(f"{name}: {doubt}")
            except ProfileError as error:
                unchecked.append(f"{name}: {error}")
    return breaches, doubts, unchecked


def _write_report(comparisons: list[Comparison], output: Path) -> None:
    from passlens_app.charts.headless import start_qt

    start_qt()
    from passlens_app.presentation.comparison import comparison_report  # Qt is loaded only for a report
    from passlens_app.reports.writing import write_report

    write_report(comparison_report(comparisons), output)
    print(f"Saved {output}", file=sys.stderr)


COMMANDS = (diff,)
