"""Takes ONNX Runtime through the calls of a sequence, feeding each call's presents back as the next one's past."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from passlens.frontend.model_file import ModelFile
from passlens.inputs.text import Text
from passlens.ir.types import Array, DType, TensorType
from passlens.runtime.generation.decoder import Decoder
from passlens.runtime.generation.model_feeds import ModelFeeds
from passlens.verify.example import Example, make_example
from passlens.verify.reference.answers import References
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.session import Answer, NoReference, Session
from passlens.verify.reference.upcasting import upcast


class DecoderReference:
    """A decoder's own model, with the sessions that all its calls share."""

    def __init__(self, model: ModelFile, decoder: Decoder, call: Mapping[str, Array], outputs: Collection[str]) -> None:
        """`call` is any first call of a sequence, and `outputs` names what a sequence returns."""
        self._model, self.decoder, self.outputs = model, decoder, outputs
        self.example = self._example(ModelFeeds(decoder).next(call))

    @cached_property
    def session(self) -> Session:
        """The model as it is written, or with its half types in float32 if ONNX Runtime lacks a kernel for them."""
        try:
            return Session(self._copy())
        except NoReference:
            upcast(model := self._copy(), to_double=False)
            return Session(model)

    @cached_property
    def session_in_float64(self) -> Session:
        upcast(model := self._copy(), to_double=True)
        return Session(model)

    def of_call(
        self, feed: dict[str, Array], first: Answer, in_float64: Callable[[], Answer], differs: bool
    ) -> References:
        """Returns the references of one call. Only if the program `differs` is the model imported at its shapes."""
        example = self._example(feed) if differs else dataclasses.replace(self.example, inputs=feed)
        return _CallReferences(example, first, in_float64)

    def _example(self, feed: dict[str, Array]) -> Example:
        return make_example(
            self._model, {name: TensorType(DType.of(x.dtype), x.shape) for name, x in feed.items()}, feed
        )

    def _copy(self) -> ModelCopy:
        model = ModelCopy(self._model, self.example.values)
        model.expose(*(cache.present for cache in self.decoder.caches if cache.present))
        return model


class Follower:
    """One sequence of the reference. It runs only as far as its answers are asked for."""

    def __init__(
        self, reference: DecoderReference, text: Text, spans: Sequence[tuple[int, int]], in_float64: bool
    ) -> None:
        self._reference, self._text, self._spans, self._in_float64 = reference, text, spans, in_float64
        self._feeds, self._done = ModelFeeds(reference.decoder), 0
        self.feed: dict[str, Array] = {}  # the model's inputs in its last run

    def answer(self, number: int) -> Answer:
        """Returns the outputs of this call, which must be later than any that was asked for."""
        for start, stop in self._spans[self._done : number + 1]:
            answer = self._call(start, stop)
            self._done += 1
        return answer

    def _call(self, start: int, stop: int) -> Answer:
        """Runs a call whole, or else step by step. Some models take one token, and some operators do after a prompt."""
        size = self._text.step_tokens
        try:
            return self._run(start, stop)
        except NoReference:
            if stop - start == size:
                raise
        parts = [self._run(first, first + size) for first in range(start, stop, size)]
        outputs = dict(parts[-1].outputs)
        for name, axis in self._reference.decoder.output_axes.items():
            if axis is not None:
                outputs[name] = np.concatenate([part.outputs[name] for part in parts], axis)
        return Answer(parts[-1].reference, outputs)

    def _run(self, start: int, stop: int) -> Answer:
        reference, self.feed = self._reference, self._feeds.next(self._text.call(start, stop))
        answer = (reference.session_in_float64 if self._in_float64 else reference.session).run(self.feed)
        self._feeds.keep(answer.outputs)
        return _with_only(answer, reference.outputs)


class _CallReferences(References):
    """The references of one call. The one in float64 has followed the sequence from its start."""

    def __init__(self, example: Example, first: Answer, in_float64: Callable[[], Answer]) -> None:
        super().__init__(example)
        self.first, self._followed = first, in_float64

    def _in_float64(self) -> Answer:
        return self._followed()

    def _share(self, key: str, answer: Answer) -> Answer:
        """Drops the presents from a fallback's answer, since a sequence does not return them."""
        return _with_only(answer, self.first.outputs)


def _with_only(answer: Answer, names: Collection[str]) -> Answer:
    return Answer(answer.reference, {name: x for name, x in answer.outputs.items() if name in names})
