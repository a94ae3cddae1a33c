"""The ops of a KV cache: state outside the arena, which lasts between inferences and is written in place."""

from __future__ import annotations

import numpy as np

from passlens.ir import build
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.ops import Input, require
from passlens.ir.symbolic import largest
from passlens.ir.types import Array, DType, TensorType


class Cache(Input, frozen=True):
    """An input that lies in a sequence's KV cache. The graph's output of the same name is the same memory."""

    stored: DType
    offset: int  # in bytes, from the start of the sequence's cache
    all_bytes: int  # of that whole cache


class Append(Op, frozen=True):
    """A cache with new elements written into it. Its operands are the cache, the new elements and their starts.

    Each new element moves along `axis` by its start, for which the starts are broadcast. A kernel stores only the new
    elements, into the cache's own memory. So a reader of the cache itself may rely only on those before the starts.
    """

    mnemonic = "append"

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        cache, new, starts = operands
        fits = all(largest(size) <= room for size, room in zip(new.shape, cache.shape, strict=True))
        has_starts = all(own in (1, size) for own, size in zip(starts.shape, new.shape, strict=True))
        require(fits and has_starts and new.dtype is cache.dtype, "it does not fit the cache", *operands)
        return TensorType(cache.dtype, cache.shape)

    def evaluate(self, cache: Array, new: Array, starts: Array) -> Array:
        result, places = cache.copy(), list(np.indices(new.shape))
        places[self.axis] += np.clip(starts, 0, cache.shape[self.axis] - new.shape[self.axis])
        result[tuple(places)] = new
        return result


class Past(Input, frozen=True):
    """A model's input of past keys or values. It exists only until the imported graph is given its caches."""

    total: int  # the length of the present: that of the text with its new tokens, or of the model's fixed buffer


class Present(Op, frozen=True):
    """A `Past` with new tokens written at their starts. It exists only until the imported graph is given its caches."""

    mnemonic = "present"

    axis: int
    total: int

    def infer(self, *operands: TensorType) -> TensorType:
        _, new, _ = operands
        return TensorType(new.dtype, (*new.shape[: self.axis], self.total, *new.shape[self.axis + 1 :]))


def present_of(past: Node, new: Node, starts: Node, axis: int) -> Node:
    """Builds a `Present`. The starts must broadcast to the new tokens."""
    assert isinstance(past.op, Past)
    return Node(Present(axis, past.op.total), [past, new, starts])


def append(cache: Node, new: Node, starts: Node, axis: int) -> Node:
    """Builds an `Append`. The starts must broadcast to the new elements."""
    starts = build.reshape(build.cast(starts, DType.I64), (1,) * (new.rank - starts.rank) + starts.shape)
    return Node(Append(axis), [cache, new, starts])


def caches_of(graph: Graph) -> dict[Node, Cache]:
    """Returns the graph's inputs and outputs that lie in a sequence's KV cache, each with its cache."""
    caches = {name: node.op for name, node in graph.inputs.items() if isinstance(node.op, Cache)}
    ends = (*graph.inputs.items(), *graph.outputs.items())
    return {node: caches[name] for name, node in ends if name in caches}
