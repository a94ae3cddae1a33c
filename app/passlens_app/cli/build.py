"""`passlens build`."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.errors import OptionError, VerificationFailed
from passlens.flags.declaration import Several, Swept, flags_of
from passlens.measure.checks import VERIFYING_FLAGS
from passlens.options import Options
from passlens.pytorch.options import TorchOptions
from passlens.system.atomic_write import check_output
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, Status, complain, print_json
from passlens_app.cli.torch_models import checked_onnx_path
from passlens_app.jobs.request import Request
from passlens_app.opening import open_runs
from passlens_app.terminal.text import console, plain

MOST_SIZES = 64
# One file has one target and one precision.
_FLAGS = {
    name: dataclasses.replace(flag, swept=Swept.BY_COMMAS if name == "dim_params" else None)
    for name, flag in (flags_of(Options) | VERIFYING_FLAGS | flags_of(TorchOptions)).items()
}
Output = Annotated[
    Path,
    typer.Option(
        "-o", "--output", metavar="FILE.plx", help="The file to write, for passlens.load.", show_default=False
    ),
]
Winners = Annotated[
    Path | None,
    typer.Option(metavar="PROFILE", help="Build what this profile's fastest runs measured, with no tuning."),
]


@takes(_FLAGS, sweeps=True)
def build(
    model: Model, output: Output, values: dict[str, Any], winners: Winners = None, as_json: AsJson = False
) -> None:
    """Compile a model, at one size or several, into a file that runs without the compiler."""
    # Imported here: they are slow to load, and most commands do without them.
    from passlens.building.saved_program import Measured, build_saved_program
    from passlens.runtime.saved import container
    from passlens_app.presentation.refusals import limit_of
    from passlens_app.terminal.programs import print_program, summarise_program

    dims = values.get("dim_params", {})
    points = dims.values if isinstance(dims, Several) else [dims]
    if len(points) > MOST_SIZES:
        raise OptionError(f"These are {len(points):,} sizes, and a file holds {MOST_SIZES}. Give fewer values.")
    jobs = [Request(model, values | {"dim_params": point}).job for point in points]
    checks = jobs[0].checks
    if checks.inputs_file and len(jobs) > 1:
        raise OptionError("--inputs gives the arrays of one size. Leave it out, or build one size.")
    check_output(output, container.KIND, [*jobs[0].input_files().values(), *filter(None, [winners])])
    measured = Measured(open_runs([winners]).runs, list(values)) if winners else None
    requested = [job.options for job in jobs]
    model = checked_onnx_path(jobs[0])

    try:
        with console(stderr=True).status("starting", refresh_per_second=3) as status:
            build_saved_program(
                model,
                output,
                requested,
                checks,
                measured,
                on_progress=lambda text: status.update(plain(text)),
                on_warning=lambda text: complain(text, "warning"),
            )
    except VerificationFailed as error:
        complain(str(error))
        raise typer.Exit(Status.CHECK_FAILED) from None
    written = container.read(output)
    summary = summarise_program(written)
    if as_json:
        print_json(summary)
    else:
        print_program(console(), written)
    if limit := limit_of(output, summary):
        complain(limit, "warning")
    else:
        print(f"Saved {output}", file=sys.stderr)


COMMANDS = (build,)
