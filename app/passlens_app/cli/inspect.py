"""`passlens inspect`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.errors import InputError
from passlens.flags.declaration import flags_of
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Engine, ModelInfo
from passlens.profile.summary import summarise_segments
from passlens.profile.text import facts, units
from passlens.pytorch.options import TorchOptions
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, print_json
from passlens_app.cli.torch_models import export_of
from passlens_app.jobs.job import Job
from passlens_app.jobs.outline import print_outline
from passlens_app.jobs.request import Request
from passlens_app.terminal.segments import segments_table
from passlens_app.terminal.text import add_row, console, plain, table

if TYPE_CHECKING:
    from passlens.runtime.saved.container import Container
    from passlens.segments.preview import Preview


@takes(
    {
        name: flags_of(Options)[name]
        for name in ("input_dims", "dim_params", "data_bound", "kv_cache", "until", "fallback")
    }
    | {name: flags_of(Checks)[name] for name in ("inputs_file", "input_values")}
    | flags_of(TorchOptions)
)
def inspect(
    model: Model,
    values: dict[str, Any],
    as_json: AsJson = False,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print only the model's nodes, edges and modules, as JSON.")
    ] = False,
) -> None:
    """List a model's inputs, dimensions and operators, and which nodes will run where; or describe a saved program."""
    from passlens.runtime.saved import container

    if container.is_saved_program(Path(model)):
        if graph:
            raise InputError(
                f"{model} is a saved program, which holds no graph. Open the model that it was built from."
            )
        _inspect_program(container.read(Path(model)), values, as_json)
    elif graph:
        job = Request(model, values).job
        print_outline(export_of(job) or model, job.options.until, job.options.fallback)
    else:
        _inspect_model(Request(model, values).job, as_json)


def _inspect_program(file: Container, values: dict[str, Any], as_json: bool) -> None:
    from passlens_app.terminal.programs import print_program, summarise_program

    if values:
        raise InputError(f"The sizes of {file.path} are fixed. Leave out the flags that give sizes to list them.")
    if as_json:
        print_json(summarise_program(file))
    else:
        print_program(console(), file)


def _inspect_model(job: Job, as_json: bool) -> None:
    # Imported here: onnx is slow to load, and the other commands leave it to their worker.
    from passlens.inputs.given import given_inputs
    from passlens.segments.preview import preview_model

    given = given_inputs(job.checks.inputs_file, job.checks.input_values)
    exported = export_of(job)
    found = preview_model(exported.path if exported else job.model, job.options, given)
    if exported:
        found.info = exported.described(found.info)
    if as_json:
        segments = found.segments and summarise_segments(found.segments)
        if found.segments == []:
            segments = [{"engine": Engine.PASSLENS, "nodes": found.info.nodes}]
        print_json(_as_json(found.info) | {"shapes": found.shapes, "segments": segments})
    else:
        _print_model(found.info, found.shapes or {})
        _print_plan(found)
    if found.refusal:
        raise found.refusal
    if exported:
        exported.check()


def _as_json(info: ModelInfo) -> dict[str, Any]:
    """Returns a model's description, in which each dimension's default and limits stand once."""
    data = dataclasses.asdict(info)
    stated = [value.pop("dimensions") for value in (*data["inputs"], *data["outputs"])]
    return data | {"dimensions": {name: each for own in stated for name, each in own.items()}}


def _print_plan(found: Preview) -> None:
    out = console()
    if found.info.at_fault:
        faults = table("Nodes at fault", "Node", "Why")
        for node, why in found.info.at_fault.items():
            add_row(faults, node, why)
        out.print(faults)
    elif found.segments:
        out.print(segments_table(found.segments))
    elif found.segments is not None:
        out.print("Passlens compiles all of it, as one segment.")
    if found.remark:
        out.print(plain(found.remark))


def _print_model(info: ModelInfo, shapes: Mapping[str, tuple[int, ...]]) -> None:
    from passlens.frontend.dims import signature

    out = console()
    out.print(
        plain(
            f"{info.name}: {units.counted(info.nodes or 0, 'node')}, opset {info.opset}, {units.size(info.bytes)}\n",
            "bold",
        )
    )
    if info.export:
        out.print(plain(f"Exported by {facts.export(info.export)}.\n"))
    tensors = table("Inputs and outputs", "", "Name and shape", "Type", "")
    for role, values in (("input", info.inputs), ("output", info.outputs)):
        for value in values:
            sizes = list(shapes.get(value.name, ()))
            bound = f"bound to {sizes}" if sizes and sizes != value.dims else ""
            add_row(tensors, role, signature(value), value.dtype, bound)
    operators = table("Operators", "Operator", ">Nodes", "")
    for name, count in (info.operators | {name: len(nodes) for name, nodes in info.unsupported.items()}).items():
        note = plain("on the host" if name in info.unsupported else "", "yellow")
        if not info.at_fault.keys().isdisjoint(info.unsupported.get(name, ())):
            note = plain("unsupported", "bold red")
        add_row(operators, name, count, note)
    out.print(tensors, operators)


COMMANDS = (inspect,)
