"""Runs a loaded program on tensors that stay on the GPU, so that kernels use the caller's memory directly."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.errors import InputError
from passlens.ir.types import Array, TensorType
from passlens.runtime import dlpack
from passlens.runtime.device import Device, Replay, Resources, aligned
from passlens.runtime.input_checks import Tensor
from passlens.runtime.linked_program import Port
from passlens.runtime.loader import LoadedProgram
from passlens.runtime.result_pool import Block, ResultPool

_POINTER_ALIGNMENT = 16  # in bytes; GPU kernels are compiled to assume it
_ANY_STREAM = -1  # DLPack's stream number for a consumer that synchronises by itself
_MAX_REPLAYS = 64
_MAX_SPARE_BLOCKS = 4


class DeviceTensor:
    """A result of `Program.run` that stays on the GPU.

    Pass it to any library's `from_dlpack` to use it without a copy, or to `numpy.asarray` to copy it to the host. It
    has `shape` and `dtype`. The work that computes it is queued on the GPU's default stream.
    """

    def __init__(self, block: Block, offset: int, tensor: TensorType) -> None:
        self._block, self._address, self._type = block, block.address + offset, tensor
        self.shape, self.dtype = tensor.shape, tensor.dtype.numpy

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._block.device.dlpack_type, self._block.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("A DeviceTensor is shared only on its GPU. Copy it afterwards, or use numpy.asarray.")
        device = self._block.device
        if stream not in (None, _ANY_STREAM, dlpack.DEFAULT_STREAMS[device.dlpack_type]):
            device.wait_for_default_stream()
        return dlpack.lend(self._block, self._address, self._type, self.__dlpack_device__())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Returns a copy on the host."""
        if copy is False:
            raise ValueError("A DeviceTensor must be copied to become an array.")
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self._block.device.wait_for_default_stream()
            self._block.device.download(self._address, array)
        return np.asarray(array, dtype)

    def __repr__(self) -> str:
        return f"DeviceTensor({self._type.dtype.value}{list(self.shape)})"


def check_device(name: str, tensor: dlpack.Borrowed, device: Device) -> None:
    """Raises InputError unless an input is on this device."""
    if tensor.device != (device.dlpack_type, device.ordinal):
        own = f"GPU {device.ordinal}" if device.dlpack_type else "the host"
        raise InputError(f"The input '{name}' is on GPU {tensor.device[1]}, and the program on {own}. Move it there.")


class DeviceRunner:
    """Runs inferences whose inputs and results are on the GPU.

    A replay has its kernels' addresses built in, so one is recorded for each set of addresses. A serving loop needs
    few, since allocators reuse their blocks. Past `_MAX_REPLAYS`, and for an input that is not aligned, tensors are
    copied within the GPU instead.

    An inference is left running on the default stream, so that it overlaps the host's work on the next one.
    """

    def __init__(self, loaded: LoadedProgram) -> None:
        self._loaded, self._device, self._linked = loaded, loaded.device, loaded.linked
        self._offsets: dict[Port, int] = {}  # each result's offset in its block
        self._block_bytes = 0
        for port in dict.fromkeys(self._linked.outputs.values()):
            self._offsets[port] = self._block_bytes
            self._block_bytes += aligned(port.type.bytes)
        self._pool = ResultPool(self._device, _MAX_SPARE_BLOCKS)
        self._replays: dict[tuple[tuple[Port, int], ...], Replay] = {}
        self._resources = Resources(self._device)
        self._running: Mapping[str, Tensor] | None = None  # the inputs of an inference that may not have ended
        loaded.resources.on_release(self._close)

    def run(self, tensors: Mapping[str, Tensor], outputs: Mapping[str, TensorType]) -> dict[str, DeviceTensor]:
        device, loaded, linked = self._device, self._loaded, self._linked
        given = self._addresses_of(tensors)
        # A padded program may read all of an input's buffer, so a shorter tensor is copied into that.
        sizes = {linked.inputs[name]: math.prod(tensor.shape) for name, tensor in tensors.items()}
        whole = {port: address for port, address in given.items() if sizes[port] == port.type.size}
        block = self._pool.take_latest(self._block_bytes)
        results = {port: block.address + offset for port, offset in self._offsets.items()}
        in_place = {port: address for port, address in whole.items() if address % _POINTER_ALIGNMENT == 0}
        # No kernel writes a result that is an input as well.
        in_place |= {port: address for port, address in results.items() if port not in linked.inputs.values()}
        if (replay := self._replay_with(in_place)) is None:
            replay, in_place = loaded.replay, {}

        # The last inference, and the work that computes the inputs, are queued on the default stream.
        if block.may_be_read:
            device.wait_for_all_streams()
        else:
            device.wait_for_default_stream()
        for port, address in given.items():
            if port not in in_place:
                device.copy(loaded.address_of(port), address, sizes[port] * port.type.dtype.size)
        replay.start()
        self._running = tensors
        for port, address in results.items():
            if in_place.get(port) != address and port.type.size:
                device.wait_for_default_stream()
                device.copy(address, in_place.get(port, loaded.address_of(port)), port.type.bytes)
        return {name: DeviceTensor(block, self._offsets[port], outputs[name]) for name, port in linked.outputs.items()}

    def finish(self) -> None:
        """Waits for the last inference, which uses the arena, and releases its inputs."""
        if self._running is not None:
            self._device.wait_for_default_stream()
            self._running = None

    def _close(self) -> None:
        self.finish()
        self._pool.close()
        self._resources.release()

    def _addresses_of(self, tensors: Mapping[str, Tensor]) -> dict[Port, int]:
        """Returns the addresses of the non-empty inputs that are on the GPU."""
        addresses = {}
        for name, tensor in tensors.items():
            if isinstance(tensor, dlpack.Borrowed):
                check_device(name, tensor, self._device)
                if (port := self._linked.inputs[name]).type.size:
                    addresses[port] = tensor.address
        return addresses

    def _replay_with(self, addresses: Mapping[Port, int]) -> Replay | None:
        """Returns a replay that uses these addresses, or None if too many have been recorded."""
        key = tuple(addresses.items())
        if key not in self._replays and len(self._replays) < _MAX_REPLAYS:
            self._replays[key] = self._resources.record(self._loaded.calls_with(addresses))
        return self._replays.get(key)
