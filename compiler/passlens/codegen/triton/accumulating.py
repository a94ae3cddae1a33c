"""Stores that add to memory atomically."""

from __future__ import annotations

from passlens.codegen.emitter import Code
from passlens.codegen.triton.language import TritonEmitter
from passlens.kernels.description import Store


class AccumulatingEmitter(TritonEmitter):
    def store(self, store: Store, index: Code, value: Code) -> None:
        if store.prefill is None:
            super().store(store, index, value)
        else:
            self.accumulate(store, index, value, self.limit(*index.variables, *value.variables))

    def accumulate(self, store: Store, index: Code, value: Code, mask: Code | None) -> None:
        address = self._address(store.buffer, index, mask, value)
        self.line(f'tl.atomic_add({address}, {value}{f", mask={mask}" if mask else ""}, sem="relaxed")')
