"""Writes programs into a `.plx` file. Each distinct weight and binary is stored once."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from passlens.architecture import Architecture
from passlens.ir.types import TensorType
from passlens.profile.private_names import host_of, public_options
from passlens.profile.record import Run
from passlens.runtime.binary import Binary
from passlens.runtime.linked_program import Argument, Cached, Port, Temporary, Weight
from passlens.runtime.panels import Panels
from passlens.runtime.saved.capacities import stored_capacity
from passlens.runtime.saved.container import KIND, ContainerWriter
from passlens.runtime.saved.contents import (
    Contents,
    DecoderContents,
    LinkedContents,
    RangedContents,
    SegmentContents,
    SizeContents,
)
from passlens.runtime.saved.header import (
    Extent,
    Header,
    StoredArgument,
    StoredLinkedProgram,
    StoredProgram,
    StoredSegment,
    StoredSize,
    StoredSpecialisation,
    StoredStep,
    StoredWeight,
)
from passlens.runtime.saved.requirements import requirements_of
from passlens.system import atomic_write
from passlens.version import __version__


def write(path: Path, sizes: Sequence[SizeContents]) -> None:
    """Writes the sizes into one file. They must all be of the same model and target."""
    with atomic_write.writing(path, KIND) as stream:
        container = ContainerWriter(stream)
        tables = _Tables(container)
        stored = [StoredSize(_summary(size.run), tables.store(size.contents)) for size in sizes]
        needs = requirements_of(tables.arch) if tables.arch else None
        container.finish(Header(__version__, needs, list(tables.weights), list(tables.binaries), stored))


def _summary(run: Run) -> Run:
    """Returns a run reduced to where the program came from, without compile details or the user's folders."""
    hardware = run.hardware
    if hardware and hardware.remote:
        hardware = dataclasses.replace(hardware, remote=host_of(hardware.remote))
    return Run(
        run.mode,
        run.target,
        public_options(run),
        run.state,
        started=run.started,
        versions=run.versions,
        hardware=hardware,
        model=run.model and dataclasses.replace(run.model, path=None),
        compile_s=run.compile_s,
        arena_bytes=run.arena_bytes,
        weight_bytes=run.weight_bytes,
        latency=run.latency,
        verification=run.verification,
        compiler=run.compiler,
        shapes=run.shapes,
        segments=run.segments,
        ranges=run.ranges,
        by_size=run.by_size,
        kept_float32=run.kept_float32,
    )


def _types(ports: Mapping[str, Port]) -> dict[str, TensorType | None]:
    return {name: port.type for name, port in ports.items()}


class _Tables:
    """Collects the distinct weights, binaries and host models of all sizes, and writes their data."""

    def __init__(self, container: ContainerWriter) -> None:
        self.weights: dict[StoredWeight, int] = {}  # each with its index in the header
        self.binaries: dict[Binary, int] = {}
        self.arch: Architecture | None = None  # of the linked programs
        self._container = container
        self._host_models: dict[bytes, Extent] = {}
        self._stored: dict[Weight, StoredWeight] = {}
        self._written: dict[tuple[bytes, int], tuple[Extent, Panels | None]] = {}

    def store(self, contents: Contents) -> StoredProgram:
        if isinstance(contents, LinkedContents):
            linked = contents.linked
            return StoredProgram(_types(linked.inputs), _types(linked.outputs), self._stored_linked(contents), [])
        if isinstance(contents, RangedContents | DecoderContents):
            padded = [stored_capacity(capacity, self._stored_linked(linked)) for capacity, linked in contents.padded]
            ranges, decoder = (
                (contents.ranges, None) if isinstance(contents, RangedContents) else (None, contents.decoder)
            )
            return StoredProgram(dict(contents.inputs), dict(contents.outputs), None, [], ranges, padded, decoder)
        segments = list(map(self._stored_segment, contents.segments))
        return StoredProgram(contents.inputs, contents.outputs, None, segments, contents.ranges)

    def _stored_segment(self, segment: SegmentContents) -> StoredSegment:
        if (model := segment.host_model) is not None and model not in self._host_models:
            self._host_models[model] = self._container.add(model)
        specialisations = [
            StoredSpecialisation(key.shapes, key.guarded, self.store(each))
            for key, each in segment.specialisations.items()
        ]
        host_model = self._host_models[model] if model else None
        padded = self.store(segment.padded) if segment.padded else None
        return StoredSegment(segment.record, segment.inputs, host_model, specialisations, padded)

    def _stored_linked(self, contents: LinkedContents) -> StoredLinkedProgram:
        linked = contents.linked
        self.arch = linked.arch
        ports = list(dict.fromkeys([*linked.inputs.values(), *linked.outputs.values()]))
        port_numbers = {port: number for number, port in enumerate(ports)}

        def stored(argument: Argument) -> StoredArgument:
            match argument:
                case Port():
                    return "port", port_numbers[argument]
                case Temporary(offset):
                    return "temporary", offset
                case Cached(offset):
                    return "cached", offset
                case Weight():
                    return "weight", self.weights.setdefault(self._stored_weight(argument, contents), len(self.weights))
                case int():
                    return "scalar", argument

        steps = [
            StoredStep(self.binaries.setdefault(step.binary, len(self.binaries)), list(map(stored, step.arguments)))
            for step in linked.steps
        ]
        inputs = {name: port_numbers[port] for name, port in linked.inputs.items()}
        results = {name: port_numbers[port] for name, port in linked.outputs.items()}
        return StoredLinkedProgram(ports, inputs, results, linked.arena_bytes, steps, linked.cache_bytes)

    def _stored_weight(self, weight: Weight, contents: LinkedContents) -> StoredWeight:
        """Writes a weight unless an equal one was written. Sizes are compiled separately, so bytes are compared."""
        if weight not in self._stored:
            elements = contents.read_weight(weight).reshape(-1).view(f"u{weight.element_bytes}")
            digest = hashlib.sha256((weight.packing.unpack(elements) if weight.packing else elements).data).digest()
            key = digest, weight.element_bytes
            if key not in self._written:
                self._written[key] = self._container.add(elements.view(np.uint8).data), weight.packing
            extent, stored_packing = self._written[key]
            self._stored[weight] = StoredWeight(extent, weight.element_bytes, stored_packing, weight.packing)
        return self._stored[weight]
