"""Computes and caches the expected outputs for one example, from the usual reference and from the fallbacks."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from passlens.ir.types import Array
from passlens.verify.example import Example
from passlens.verify.reference.canonicalising import canonicalise
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.output_cache import OutputCache
from passlens.verify.reference.perturbation import quantises
from passlens.verify.reference.session import Answer, NoReference, Session, by_onnx_reference
from passlens.verify.reference.upcasting import upcast

# onnx.reference loops in Python, so it is a fallback only for models whose tensors total at most this many elements.
_SMALL_MODEL = 1 << 22


class References:
    """The references' answers for one example. Each is computed on first use, unless the output cache has it."""

    def __init__(self, example: Example, shared: OutputCache | None = None) -> None:
        self.example, self._shared = example, shared
        self._answers: dict[str, Answer | None] = {}

    @cached_property
    def is_quantised(self) -> bool:
        """Whether the model quantises its activations."""
        return any(map(quantises, self.example.model.proto.graph.node))

    def first_is_shared(self) -> bool:
        """Returns whether an earlier run has left the first answer in the output cache."""
        return self._shared_first is not None

    @cached_property
    def first(self) -> Answer:
        """The answer for the model as it is written, from ONNX Runtime if that can run it.

        Raises NoReference if no reference can.
        """
        return self._shared_first or self._share("first", self._by_any(self._copy()))

    @cached_property
    def remarks(self) -> list[str]:
        """A remark for each open point of the specification that canonicalising settles in this model."""
        return canonicalise(self._copy())

    def canonical(self) -> Answer | None:
        """Returns the answer for the canonicalised model, or None if there is nothing to canonicalise."""
        return self._cached("canonical", lambda: self._by_onnx_runtime(self.canonical_copy())) if self.remarks else None

    def in_float64(self) -> Answer | None:
        """Returns ONNX Runtime's answer with every operator in float64 that it has such a kernel for."""
        return self._cached("float64", self._in_float64)

    def by_onnx_reference(self, in_float32: bool = False) -> Answer | None:
        """Returns onnx.reference's answer for a small model. With `in_float32`, half types are computed in float32."""
        elements = sum(node.type.size for node in self.example.values.values())
        if elements > _SMALL_MODEL or not self.example.is_imported:
            return None
        model = self.canonical_copy()
        if in_float32:
            upcast(model, to_double=False)
        return self._cached(f"onnx.reference {in_float32}", lambda: by_onnx_reference(model, self.example.inputs))

    def inner_values(self, names: Iterable[str]) -> dict[str, Array]:
        """Returns the outputs and these intermediate tensors. The result is empty if no reference can give them."""
        wanted = sorted(set(names))
        key = hashlib.sha256(repr(wanted).encode()).hexdigest()
        answer = self._cached(key, lambda: self._by_any(self.canonical_copy(), wanted))
        return answer.outputs if answer else {}

    def canonical_copy(self) -> ModelCopy:
        model = self._copy()
        canonicalise(model)
        return model

    @cached_property
    def _shared_first(self) -> Answer | None:
        return self._shared.get("first") if self._shared else None

    def _by_any(self, model: ModelCopy, inner_names: Sequence[str] = ()) -> Answer:
        """Tries ONNX Runtime, then ONNX Runtime with half types upcast to float32, then onnx.reference."""
        model.expose(*inner_names)
        try:
            return self._by_onnx_runtime(model)
        except NoReference as refusal:
            model, in_float32 = self.canonical_copy(), self.canonical_copy()
            model.expose(*inner_names)
            in_float32.expose(*inner_names)
            upcast(in_float32, to_double=False)
            with contextlib.suppress(NoReference):
                return self._by_onnx_runtime(in_float32)
            try:
                return by_onnx_reference(model, self.example.inputs)
            except NoReference as error:
                raise NoReference(f"{refusal}; {error}") from None

    def _cached(self, key: str, compute: Callable[[], Answer]) -> Answer | None:
        """Returns the answer under this key, computing it once if need be. It is None if the reference fails."""
        if key not in self._answers:
            self._answers[key] = None
            with contextlib.suppress(NoReference):
                shared = self._shared.get(key) if self._shared else None
                self._answers[key] = shared or self._share(key, compute())
        return self._answers[key]

    def _share(self, key: str, answer: Answer) -> Answer:
        if self._shared:
            with self.example.model.reading():  # an answer from overwritten weights must not be kept
                self._shared.put(key, answer)
        return answer

    def _in_float64(self) -> Answer:
        model = self.canonical_copy()
        upcast(model, to_double=True)
        return self._by_onnx_runtime(model)

    def _by_onnx_runtime(self, model: ModelCopy) -> Answer:
        return Session(model).run(self.example.inputs)

    def _copy(self) -> ModelCopy:
        return ModelCopy(self.example.model, self.example.values)
