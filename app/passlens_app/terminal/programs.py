"""A saved program, as text and as JSON."""

from __future__ import annotations

from typing import Any

from rich.console import Console

from passlens.profile import facts, units
from passlens.runtime.saved.container import Container
from passlens.runtime.saved.contents import StoredImage, StoredSize
from passlens_app.terminal.text import add_row, plain, table


def summarise_program(file: Container) -> dict[str, Any]:
    header, run, host = file.header, file.header.sizes[0].run, file.header.needs.host
    return {
        "format": file.version,
        "written_by": header.written_by,
        "bytes": len(file.mapping),
        "model": {"name": run.model_name, "sha256": run.workload.sha256},
        "target": run.target,
        "architecture": header.needs.architecture,
        "machine": host.machine if host else None,
        "instruction_sets": host.features if host else [],
        "precision": run.precision,
        "weight_bytes": sum(extent.size for extent in {weight.extent for weight in header.weights}),
        "sizes": list(map(_size, header.sizes)),
    }


def _size(size: StoredSize) -> dict[str, Any]:
    image, run = size.image, size.run
    return {
        "mode": run.mode,
        "inputs": _tensors(image, image.inputs),
        "outputs": _tensors(image, image.outputs),
        "launches": len(image.steps),
        "arena_bytes": image.arena_bytes,
        "verification": run.verification.status,
        "latency_ms": run.latency_us and run.latency_us / 1000,
    }


def _tensors(image: StoredImage, numbers: dict[str, int]) -> dict[str, Any]:
    types = {name: image.ports[number].type for name, number in numbers.items()}
    return {name: {"dtype": tensor.dtype.value, "shape": list(tensor.shape)} for name, tensor in types.items()}


def print_program(out: Console, file: Container) -> None:
    summary = summarise_program(file)
    needs = f"a GPU of the architecture {summary['architecture']}"
    if summary["machine"]:
        needs = f"an {summary['machine']} CPU with {', '.join(summary['instruction_sets'])}"
    title = f"{file.path.name}: {summary['model']['name']} for {summary['target']} in {summary['precision']} precision"
    out.print(plain(title, "bold"), soft_wrap=True)
    out.print(
        plain(
            f"{units.size(summary['bytes'])}, of which {units.size(summary['weight_bytes'])} are weights. "
            f"Format {summary['format']}, written by Passlens {summary['written_by']}.\nNeeds: {needs}\n"
        )
    )
    sizes = table("Sizes", "Inputs", "Outputs", "Mode", ">Launches", ">Working memory", ">Profiled latency", "Verdict")
    for size, stored in zip(summary["sizes"], file.header.sizes, strict=True):
        ends = (
            "\n".join(f"{name} {x['dtype']}{x['shape']}" for name, x in size[end].items())
            for end in ("inputs", "outputs")
        )
        figures = size["launches"], units.size(size["arena_bytes"]), units.microseconds(stored.run.latency_us)
        add_row(sizes, *ends, stored.run.label, *figures, facts.verdict(stored.run))
    out.print(sizes)
