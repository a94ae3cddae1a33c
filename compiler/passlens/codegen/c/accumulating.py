"""Stores that add to memory atomically."""

from __future__ import annotations

from passlens.codegen.c.language import CEmitter
from passlens.codegen.emitter import Code
from passlens.kernels.description import Store


class AccumulatingEmitter(CEmitter):
    def store(self, store: Store, index: Code, value: Code) -> None:
        if store.prefill is None:
            super().store(store, index, value)
        else:
            self.line(
                f"__atomic_fetch_add(&{self.kernel.buffers[store.buffer].name}[{index}], {value}, __ATOMIC_RELAXED);"
            )
