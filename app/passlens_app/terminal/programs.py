"""Describes a saved program as text or as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rich.console import Console

from passlens.ir.types import TensorType
from passlens.profile.text import facts, units
from passlens.profile.text.precision import kept_layers
from passlens.profile.text.ranges import describe_ranges, sizes_text
from passlens.runtime.generation.wording import describe_decoder
from passlens.runtime.saved.container import Container
from passlens.runtime.saved.header import StoredProgram, StoredSize
from passlens_app.presentation.refusals import data_bound_of, needs_data_bound, refused_inputs
from passlens_app.terminal.text import add_row, plain, table


def summarise_program(file: Container) -> dict[str, Any]:
    header, run = file.header, file.header.sizes[0].run
    host = header.needs.host if header.needs else None
    return {
        "format": file.version,
        "written_by": header.written_by,
        "bytes": len(file.file.contents),
        "model": {"name": run.model_name, "sha256": run.workload.sha256},
        "target": run.target,
        "architecture": header.needs.architecture if header.needs else None,
        "machine": host.machine if host else None,
        "instruction_sets": host.features if host else [],
        "needs_onnxruntime": bool(header.host_models()),
        "precision": run.precision,
        "weight_bytes": sum(extent.size for extent in {weight.extent for weight in header.weights}),
        "sizes": list(map(_size, header.sizes)),
    }


def _size(size: StoredSize) -> dict[str, Any]:
    program, run = size.program, size.run
    linked_programs = [part.linked for part in program.parts() if part.linked]
    # The launches are those of the first capacity, which is a decoder's step. All capacities share the largest arena.
    padded = [[each.program for each in part.capacities] for part in program.parts() if part.capacities]
    arenas = [*(x.arena_bytes for x in linked_programs), *(max(x.arena_bytes for x in own) for own in padded)]
    linked_programs += [own[0] for own in padded]
    return {
        "mode": run.mode,
        "inputs": _tensors(program.inputs),
        "outputs": _tensors(program.outputs),
        "ranges": program.ranges and {name: program.ranges.signature(name) for name in program.inputs},
        "capacities": run.ranges.capacities if run.ranges else [],
        "kv_cache": _kv_cache(program),
        "launches": sum(len(linked.steps) for linked in linked_programs),
        "arena_bytes": sum(arenas),
        "segments": [{"engine": x.record.engine, "nodes": len(x.record.nodes)} for x in program.segments],
        "verification": run.verification.status,
        "float32_nodes": run.kept_float32.nodes if run.kept_float32 else [],
        "refuses": refused_inputs(program),
        "data_bound": data_bound_of(program),
        "needs_bound": needs_data_bound(program),
        "latency_ms": run.latency_us and run.latency_us / 1000,
    }


def _kv_cache(program: StoredProgram) -> dict[str, Any] | None:
    if (decoder := program.decoder) is None:
        return None
    return {
        "capacity": decoder.capacity,
        "limit": decoder.limit,
        "bytes": program.capacities[0].program.cache_bytes,
        "supplied": list(decoder.supplied),
    }


def _tensors(types: Mapping[str, TensorType | None]) -> dict[str, Any]:
    return {name: {"dtype": x.dtype.value, "shape": list(x.shape)} if x else None for name, x in types.items()}


def _needs(summary: Mapping[str, Any]) -> list[str]:
    needs = []
    if summary["machine"]:
        needs.append(f"an {summary['machine']} CPU with {', '.join(summary['instruction_sets'])}")
    elif summary["architecture"]:
        needs.append(f"a GPU with architecture {summary['architecture']}")
    if summary["needs_onnxruntime"]:
        needs.append("ONNX Runtime, which runs part of the model on the CPU")
    return needs


def _listed(tensors: Mapping[str, Any], ranges: Mapping[str, str]) -> str:
    return "\n".join(f"{name} {x['dtype']}{ranges.get(name, x['shape'])}" if x else name for name, x in tensors.items())


def print_program(out: Console, file: Container) -> None:
    summary = summarise_program(file)
    needs = "; ".join(_needs(summary))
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
        ends = _listed(size["inputs"], size["ranges"] or {}), _listed(size["outputs"], {})
        figures = size["launches"], units.size(size["arena_bytes"]), units.microseconds(stored.run.latency_us)
        verdict = facts.verdict(stored.run) + (", but refuses some inputs" if size["refuses"] else "")
        add_row(sizes, *ends, stored.run.label, *figures, verdict)
    out.print(sizes)
    for size, stored in zip(summary["sizes"], file.header.sizes, strict=True):
        if decoder := stored.program.decoder:
            cache = units.size(size["kv_cache"]["bytes"])
            shown = f"Each sequence takes {cache}. The table's shapes, launches and latency are a step's."
            out.print(plain(f"{describe_decoder(decoder)} {shown}"), soft_wrap=True)
        if ranges := stored.run.ranges:
            shown = f"The table's outputs and latency are for {sizes_text(ranges.profiled)}."
            out.print(plain(f"{describe_ranges(ranges)} {shown}"), soft_wrap=True)
        if kept := kept_layers(stored.run):
            out.print(plain(f"Kept in float32: {kept}"), soft_wrap=True)
        if size["data_bound"]:
            out.print(plain(f"It takes sizes from the data up to {size['data_bound']:,}."), soft_wrap=True)
        if size["refuses"]:
            at = f"At {facts.sizes(stored.run)}, this" if len(summary["sizes"]) > 1 else "This"
            out.print(plain(f"{at} file cannot compile, so it refuses:", "yellow"), soft_wrap=True)
            for refusal in size["refuses"]:
                out.print(plain(f"- {refusal}"), soft_wrap=True)
