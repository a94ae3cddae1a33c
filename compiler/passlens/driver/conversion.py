"""Converts and transposes weights on the GPU. They are uploaded as the file has them, one strip at a time.

NumPy takes about 5 ns for each element, which for a large model would be most of an eager compile.
"""

from __future__ import annotations

import contextlib
import dataclasses
import queue
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec import Struct

from passlens.codegen.triton.converter import AXES, BLOCK
from passlens.errors import DeviceError
from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.types import Array, DType
from passlens.kernels.config import ceil_div
from passlens.linking.weights import is_stored, places
from passlens.runtime.binary import Binary
from passlens.runtime.device import Device, KernelCall, Resources
from passlens.system.processes import usable_cores

Types = tuple[DType, DType]  # the types that a converter reads and writes

_STRIP_BYTES = 1 << 24
_MAX_THREADS = 16
# In elements. Below these, the host converts faster than a launch, or a converter's build, would take.
_LEAST_FOR_A_WEIGHT, _LEAST_FOR_A_CONVERTER = 1 << 18, 1 << 25
_BITS = {1: DType.I8, 2: DType.I16, 4: DType.I32}  # by element size, for weights that are only transposed


def worth_converting(constants: Sequence[Node]) -> dict[Types, list[Node]]:
    """Returns the weights that the GPU should convert, grouped by the converter that they need."""
    found: dict[Types, list[Node]] = {}
    for node in constants:
        if node.type.size >= _LEAST_FOR_A_WEIGHT and (types := _types(node)):
            found.setdefault(types, []).append(node)
    return {
        types: nodes
        for types, nodes in found.items()
        if sum(node.type.size for node in nodes) >= _LEAST_FOR_A_CONVERTER
    }


def _types(node: Node) -> Types | None:
    """Returns the types of a weight's converter, or None if it needs none or none can handle it."""
    assert isinstance(node.op, ops.Constant)
    given, value = DType.of(node.op.value.dtype), node.op.value
    if is_stored(value, node.type) or not all(_fits(part) for _, part in _in_given_order(node)[1]):
        return None
    if given is node.dtype and given.size in _BITS:
        return _BITS[given.size], _BITS[given.size]
    return (given, node.dtype) if given is DType.F32 and node.dtype.is_half else None


def _fits(part: Array) -> bool:
    return 0 < part.ndim <= AXES and part.flags.c_contiguous and part.nbytes // len(part) <= _STRIP_BYTES


def _in_given_order(node: Node) -> tuple[Array, list[tuple[Array, Array]]]:
    """Returns the result of `places`, with each part's axes in memory order. The stored array is never accessed."""
    assert isinstance(node.op, ops.Constant)
    stored, pairs = places(node.op.value, node.type)
    ordered = []
    for place, part in ((place.squeeze(), part.squeeze()) for place, part in pairs):
        axes = np.argsort(part.strides)[::-1]
        ordered.append((place.transpose(axes), part.transpose(axes)))
    return stored, ordered


class _Strip(Struct, frozen=True):
    """A slice of a weight that one converter launch handles."""

    data: Array
    address: int  # where its first element goes
    scalars: tuple[int, ...]


def _strips(node: Node, address: int) -> Iterator[_Strip]:
    stored, pairs = _in_given_order(node)
    for whole_place, part in pairs:
        rows = _STRIP_BYTES // (part.nbytes // len(part))
        for start in range(0, len(part), rows):
            place, data = whole_place[start : start + rows], part[start : start + rows]
            # Neighbouring threads write neighbouring elements.
            axes = sorted(range(data.ndim), key=place.strides.__getitem__, reverse=True)
            figures = [
                (data.shape[x], data.strides[x] // data.itemsize, place.strides[x] // place.itemsize) for x in axes
            ]
            sizes, steps_from, steps_to = zip(*[(1, 0, 0)] * (AXES - data.ndim), *figures, strict=True)
            yield _Strip(data, address + place.ctypes.data - stored.ctypes.data, sizes + steps_from + steps_to)


def convert(device: Device, converter: Binary, addresses: Mapping[Node, int]) -> None:
    """Fills the device memory of these weights with the converter kernel, and waits until all are done."""
    strips = [strip for node, address in addresses.items() for strip in _strips(node, address)]
    with contextlib.ExitStack() as cleanup:
        cleanup.callback((resources := Resources(device)).release)
        staging: queue.SimpleQueue[int] = queue.SimpleQueue()
        staging.put(resources.allocate(_STRIP_BYTES))
        with contextlib.suppress(DeviceError):  # on a GPU that is nearly full, fewer threads work
            while staging.qsize() < min(usable_cores(), _MAX_THREADS, len(strips)):
                staging.put(resources.allocate(_STRIP_BYTES))
        handle = resources.load(converter)

        def send(strip: _Strip) -> None:
            buffer = staging.get()
            try:
                device.send(buffer, strip.data)
                sized = dataclasses.replace(converter, grid=ceil_div(strip.data.size, BLOCK), overlaps_launch=False)
                device.launch_and_wait(KernelCall(sized, handle, (buffer, strip.address, *strip.scalars)))
            finally:
                staging.put(buffer)

        list(cleanup.enter_context(ThreadPoolExecutor(staging.qsize())).map(send, strips))
