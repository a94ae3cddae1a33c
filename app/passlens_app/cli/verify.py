"""`passlens verify`."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import typer

import passlens
from passlens.flags.declaration import flags_of
from passlens.measure.checks import VERIFYING_FLAGS
from passlens.options import Options
from passlens.profile.record import Verdict, Verification
from passlens.profile.text import facts
from passlens.profile.text.precision import kept_layers
from passlens.pytorch.options import TorchOptions
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, Status, complain, print_json
from passlens_app.cli.torch_models import checked_onnx_path
from passlens_app.jobs.request import Request
from passlens_app.terminal.text import add_row, console, plain, table

_STYLES = {Verdict.PASSED: "green", Verdict.FAILED: "bold red", Verdict.INCONCLUSIVE: "yellow"}


@takes(flags_of(Options) | VERIFYING_FLAGS | flags_of(TorchOptions))
def verify(model: Model, values: dict[str, Any], as_json: AsJson = False) -> None:
    """Compare a compiled model with ONNX Runtime, and name the first kernel that diverges."""
    # Imported here: they are slow to load, and most commands do without them.
    from passlens.inputs.given import given_inputs
    from passlens.verify.verification import verify_program

    job = Request(model, values).job
    checks = job.checks
    given = given_inputs(checks.inputs_file, checks.input_values)
    model = checked_onnx_path(job)
    with console(stderr=True).status("compiling") as status:
        program = passlens.compile(model, inputs=given, tolerance=checks.tolerance, **job.options.option_values())
        status.update("verifying")
        with contextlib.closing(program):
            verification, _ = verify_program(model, program, checks.tolerance, given, tokens=checks.tokens)
    run = program.profile.runs[0]
    if as_json:
        print_json(
            dataclasses.asdict(verification)
            | {"error": verification.error, "kept_float32": run.kept_float32 and dataclasses.asdict(run.kept_float32)}
        )
    elif verification.status is not Verdict.NOT_RUN:
        _print(verification, run.target)
        if kept := kept_layers(run):
            console().print(plain(f"Kept in float32: {kept}"), soft_wrap=True)
    if verification.status is Verdict.NOT_RUN:
        complain(nothing_verified(verification.message))
        raise typer.Exit(Status.BAD_INPUT)
    raise typer.Exit(Status.CHECK_FAILED if verification.status is Verdict.FAILED else Status.FINE)


def nothing_verified(reason: str | None) -> str:
    return f"Nothing was verified: {reason}. Check the dimensions, or give valid arrays with --inputs."


def _print(verification: Verification, target: str) -> None:
    out, style = console(), _STYLES[verification.status]
    outputs = table("Outputs", "Name", ">Relative L2 error", ">Worst element", ">Limit", "")
    for check in verification.outputs:
        errors = ("-" if error is None else f"{error:.2g}" for error in (check.relative_l2, check.worst_element))
        blamed = "failed" if verification.status is Verdict.FAILED else "inconclusive"
        verdict = plain("passed", "green") if check.passed else plain(blamed, style)
        add_row(outputs, check.name, *errors, f"{check.limit:g}", verdict)
    out.print(outputs)
    headline = f"{verification.status.capitalize()} on {target} against {verification.reference}"
    headline += facts.steps_followed(verification)
    details = f": {verification.message}." if verification.message else "."
    out.print(plain(headline + details, style), soft_wrap=True)
    if found := verification.divergence:
        out.print(plain(f"\nThe first kernel that diverges is {found.kernel} (problem {found.problem}):", "bold"))
        out.print(plain(f"  {found.message}.\n  ONNX nodes: {', '.join(found.onnx_nodes)}"), soft_wrap=True)


COMMANDS = (verify,)
