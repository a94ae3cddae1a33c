"""`Sequence`: one text, or one batch of texts, that a decoder extends call by call."""

from __future__ import annotations

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from passlens.errors import Error, InputError
from passlens.ir.types import Array, DType, TensorType
from passlens.runtime.generation.call import Call
from passlens.runtime.generation.decoder import BATCH, PAST, TOKENS, Decoder, Role, shape_of
from passlens.runtime.generation.engine import Engine
from passlens.runtime.generation.rows import Placement, Rows
from passlens.runtime.input_checks import Tensor, checked_tensors, named_tensors
from passlens.system.resource_errors import explaining_resource_errors

CLOSED = "This sequence is closed. Open another with program.sequence()."

Holding = Callable[[], contextlib.AbstractContextManager[Engine]]  # locks the program, and gives its engine


class Sequence(ABC):
    """A text with its KV cache on the device, as `Program.sequence` returns it. A batch of texts is one sequence.

    Use it in a `with` block, or call `close`, so that its cache can serve the next sequence.
    """

    @property
    @abstractmethod
    def length(self) -> int:
        """The tokens in the KV cache, for the longest row."""

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Adds tokens to the text, and returns the model's outputs for them, without its presents.

        No past, mask or positions need be given. Inputs with no axis of tokens, such as an encoder's states, are kept
        from the first call. For rows of different lengths, add an `attention_mask` with 0 for the padding. Results
        stay on the GPU if an input is there. After a `passlens.Error`, the sequence is as it was before the call.
        """

    @abstractmethod
    def close(self) -> None:
        """Gives up the KV cache. The sequence cannot run afterwards."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class DecoderSequence(Sequence):
    """A `Sequence` of one decoder's program."""

    def __init__(self, decoder: Decoder, types: Mapping[str, TensorType], holding: Holding) -> None:
        self._decoder, self._types, self._holding = decoder, types, holding
        self._rows: Rows | None = None
        self._held: dict[str, Array] = {}  # the inputs with no axis of tokens
        self._sizes: dict[str, int] = {}  # of the dimensions that the first call has fixed
        with holding() as engine:
            self._memory = engine.take_cache(decoder.starts_zeroed)
        self._finalizer = weakref.finalize(self, engine.idle.append, self._memory)

    @property
    def length(self) -> int:
        return self._rows.length if self._rows else 0

    @explaining_resource_errors()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self._holding() as engine:
            if not self._finalizer.alive:
                raise Error(CLOSED)
            tensors, sizes = self._checked(inputs)
            decoder, count = self._decoder, sizes.pop(TOKENS)
            rows = self._rows or Rows.empty(sizes[BATCH])
            self._check_room(count)
            own = {name: self._on_host(engine, name, x) for name, x in inputs.items() if name not in self._types}
            placement = self._placement(rows, count, own, sizes)
            on_device = not all(isinstance(tensor, np.ndarray) for tensor in tensors.values())
            kept = tensors.keys() - {*decoder.token_axes, *decoder.per_call}
            held = self._held | {name: engine.to_host(name, tensors[name]) for name in kept}
            call = Call(decoder, engine, rows, placement, sizes)
            if placement.shifts.any():
                engine.close_gaps(self._memory, decoder.stored, placement.shifts, rows.length)
                self._rows = replace(rows, gaps=rows.gaps - placement.shifts)
            results = call.run(self._memory, tensors | held, on_device)
            self._rows, self._held, self._sizes = placement.after, held, sizes
        return results

    def close(self) -> None:
        with contextlib.suppress(Error), self._holding() as engine:  # a closed program has freed it already
            self._finalizer()
            engine.free_idle_caches()

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Tensor], dict[str, int]]:
        """Returns this call's inputs, but for the optional ones, and the sizes of the dimensions."""
        decoder, given, expected = self._decoder, inputs, self._types
        if isinstance(inputs, Mapping):
            pasts = (cache.past for cache in decoder.caches if cache.present or self._rows)
            if past := next((name for name in pasts if name in inputs), None):
                raise InputError(f"The sequence keeps '{past}' on the device. Leave it out.")
            optional = inputs.keys() & {decoder.mask, *decoder.supplied} - self._types.keys()
            given = {name: value for name, value in inputs.items() if name not in optional}
            expected = {name: x for name, x in self._types.items() if name in inputs or name not in self._held}
        tensors = named_tensors(given, expected)
        shapes = {name: tensor.shape for name, tensor in (*self._held.items(), *tensors.items())}
        main = shapes[decoder.tokens]
        if isinstance(batch := decoder.ranges.inputs[decoder.tokens][0], int) and len(main) > 1 and main[0] != batch:
            raise InputError(
                f"The input '{decoder.tokens}' has {main[0]} rows, and the program takes a batch of {batch}. Compile "
                "it with a size or a range for the batch's dimension, in dim_params or --dim-param."
            )
        decoder.ranges.check(shapes)
        sizes = {**decoder.ranges.sizes_of(shapes), BATCH: shapes[decoder.tokens][0]}
        for name, size in self._sizes.items():
            if sizes[name] != size:
                raise InputError(
                    f"This sequence began with {name} {size}, and this call has {sizes[name]}. Open another for it."
                )
        types = {name: TensorType(tensor.dtype, shapes[name]) for name, tensor in expected.items()}
        return checked_tensors(tensors, types), sizes

    def _check_room(self, count: int) -> None:
        decoder = self._decoder
        if not count:
            raise InputError(f"The input '{decoder.tokens}' has no tokens. Give at least one.")
        if self.length + count > decoder.limit:
            cause = f"the KV cache holds {decoder.capacity}. Compile with a larger kv_cache, or open another sequence"
            if decoder.limit < decoder.capacity:
                cause = f"the model has positions for {decoder.limit}. Open another sequence"
            raise InputError(f"The sequence has {self.length} tokens and this call adds {count}, but {cause}.")

    def _on_host(self, engine: Engine, name: str, value: Any) -> Array:
        """Returns an optional input, which may have any type, as an array."""
        tensor = named_tensors({name: value}, {name: TensorType(DType.I64, ())})[name]
        if not isinstance(tensor, np.ndarray):
            checked_tensors({name: tensor}, {name: TensorType(tensor.dtype or DType.I64, tensor.shape)})
        return engine.to_host(name, tensor)

    def _placement(self, rows: Rows, count: int, own: dict[str, Array], sizes: Mapping[str, int]) -> Placement:
        """Places the new tokens by the caller's own mask and positions. Its other values must be the sequence's."""
        decoder, real, positions = self._decoder, None, None
        if not own:
            return Placement(decoder, rows, count, None, None)
        sizes = {**sizes, PAST: rows.length, TOKENS: count}
        if decoder.mask in own:
            real = rows.real_tokens(decoder.mask, own.pop(decoder.mask), count)
        if (name := decoder.named(Role.POSITIONS)) in own and TOKENS in (supplied := decoder.supplied[name]).axes:
            wanted = {name: TensorType(supplied.dtype, shape_of(supplied.axes, sizes))}
            given = np.asarray(checked_tensors({name: own.pop(name)}, wanted)[name], np.int64)
            positions = np.broadcast_to(given, (sizes[BATCH], count))
        placement = Placement(decoder, rows, count, real, positions)
        for name, value in own.items():
            supplied = decoder.supplied[name]
            expected = None if supplied.role.is_mask else supplied.value(sizes, rows.starts, placement.positions)
            if expected is None or not np.array_equal(value.reshape(-1), expected.reshape(-1)):
                raise InputError(
                    f"The sequence supplies '{name}' itself, with another value than this call's. Leave it out, and "
                    f"mark any padding in '{decoder.mask}'."
                )
        return placement
