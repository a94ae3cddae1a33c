"""`passlens.load`."""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from passlens.architecture import Architecture
from passlens.ir.types import Array
from passlens.options import Options
from passlens.processes import usable_cores
from passlens.profile.record import Profile
from passlens.runtime.image import Argument, Image, LaunchStep, Temporary, Weight
from passlens.runtime.image_program import ImageProgram
from passlens.runtime.loader import Loader
from passlens.runtime.program import Program
from passlens.runtime.saved import container
from passlens.runtime.saved.container import Container
from passlens.runtime.saved.contents import StoredArgument, StoredImage, StoredWeight
from passlens.runtime.saved.needs import architecture_for
from passlens.runtime.sizes import SizedProgram
from passlens.runtime.targets import open_device


def load(path: str | os.PathLike[str], threads: int | None = None) -> Program:
    """Loads a program that `Program.save` or `passlens build` wrote. The file holds code: trust it as a library.

    `threads` are those of the cpu target; by default, one for each core. Raises `passlens.Error` for a file that is
    damaged, or not built for this machine.
    """
    threads = Options(threads=threads).threads
    file = container.read(Path(path))
    header = file.header
    arch = architecture_for(file.path, header.needs, threads)
    weights = [_weight(stored, file) for stored in header.weights]
    try:
        images = [_image(size.image, file, weights, arch) for size in header.sizes]
    except IndexError:
        raise container.damaged(file.path, "its header names a part that it lacks") from None

    host = header.needs.host
    loader = Loader(open_device(arch, lambda: host.launcher if host else b""))
    try:
        with ThreadPoolExecutor(min(usable_cores(), 4)) as copiers:
            loader.upload(weights, copiers)
        file.release_pages()
        programs = [
            ImageProgram(image, Profile([size.run]), loader) for image, size in zip(images, header.sizes, strict=True)
        ]
    except BaseException:
        loader.close()
        raise
    return SizedProgram(programs)


def _weight(stored: StoredWeight, file: Container) -> Weight:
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


def _image(stored: StoredImage, file: Container, weights: list[Weight], arch: Architecture) -> Image:
    def argument(entry: StoredArgument) -> Argument:
        match entry:
            case "port", number:
                return stored.ports[number]
            case "weight", number:
                return weights[number]
            case "temporary", offset:
                return Temporary(offset)
            case _, value:
                return value

    steps = (LaunchStep(file.header.binaries[x.binary], tuple(map(argument, x.arguments))) for x in stored.steps)
    inputs = {name: stored.ports[number] for name, number in stored.inputs.items()}
    outputs = {name: stored.ports[number] for name, number in stored.outputs.items()}
    return Image(arch, inputs, outputs, stored.arena_bytes, tuple(steps))
