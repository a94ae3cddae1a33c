"""`passlens doctor`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer

from passlens.flags.declaration import flags_of
from passlens.pytorch.options import TorchOptions
from passlens_app.cli.flags import takes
from passlens_app.cli.output import AsJson, Status, print_json
from passlens_app.doctor import Diagnosis, diagnose
from passlens_app.self_test import SelfTest, self_test
from passlens_app.terminal.text import add_row, console, plain, table


@takes({"torch_python": flags_of(TorchOptions)["torch_python"]})
def doctor(
    values: dict[str, Any],
    test: Annotated[bool, typer.Option("--self-test", help="Verify kernels of each kind on the device.")] = False,
    target: Annotated[str, typer.Option("--target", metavar="NAME", help="The device to test.")] = "auto",
    compiler_paths: Annotated[
        list[str] | None,
        typer.Option("--compiler-path", metavar="PATH", help="Also try this migraphx-driver, or this Python."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show this machine's devices, compilers and versions, and how to fix what is missing."""
    diagnosis = diagnose(compiler_paths or (), values.get("torch_python"))
    tested = self_test(target) if test else None
    if as_json:
        print_json(dataclasses.asdict(diagnosis) | ({"self_test": dataclasses.asdict(tested)} if tested else {}))
    else:
        _print_diagnosis(diagnosis)
        if tested:
            _print_self_test(tested)
    if tested and not all(result.passed for result in tested.results):
        raise typer.Exit(Status.CHECK_FAILED)


def _print_self_test(tested: SelfTest) -> None:
    rows = table(f"Self-test on {tested.target}", "Kernel", "Setting", "", "Against ONNX Runtime, or what was timed")
    for result in tested.results:
        verdict = plain("passed", "green") if result.passed else plain("FAILED", "bold red")
        add_row(rows, result.kernel, result.setting, verdict, result.detail)
    passed = sum(result.passed for result in tested.results)
    console().print(plain(""), rows, plain(f"{passed} of {len(tested.results)} checks passed."), sep="\n")
    if passed < len(tested.results):
        console().print(plain("To report this, run it again with --json, and attach the output."))


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    checks, versions = (
        table("This machine", "", "", "Found, or how to fix it"),
        table("Versions", "Package", "Version"),
    )
    for check in diagnosis.checks:
        add_row(checks, check.name, plain("yes", "green") if check.ok else plain("no", "yellow"), check.detail)
    compilers = table("Compilers", "", "", "Found, or why not")
    for each in diagnosis.compilers:
        add_row(compilers, each.name, plain("yes", "green") if each.ok else plain("no", "yellow"), each.detail)
    for row in diagnosis.versions.items():
        add_row(versions, *row)
    console().print(checks, compilers, versions, plain(f"--target auto selects: {diagnosis.auto or 'nothing'}"))


COMMANDS = (doctor,)
