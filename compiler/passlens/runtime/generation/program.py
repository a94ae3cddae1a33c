"""The `Program` of a decoder that is compiled with a KV cache."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from passlens.errors import Error
from passlens.ir.types import Shape, TensorType
from passlens.profile.record import Profile
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.generation.decoder import Decoder
from passlens.runtime.generation.engine import Engine
from passlens.runtime.generation.pieces import Padded, Piece, pieces_of
from passlens.runtime.generation.sequence import DecoderSequence, Sequence
from passlens.runtime.program import Program
from passlens.runtime.ranges import shapes_at
from passlens.runtime.saved.contents import DecoderContents, SizeContents
from passlens.system.forks import ProcessLock
from passlens.system.resource_errors import explaining_resource_errors


class DecoderProgram(Program):
    """A `Program` that generates: each of its sequences keeps a KV cache on the device.

    `inputs` and `outputs` are those of a step at the largest batch. `run` is the first call of a new sequence.
    """

    def __init__(self, decoder: Decoder, padded: Padded, shapes: Mapping[str, Shape], profile: Profile) -> None:
        """`padded` starts with the program of a step, whose inputs have these shapes."""
        capacity, step = padded[0]
        results = shapes_at(capacity.outputs, capacity.last_point)
        inputs = {name: TensorType(dtype, shapes[name]) for name, dtype in decoder.dtypes.items()}
        super().__init__(
            inputs, {name: TensorType(x.dtype, results[name]) for name, x in step.outputs.items()}, profile
        )
        self.decoder, self.padded, self.cache_bytes = decoder, padded, step.linked.cache_bytes
        self._engine: Engine | None = None
        self._lock, self._is_closed = ProcessLock(), False

    @explaining_resource_errors()
    def sequence(self) -> Sequence:
        return DecoderSequence(self.decoder, self.inputs, self._held)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self.sequence() as sequence:
            return sequence.run(inputs)

    def pieces(self, past: int, tokens: int) -> list[Piece]:
        """Returns the pieces of a call that adds tokens to `past` cached ones, at the largest batch."""
        sizes = self.decoder.ranges.sizes_of({name: tensor.shape for name, tensor in self.inputs.items()})
        return pieces_of(self.padded, past, tokens, tuple(sizes.items()))

    @property
    def last_run(self) -> list[CompiledProgram]:
        """The padded program of each piece of the last call of any sequence, which `time` repeats."""
        with self._held() as engine:
            return [inference.program for inference in engine.last]

    def time(self, count: int) -> list[float]:
        with self._held() as engine:
            return list(map(sum, zip(*(replay.time(count) for replay in engine.replays()), strict=True)))

    def time_launches(self, count: int) -> list[list[float]]:
        with self._held() as engine:
            return engine.time_launches(count)

    def poison(self) -> None:
        """Fills the arenas with NaN, and the KV caches that no open sequence has."""
        with self._held() as engine:
            engine.poison()

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            was_closed, self._is_closed = self._is_closed, True
            for _, program in self.padded:
                closing.callback(program.close)
            if self._engine and not was_closed:
                self._engine.last = []
                with contextlib.suppress(Error):  # a device that has faulted has been reported already
                    self._engine.device.wait_for_default_stream()

    def contents(self) -> list[SizeContents]:
        parts = [(capacity, program.linked_contents()) for capacity, program in self.padded]
        return [SizeContents(self.profile.runs[0], DecoderContents(self.decoder, self.inputs, self.outputs, parts))]

    @contextlib.contextmanager
    def _held(self) -> Iterator[Engine]:
        with self._lock:
            if self._is_closed:
                raise Error("This program is closed. Compile or load it again.")
            self._engine = self._engine or Engine(self.padded)
            yield self._engine
