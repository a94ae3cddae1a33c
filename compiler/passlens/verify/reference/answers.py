"""The answers that the references give for one example: the first, and the fallbacks."""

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

# onnx.reference has loops in Python. As a fallback, it is asked only about models with this many elements.
_SMALL_MODEL = 1 << 22


class References:
    """Each answer is computed when it is first asked for, unless an earlier run has shared it."""

    def __init__(self, example: Example, shared: OutputCache | None = None) -> None:
        self.example, self._shared = example, shared
        self._answers: dict[str, Answer | None] = {}

    @cached_property
    def is_quantised(self) -> bool:
        """Whether the model quantises its activations."""
        return any(map(quantises, self.example.model.proto.graph.node))

    def first_is_shared(self) -> bool:
        return self._shared_first is not None

    @cached_property
    def first(self) -> Answer:
        """ONNX Runtime's for the model as it is written, if it has one. Raises NoReference if nothing runs it."""
        return self._shared_first or self._share("first", self._by_any(self._copy()))

    @cached_property
    def remarks(self) -> list[str]:
        """The open points that the canonical model spells out."""
        return canonicalise(self._copy())

    def canonical(self) -> Answer | None:
        return self._cached("canonical", lambda: self._by_onnx_runtime(self.canonical_copy())) if self.remarks else None

    def in_float64(self) -> Answer | None:
        return self._cached("float64", self._in_float64)

    def by_onnx_reference(self, upcasted: bool = False) -> Answer | None:
        elements = sum(node.type.size for node in self.example.values.values())
        if elements > _SMALL_MODEL or not self.example.is_imported:
            return None
        model = self.canonical_copy()
        if upcasted:
            upcast(model, to_double=False)
        return self._cached(f"onnx.reference {upcasted}", lambda: by_onnx_reference(model, self.example.inputs))

    def inner_values(self, names: Iterable[str]) -> dict[str, Array]:
        """The outputs, and these values from inside the graph; or nothing, if no reference can give them."""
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
        model.expose(*inner_names)
        try:
            return self._by_onnx_runtime(model)
        except NoReference as refusal:
            model, upcasted = self.canonical_copy(), self.canonical_copy()
            model.expose(*inner_names)
            upcasted.expose(*inner_names)
            upcast(upcasted, to_double=False)
            with contextlib.suppress(NoReference):
                return self._by_onnx_runtime(upcasted)
            try:
                return by_onnx_reference(model, self.example.inputs)
            except NoReference as error:
                raise NoReference(f"{refusal}; {error}") from None

    def _cached(self, key: str, compute: Callable[[], Answer]) -> Answer | None:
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
