"""`passlens show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from passlens_app.cli.output import AsJson, Everything, present
from passlens_app.terminal.reading import read_runs


def show(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Profiles or MIGraphX logs.", show_default=False)
    ],
    everything: Everything = False,
    as_json: AsJson = False,
    layers: Annotated[
        bool,
        typer.Option("--layers", help="List the time and the tuning cost of each layer; with --all, of each node."),
    ] = False,
) -> None:
    """Print saved profiles or MIGraphX logs."""
    present(read_runs(paths), as_json, everything, layers)


COMMANDS = (show,)
