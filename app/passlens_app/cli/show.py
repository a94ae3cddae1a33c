"""`passlens show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.flags.declaration import flags_of
from passlens.profile.analysis.deployment import Limits
from passlens.profile.analysis.same_work import declare_same_work
from passlens_app.cli.flags import takes
from passlens_app.cli.output import AsJson, Details, Everything, SameWork, detail_of, present
from passlens_app.terminal.reading import read_runs


@takes(flags_of(Limits))
def show(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Profiles or logs.", show_default=False)],
    values: dict[str, Any],
    same_work: SameWork = False,
    details: Details = False,
    everything: Everything = False,
    as_json: AsJson = False,
    layers: Annotated[
        bool,
        typer.Option("--layers", help="List the time and the tuning cost of each layer; with --all, of each node."),
    ] = False,
) -> None:
    """Print saved profiles, or logs of MIGraphX, TensorRT and ONNX Runtime."""
    profile = read_runs(paths)
    if same_work:
        declare_same_work(profile.runs)
    present(profile, as_json, detail_of(details, everything), layers, Limits(**values))


COMMANDS = (show,)
