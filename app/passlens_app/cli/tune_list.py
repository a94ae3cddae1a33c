"""`passlens tune-list`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from passlens.errors import ProfileError
from passlens.profile.analysis import derive_tune_list
from passlens.profile.analysis.disturbance import compile_was_disturbed
from passlens.profile.record import Run
from passlens.profile.text import units
from passlens.profile.text.diff_tables import name_of
from passlens.system.atomic_write import check_output
from passlens_app.cli.output import complain
from passlens_app.files import TUNE_LIST, write_file
from passlens_app.opening import open_runs
from passlens_app.terminal.text import add_row, console, table


def tune_list(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PROFILE...", help="Measured runs, preferably with --exhaustive.", show_default=False),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The list, for --tune-list.", show_default=False)
    ],
    max_length: Annotated[int, typer.Option(metavar="N", min=0, help="The most configs for each family and size.")] = 4,
    within: Annotated[
        float,
        typer.Option(metavar="PCT", min=0, help="Stop once each problem is within this percentage of its best time."),
    ] = 3,
    everything: Annotated[bool, typer.Option("--all", help="Keep every config that was measured.")] = False,
) -> None:
    """Derive a short quick-tune list from measured profiles."""
    check_output(output, TUNE_LIST, paths)
    runs = _measured_runs(paths)
    lists = derive_tune_list.everything(runs) if everything else derive_tune_list.derive(runs, max_length, within / 100)
    rule = (
        "Every config measured"
        if everything
        else f"At most {max_length} configs per list, within {within:g}% of the best"
    )
    models = _names(run.model_name for run in runs)
    devices = _names(run.hardware.device if run.hardware else None for run in runs)
    by_family: dict[str, dict[str, list[str]]] = {}
    for entry in lists:
        by_family.setdefault(entry.family, {})[entry.size_class] = entry.configs
    document = {
        "version": 1,
        "architecture": runs[0].target.rpartition(":")[2],
        "origin": f"{rule}. Made by `passlens tune-list` from runs of {models} on {devices}.",
        "lists": by_family,
    }
    write_file(output, json.dumps(document, indent=2) + "\n")
    console().print(_summary(lists, within))
    for run in runs:
        if compile_was_disturbed(run):
            complain(
                f"The machine was busy while {name_of(run)} was tuned. Record it again for a better list.", "warning"
            )
        if not everything and (untried := sum(candidate.outcome.left_out for _, candidate in run.candidates())):
            complain(
                f"The search of {name_of(run)} left {units.counted(untried, 'config')} untried. The list and its "
                "figures count those as no help. Record it with --exhaustive and no budget for a better list.",
                "warning",
            )
    print(f"Saved {output}", file=sys.stderr)


def _measured_runs(paths: Sequence[Path]) -> list[Run]:
    runs = [
        run
        for run in open_runs(paths).runs
        if run.capabilities.search_space and any(candidate.time_us for _, candidate in run.candidates())
    ]
    if not runs:
        raise ProfileError(
            "These files hold no config that Passlens has timed. "
            "Record some with `passlens profile MODEL --exhaustive -o FILE.passlens`, on a machine with the device."
        )
    if len({run.target for run in runs}) > 1:
        targets = _names(run.target for run in runs)
        raise ProfileError(f"The runs are of several targets ({targets}). Give the profiles of one at a time.")
    return runs


def _names(names: Iterable[str | None]) -> str:
    return ", ".join(sorted({name or "unknown" for name in names}))


def _summary(lists: Sequence[derive_tune_list.Shortlist], within: float) -> Table:
    result = table(
        "Kernel time lost compared with the best measured config, as timed in these runs",
        *("Family", "Size", ">Configs kept", f">Problems within {within:g}%"),
        *(">Heuristic alone", ">With the list", ">Worst problem"),
    )
    for entry in lists:
        close = sum(loss <= within / 100 for loss in entry.losses)
        losses = entry.mean_loss([]), entry.mean_loss(entry.configs), max(entry.losses)
        counts = f"{len(entry.configs)} of {entry.measured}", f"{close} of {len(entry.evidence)}"
        add_row(result, entry.family, entry.size_class, *counts, *map(units.percent, losses))
    return result


COMMANDS = (tune_list,)
