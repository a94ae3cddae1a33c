"""Writes programs into a `.plx` file, with each distinct weight and binary once."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from passlens import outputs
from passlens.profile.record import Run
from passlens.runtime.binary import Binary
from passlens.runtime.image import Argument, Port, Temporary, Weight
from passlens.runtime.panels import Panels
from passlens.runtime.saved.container import KIND, ContainerWriter
from passlens.runtime.saved.contents import (
    Extent,
    Header,
    Size,
    StoredArgument,
    StoredImage,
    StoredSize,
    StoredStep,
    StoredWeight,
)
from passlens.runtime.saved.needs import needs_of
from passlens.version import __version__


def write(path: Path, sizes: Sequence[Size]) -> None:
    """The sizes are of one model, and for one target."""
    needs = needs_of(sizes[0].image.arch)
    with outputs.writing(path, KIND) as stream:
        container = ContainerWriter(stream)
        tables = _Tables(container)
        stored = [StoredSize(_summary(size.run), tables.store(size)) for size in sizes]
        container.finish(Header(__version__, needs, list(tables.weights), list(tables.binaries), stored))


def _summary(run: Run) -> Run:
    """What says where a program came from, without the story of its compile."""
    return Run(
        run.mode,
        run.target,
        run.options,
        run.state,
        started=run.started,
        versions=run.versions,
        hardware=run.hardware,
        model=run.model and dataclasses.replace(run.model, path=None),
        compile_s=run.compile_s,
        arena_bytes=run.arena_bytes,
        weight_bytes=run.weight_bytes,
        latency=run.latency,
        verification=run.verification,
        compiler=run.compiler,
        shapes=run.shapes,
    )


class _Tables:
    def __init__(self, container: ContainerWriter) -> None:
        self.weights: dict[StoredWeight, int] = {}  # with their numbers
        self.binaries: dict[Binary, int] = {}
        self._container = container
        self._stored: dict[Weight, StoredWeight] = {}
        self._written: dict[tuple[bytes, int], tuple[Extent, Panels | None]] = {}

    def store(self, size: Size) -> StoredImage:
        image = size.image
        ports = list(dict.fromkeys([*image.inputs.values(), *image.outputs.values()]))
        port_numbers = {port: number for number, port in enumerate(ports)}

        def stored(argument: Argument) -> StoredArgument:
            match argument:
                case Port():
                    return "port", port_numbers[argument]
                case Temporary(offset):
                    return "temporary", offset
                case Weight():
                    return "weight", self.weights.setdefault(self._stored_weight(argument, size), len(self.weights))
                case int():
                    return "scalar", argument

        steps = [
            StoredStep(self.binaries.setdefault(step.binary, len(self.binaries)), list(map(stored, step.arguments)))
            for step in image.steps
        ]
        inputs = {name: port_numbers[port] for name, port in image.inputs.items()}
        results = {name: port_numbers[port] for name, port in image.outputs.items()}
        return StoredImage(ports, inputs, results, image.arena_bytes, steps)

    def _stored_weight(self, weight: Weight, size: Size) -> StoredWeight:
        """Sizes are compiled apart, so their constants are told to be equal by their bytes."""
        if weight not in self._stored:
            elements = size.read_weight(weight).reshape(-1).view(f"u{weight.element_bytes}")
            digest = hashlib.sha256((weight.packing.unpack(elements) if weight.packing else elements).data).digest()
            key = digest, weight.element_bytes
            if key not in self._written:
                self._written[key] = self._container.add(elements.view(np.uint8).data), weight.packing
            extent, stored_packing = self._written[key]
            self._stored[weight] = StoredWeight(extent, weight.element_bytes, stored_packing, weight.packing)
        return self._stored[weight]
