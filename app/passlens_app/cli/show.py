"""`passlens show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from passlens.profile import file
from passlens_app.cli.output import AsJson, Everything, present


def show(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A .passlens file.", show_default=False)],
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Print a saved profile."""
    present(file.load(path), as_json, everything)


COMMANDS = (show,)
