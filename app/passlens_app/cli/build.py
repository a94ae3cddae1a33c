"""`passlens build`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.errors import OptionError
from passlens.flags.declaration import Several, Swept, flags_of
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Verdict
from passlens.profile.text import facts
from passlens.system.atomic_write import check_output
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, Status, complain, print_json
from passlens_app.jobs.request import Request
from passlens_app.opening import open_runs
from passlens_app.terminal.text import console, plain

if TYPE_CHECKING:
    from passlens.runtime.saved.contents import SizeContents

MOST_SIZES = 64
# One file has one target and one precision.
_FLAGS = {
    name: dataclasses.replace(flag, swept=Swept.BY_COMMAS if name == "dim_params" else None)
    for name, flag in (flags_of(Options) | flags_of(Checks)).items()
}
Output = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE.plx", help="For passlens.load.", show_default=False)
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
    from passlens.building.measured_runs import measured_runs
    from passlens.building.sizes import SizeBuilder
    from passlens.inputs.npz import read_inputs
    from passlens.runtime.saved import container, writer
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
    given = read_inputs(checks.inputs_file) if checks.inputs_file else {}
    shapes = {name: array.shape for name, array in given.items()}
    wishes = [dataclasses.replace(job.options, input_dims=shapes | dict(job.options.input_dims)) for job in jobs]

    with console(stderr=True).status("starting", refresh_per_second=3) as status:
        builder = SizeBuilder(model, given, lambda text: status.update(plain(text)))
        if winners:
            runs = measured_runs(
                winners, open_runs([winners]).runs, model, wishes, [*values, "input_dims"] if given else list(values)
            )
            sizes = [size for run in runs for size in builder.as_measured(run, wishes[0])]
        else:
            sizes = builder.tuned(wishes, checks.tolerance)
        _hold_to_verdicts(sizes)
        status.update("writing")
        writer.write(output, sizes)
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


def _hold_to_verdicts(sizes: Sequence[SizeContents]) -> None:
    for run in (size.run for size in sizes):
        sentence = f"At {facts.sizes(run) or 'its one size'}, verification {facts.verification(run)}."
        if run.verification.status is Verdict.FAILED:
            complain(f"{sentence} Nothing was saved. Use another precision, or accept the error with --tolerance.")
            raise typer.Exit(Status.CHECK_FAILED)
        if run.verification.empty or run.verification.status is Verdict.INCONCLUSIVE:
            complain(sentence, "warning")


COMMANDS = (build,)
