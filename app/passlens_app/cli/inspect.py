"""`passlens inspect`."""

from __future__ import annotations

import dataclasses

from passlens.errors import InputError
from passlens.profile import units
from passlens.profile.record import ModelInfo
from passlens_app.cli.output import AsJson, print_json
from passlens_app.cli.profiling import Model
from passlens_app.terminal.text import add_row, console, plain, table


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


COMMANDS = (inspect,)
