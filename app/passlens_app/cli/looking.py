"""`passlens show`, `inspect` and `doctor`: the commands that compile nothing."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from passlens.errors import InputError
from passlens.profile import file, units
from passlens.profile.record import ModelInfo
from passlens_app.cli.output import AsJson, Everything, present, print_json
from passlens_app.cli.profiling import Model
from passlens_app.doctor import diagnose
from passlens_app.terminal.text import add_row, console, plain, table


def show(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A .passlens file.", show_default=False)],
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Print a saved profile."""
    present(file.load(path), as_json, everything)


def inspect(model: Model, as_json: AsJson = False) -> None:
    """List a model's inputs, dimensions and operators, and all that is unsupported."""
    # Imported here: onnx is slow to load, and the other commands leave it to their worker.
    from passlens.frontend.describe import describe
    from passlens.frontend.importer import refuse_unsupported
    from passlens.frontend.model_file import open_model

    info = describe(open_model(model))
    if as_json:
        print_json(dataclasses.asdict(info))
    else:
        _print_model(info)
    refuse_unsupported(info)


def _print_model(info: ModelInfo) -> None:
    from passlens.frontend.dims import bind_dims, signature

    out = console()
    out.print(
        plain(
            f"{info.name}: {units.counted(info.nodes or 0, 'node')}, opset {info.opset}, {units.size(info.bytes)}\n",
            "bold",
        )
    )
    tensors = table("Inputs and outputs", "", "Name and shape", "Type")
    for role, values in (("input", info.inputs), ("output", info.outputs)):
        for value in values:
            add_row(tensors, role, signature(value), value.dtype)
    operators = table("Operators", "Operator", ">Nodes", "")
    for name, count in (info.operators | {name: len(nodes) for name, nodes in info.unsupported.items()}).items():
        add_row(operators, name, count, plain("unsupported", "bold red") if name in info.unsupported else "")
    out.print(tensors, operators)
    try:
        bind_dims(info.inputs, {}, {})
    except InputError as unbound:
        out.print(plain(unbound))


def doctor(as_json: AsJson = False) -> None:
    """Show the devices, drivers and versions here, and how to mend what is missing."""
    diagnosis = diagnose()
    if as_json:
        print_json(dataclasses.asdict(diagnosis))
        return
    checks, versions = (
        table("This machine", "", "", "Found, or how to mend it"),
        table("Versions", "Package", "Version"),
    )
    for check in diagnosis.checks:
        add_row(checks, check.name, plain("yes", "green") if check.ok else plain("no", "yellow"), check.detail)
    for row in diagnosis.versions.items():
        add_row(versions, *row)
    console().print(checks, versions, plain(f"The target auto takes: {diagnosis.auto or 'nothing'}"))
