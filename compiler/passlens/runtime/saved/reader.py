"""Implements `passlens.load`."""

from __future__ import annotations

import contextlib
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from passlens.ir.types import Array
from passlens.options import Options
from passlens.profile.record import Profile
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.generation.several_sizes import MultiSizeDecoder
from passlens.runtime.linked_program import Argument, Cached, LaunchStep, LinkedProgram, Temporary, Weight
from passlens.runtime.loader import Loader
from passlens.runtime.multi_size_program import MultiSizeProgram
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram, bind
from passlens.runtime.ranges import Capacity
from passlens.runtime.saved import container
from passlens.runtime.saved.capacities import read_capacity
from passlens.runtime.saved.container import Container
from passlens.runtime.saved.contents import SpecialisationKey
from passlens.runtime.saved.header import (
    StoredArgument,
    StoredLinkedProgram,
    StoredProgram,
    StoredSegment,
    StoredWeight,
)
from passlens.runtime.saved.requirements import architecture_for
from passlens.runtime.segments import CompiledSegment, HostSegment, SegmentedProgram
from passlens.runtime.targets import open_device
from passlens.system import temporary
from passlens.system.atomic_write import as_path
from passlens.system.processes import usable_cores
from passlens.system.resource_errors import explaining_resource_errors

_COPIERS = 4  # threads that copy weights; a few saturate the memory bandwidth


@explaining_resource_errors()
def load(path: str | os.PathLike[str], threads: int | None = None) -> Program:
    """Loads a program that `Program.save` or `passlens build` wrote. Nothing is compiled.

    The file holds machine code, so load only files that you would trust as a shared library.

    Args:
        path: The `.plx` file.
        threads: The number of threads for the cpu target. The default is one for each core.

    Raises:
        passlens.Error: The file is damaged, or was not built for this machine's device.
    """
    threads = Options(threads=threads).threads
    file = container.read(as_path(path))
    is_for_cpu = file.header.needs and file.header.needs.host
    # Each of the CPU's kernels passes through a temporary file, and one watcher serves them all.
    with contextlib.ExitStack() as undo, temporary.shared_watch() if is_for_cpu else contextlib.nullcontext():
        with file.reading():
            reader = _Reader(file, threads, undo)
            try:
                programs = [reader.program(size.program, Profile([size.run])) for size in file.header.sizes]
            except IndexError:
                raise container.damaged(file.path, "its header names a part that it lacks") from None
        undo.pop_all()
    first = file.header.sizes[0].program
    if (first.ranges or first.decoder) and len(programs) == 1:
        return programs[0]
    if decoders := [program for program in programs if isinstance(program, DecoderProgram)]:
        return MultiSizeDecoder(decoders)
    return MultiSizeProgram(programs, [name for name, tensor in first.inputs.items() if tensor is None])


class _Reader:
    """Makes programs from a file's header. They all share one loader, and so share their weights."""

    def __init__(self, file: Container, threads: int | None, undo: contextlib.ExitStack) -> None:
        self._file, self._threads = file, threads
        self._weights = [_weight(stored, file) for stored in file.header.weights]
        if needs := file.header.needs:
            self._arch = architecture_for(file.path, needs, threads)
            self._loader = Loader(open_device(self._arch, lambda: needs.host.launcher if needs.host else b""))
            undo.callback(self._loader.close)
            with ThreadPoolExecutor(min(usable_cores(), _COPIERS)) as copiers:
                self._loader.start_uploads(self._weights, copiers)
                for weight, stored in zip(self._weights, file.header.weights, strict=True):
                    self._loader.address_of(weight)
                    file.release(stored.extent)

    def program(self, stored: StoredProgram, profile: Profile) -> Program:
        if stored.linked:
            return CompiledProgram(self._linked(stored.linked), profile, self._loader, self._file.reading)
        if stored.decoder:
            shapes = {name: tensor.shape for name, tensor in stored.inputs.items() if tensor}
            return DecoderProgram(stored.decoder, self._padded(stored, profile), shapes, profile)
        if stored.capacities:
            return self._ranged(stored, profile)
        segments = [self._segment(segment, profile) for segment in stored.segments]
        return SegmentedProgram(segments, stored.inputs, stored.outputs, profile, stored.ranges)

    def _padded(self, stored: StoredProgram, profile: Profile) -> list[tuple[Capacity, CompiledProgram]]:
        padded: list[tuple[Capacity, CompiledProgram]] = []
        for each in stored.capacities:
            beside = max((program for _, program in padded), key=lambda x: x.linked.arena_bytes, default=None)
            program = CompiledProgram(self._linked(each.program), profile, self._loader, self._file.reading, beside)
            padded.append((read_capacity(each), program))
        return padded

    def _ranged(self, stored: StoredProgram, profile: Profile) -> RangedProgram:
        padded = self._padded(stored, profile)
        first = bind(padded, {name: tensor.shape for name, tensor in stored.inputs.items() if tensor})
        if first is None or stored.ranges is None:
            raise container.damaged(self._file.path, "its inputs lie outside its ranges")
        return RangedProgram(stored.ranges, padded, first, profile)

    def _segment(self, stored: StoredSegment, profile: Profile) -> HostSegment | CompiledSegment:
        if stored.host_model:
            segment = HostSegment(
                stored.record, stored.inputs, bytes(self._file.view(stored.host_model)), self._threads
            )
            segment.session()  # so that a missing ONNX Runtime is reported now, not on the first run
            return segment
        specialisations = {
            SpecialisationKey(each.shapes, each.guarded): self.program(each.program, profile)
            for each in stored.specialisations
        }
        padded = self._ranged(stored.padded, profile) if stored.padded else None
        return CompiledSegment(stored.record, stored.inputs, specialisations, padded=padded)

    def _linked(self, stored: StoredLinkedProgram) -> LinkedProgram:
        def argument(entry: StoredArgument) -> Argument:
            match entry:
                case "port", number:
                    return stored.ports[number]
                case "weight", number:
                    return self._weights[number]
                case "temporary", offset:
                    return Temporary(offset)
                case "cached", offset:
                    return Cached(offset)
                case _, value:
                    return value

        binaries = self._file.header.binaries
        steps = (LaunchStep(binaries[step.binary], tuple(map(argument, step.arguments))) for step in stored.steps)
        inputs = {name: stored.ports[number] for name, number in stored.inputs.items()}
        outputs = {name: stored.ports[number] for name, number in stored.outputs.items()}
        return LinkedProgram(self._arch, inputs, outputs, stored.arena_bytes, tuple(steps), stored.cache_bytes)


def _weight(stored: StoredWeight, file: Container) -> Weight:
    """Returns a weight that is read from the file, and repacked if this size needs other panels."""

    def read() -> Array:
        elements = np.frombuffer(file.view(stored.extent), f"u{stored.element_bytes}")
        if stored.packing == stored.stored_packing:
            return elements
        matrix = stored.stored_packing.unpack(elements) if stored.stored_packing else elements
        return stored.packing.pack(matrix) if stored.packing else matrix

    size = stored.extent.size
    if packing := stored.packing:
        size = math.prod(packing.shape) * stored.element_bytes
    elif packing := stored.stored_packing:
        size = packing.batch * packing.n * packing.k * stored.element_bytes
    return Weight(size, read, stored.element_bytes, stored.packing)
