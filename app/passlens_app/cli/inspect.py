"""`passlens inspect`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from passlens.errors import InputError
from passlens.flags.declaration import flags_of
from passlens.options import Options
from passlens.profile import units
from passlens.profile.record import ModelInfo
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, print_json
from passlens_app.terminal.text import add_row, console, plain, table

if TYPE_CHECKING:
    from passlens.runtime.saved.container import Container


@takes({name: flags_of(Options)[name] for name in ("input_dims", "dim_params")})
def inspect(model: Model, values: dict[str, Any], as_json: AsJson = False) -> None:
    """List a model's inputs, dimensions and operators, and all that is unsupported; or describe a saved program."""
    from passlens.runtime.saved import container

    if container.is_saved_program(Path(model)):
        _inspect_program(container.read(Path(model)), values, as_json)
    else:
        _inspect_model(model, values, as_json)


def _inspect_program(file: Container, values: dict[str, Any], as_json: bool) -> None:
    from passlens_app.terminal.programs import print_program, summarise_program

    if values:
        raise InputError(f"The sizes of {file.path} are fixed. Leave out --dim-param and --input-dim to list them.")
    if as_json:
        print_json(summarise_program(file))
    else:
        print_program(console(), file)


def _inspect_model(model: str, values: dict[str, Any], as_json: bool) -> None:
    # Imported here: onnx is slow to load, and the other commands leave it to their worker.
    from passlens.frontend.describe import describe
    from passlens.frontend.dims import bind_dims
    from passlens.frontend.importer import refuse_unsupported
    from passlens.frontend.model_file import open_model

    info = describe(open_model(model))
    options, shapes, unbound = Options(**values), None, None
    try:
        shapes = bind_dims(info.inputs, options.input_dims, options.dim_params)
    except InputError as error:
        if values:
            raise
        unbound = error
    if as_json:
        print_json(dataclasses.asdict(info) | {"shapes": shapes})
    else:
        _print_model(info, shapes or {})
        if unbound:
            console().print(plain(unbound))
    refuse_unsupported(info)


def _print_model(info: ModelInfo, shapes: Mapping[str, tuple[int, ...]]) -> None:
    from passlens.frontend.dims import signature

    out = console()
    out.print(
        plain(
            f"{info.name}: {units.counted(info.nodes or 0, 'node')}, opset {info.opset}, {units.size(info.bytes)}\n",
            "bold",
        )
    )
    tensors = table("Inputs and outputs", "", "Name and shape", "Type", "")
    for role, values in (("input", info.inputs), ("output", info.outputs)):
        for value in values:
            sizes = list(shapes.get(value.name, ()))
            bound = f"bound to {sizes}" if sizes and sizes != value.dims else ""
            add_row(tensors, role, signature(value), value.dtype, bound)
    operators = table("Operators", "Operator", ">Nodes", "")
    for name, count in (info.operators | {name: len(nodes) for name, nodes in info.unsupported.items()}).items():
        add_row(operators, name, count, plain("unsupported", "bold red") if name in info.unsupported else "")
    out.print(tensors, operators)


COMMANDS = (inspect,)
