"""`passlens quantize`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer

from passlens.errors import VerificationFailed
from passlens.flags.declaration import flags_of
from passlens.pytorch.options import TorchOptions
from passlens.quantising.options import QuantiseOptions
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, Status, complain, print_json
from passlens_app.jobs.quantising import QuantiseJob
from passlens_app.jobs.request import Request
from passlens_app.terminal.text import console, plain

Output = Annotated[
    str, typer.Option("-o", "--output", metavar="OUT.onnx", help="The file to write.", show_default=False)
]


@takes(flags_of(QuantiseOptions) | flags_of(TorchOptions))
def quantize(model: Model, output: Output, values: dict[str, Any], as_json: AsJson = False) -> None:
    """Write a model in int8, fp8 or with 4-bit weights, and report its error against the float model."""
    options = QuantiseOptions(**{name: values.pop(name, None) for name in flags_of(QuantiseOptions)})
    job = QuantiseJob(model, output, options, Request(model, values).job.torch)
    try:
        with console(stderr=True).status("starting", refresh_per_second=3) as status:
            result = job.run(lambda activity: status.update(plain(activity)))
    except VerificationFailed as error:
        complain(str(error))
        raise typer.Exit(Status.CHECK_FAILED) from None
    for warning in result.warnings:
        complain(warning, "warning")
    if as_json:
        print_json(dataclasses.asdict(result))
    else:
        console().print(plain("\n".join(result.sentences())), soft_wrap=True)


COMMANDS = (quantize,)
