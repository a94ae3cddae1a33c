"""The `Program` of a decoder that is saved at several sizes, such as batches of 1 and 8."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.errors import Error, InputError
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.generation.sequence import CLOSED, Sequence
from passlens.runtime.multi_size_program import MultiSizeProgram


class MultiSizeDecoder(MultiSizeProgram):
    """Gives each sequence the first of its decoders that takes the sequence's first call."""

    def __init__(self, decoders: list[DecoderProgram]) -> None:
        super().__init__(decoders)
        self._decoders = decoders

    def sequence(self) -> Sequence:
        return _UndecidedSequence(self)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self.sequence() as sequence:
            return sequence.run(inputs)

    def begin(self, inputs: Mapping[str, Any]) -> tuple[Sequence, dict[str, Any]]:
        """Runs a first call on a decoder that takes it, and returns that decoder's sequence with the results."""
        reasons = []
        for decoder in self._decoders:
            sequence = decoder.sequence()
            try:
                results = sequence.run(inputs)
            except InputError as error:
                sequence.close()
                reasons.append(str(error).partition(". ")[0].rstrip("."))
            else:
                self._latest = decoder
                return sequence, results
        raise InputError(f"None of the program's sizes takes this call. {'. '.join(dict.fromkeys(reasons))}.")


class _UndecidedSequence(Sequence):
    def __init__(self, program: MultiSizeDecoder) -> None:
        self._program, self._is_closed = program, False
        self._chosen: Sequence | None = None

    @property
    def length(self) -> int:
        return self._chosen.length if self._chosen else 0

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_closed:
            raise Error(CLOSED)
        if self._chosen:
            return self._chosen.run(inputs)
        self._chosen, results = self._program.begin(inputs)
        return results

    def close(self) -> None:
        self._is_closed = True
        if self._chosen:
            self._chosen.close()
