"""Imports a decoder for some counts of cached and new tokens, and makes it write its KV cache in place."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from passlens.errors import UnsupportedError
from passlens.frontend.generation.caches import FoundCache
from passlens.frontend.generation.signature import Signature
from passlens.frontend.importer import import_on
from passlens.frontend.model_file import ModelFile
from passlens.frontend.statics import StaticValues
from passlens.ir import build, ops, views
from passlens.ir.caches import Cache, Past, Present, append
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.kept_nodes import kept_nodes, with_whole_attentions
from passlens.ir.ops import Fn
from passlens.ir.sensitivity import kept_operands, upstream
from passlens.ir.symbolic import largest, varies
from passlens.ir.types import DType, Shape, TensorType
from passlens.runtime.device import aligned
from passlens.runtime.generation.decoder import (
    BATCH,
    KEYS,
    NEW_MASK,
    PAST,
    STARTS,
    TOKENS,
    Axes,
    CacheInfo,
    CacheKind,
    Role,
    StoredCache,
    Supplied,
    shape_of,
)

MASK_CACHE = "(cached mask)"


class CacheLayout:
    """The places of a model's caches within a sequence's memory, which all its graphs share."""

    def __init__(
        self, rows: int, largest_sizes: Mapping[str, int], half: DType | None, kept: Sequence[str] = ()
    ) -> None:
        """A growing cache gets `rows` tokens.

        A float32 cache is stored as `half`, if that is given, unless one of the `kept` nodes writes or reads it.
        """
        self._kept, self._in_float32 = kept, set[str]()
        self._sizes, self._half = {**largest_sizes, PAST: rows}, half
        self._placed: dict[str, Cache] = {}
        self._bytes = 0
        self.zeroes_padding = False  # whether the keys and values of padding are stored as zeros
        self.infos: dict[str, CacheInfo] = {}  # by past; the first import finds them

    def node(self, name: str, dtype: DType, axes: Axes) -> Node:
        """Returns a new input node for a cache, and gives the cache a place if it has none yet."""
        if name not in self._placed:
            tensor = TensorType(dtype, shape_of(axes, self._sizes))
            stored = self._half if self._half and dtype is DType.F32 and name not in self._in_float32 else dtype
            self._placed[name] = Cache(name, tensor, stored, self._bytes, 0)
            self._bytes += aligned(tensor.size * stored.size)
        return Node(self._placed[name])

    def growing(self) -> dict[str, int]:
        """Returns the names of the model's caches that grow with the text, each with its axis of tokens."""
        return {_cache_name(info): info.axis for info in self.infos.values() if info.kind is not CacheKind.CROSS}

    def stored(self) -> tuple[StoredCache, ...]:
        """Returns the places of the mask and the growing caches, or none if one does not have the batch outermost."""
        batch, stored = self._sizes[BATCH], []
        for name, axis in (self.growing() | {MASK_CACHE: 1}).items():
            cache = self._placed.get(name)
            if cache is None:
                return ()
            shape = cache.type.shape
            if math.prod(shape[:axis][:1]) % batch:
                return ()
            token_bytes = math.prod(shape[axis + 1 :]) * cache.stored.size
            stored.append(
                StoredCache(cache.offset, (batch, math.prod(shape[:axis]) // batch, shape[axis], token_bytes))
            )
        return tuple(stored)

    def note_kept(self, graph: Graph, writes: Mapping[Node, _Write]) -> None:
        """Notes the caches whose presents a kept node computes, or reads on the way to a matmul."""
        if not (kept := with_whole_attentions(graph, kept_nodes(graph.nodes, self._kept))):
            return

        def readers(node: Node) -> Sequence[Node]:
            return () if isinstance(node.op, ops.Contraction) else [x for x in graph.users[node] if x.dtype.is_float]

        for present, write in writes.items():
            if not kept.isdisjoint(upstream([present, write.new], kept_operands) | upstream([present], readers)):
                self._in_float32.add(_cache_name(write.info))

    def completed(self, graph: Graph) -> Graph:
        """Tells a graph's caches the size of them all, which is known once every graph has been imported."""
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            if isinstance(node.op, Cache):
                new[node] = Node(replace(node.op, all_bytes=self._bytes), origin=())
            else:
                new[node] = node.with_inputs(new[operand] for operand in node.inputs)
        inputs, outputs = ({name: new[x] for name, x in end.items()} for end in (graph.inputs, graph.outputs))
        return Graph(tuple(new.values()), inputs, outputs)


class _Write(Struct, frozen=True):
    """The new tokens that a model adds to one of its caches, and where they start."""

    info: CacheInfo
    new: Node
    starts: Node


class DecoderImport:
    """One import of a decoder. `sizes` has the counts of cached and new tokens, and the other dimensions' sizes."""

    def __init__(self, model: ModelFile, signature: Signature, layout: CacheLayout, sizes: Mapping[str, Any]) -> None:
        self._model, self._signature, self._layout = model, signature, layout
        own = {name: size for name, size in sizes.items() if name != PAST}
        self._shapes = signature.sizes.shapes_for(own)
        self._sizes = {**sizes, BATCH: self._shapes[signature.tokens][0]}
        self._sizes[KEYS] = signature.whole_buffer or sizes[PAST] + sizes[TOKENS]
        self._is_first = not largest(sizes[PAST])
        self._dtypes = {cache.past: cache.half or signature.dtypes[cache.past] for cache in signature.caches}
        self._inputs: dict[str, Node] = {}
        self._written: dict[str, Node] = {}

    def graph(self, static_values: StaticValues) -> Graph:
        """Returns the graph. Its outputs are the model's, without the presents, and the caches that it writes."""
        signature, caches = self._signature, self._signature.caches
        given = {name: self._input(name, signature.dtypes[name], shape) for name, shape in self._shapes.items()}
        given |= {name: self._supplied(name, supplied) for name, supplied in signature.supplied.items()}
        given |= {cache.past: self._past(cache) for cache in caches if cache.present or not self._is_first}
        graph, values = import_on(self._model, given, static_values)
        writes = {}
        for cache in caches:
            if self._is_first or cache.kind is not CacheKind.CROSS:
                present = values.get(cache.present or cache.past)
                if present and cache.half and isinstance(present.op, ops.Cast):
                    (present,) = present.inputs
                if present is None or present in writes:
                    raise _refusal(cache, present, "does not give it a present of its own")
                writes[present] = self._write(cache, given[cache.past], present)
        self._layout.note_kept(graph, writes)
        presents = {cache.present for cache in caches}
        unchanged = {given[cache.past] for cache in caches if not cache.present}  # a model may return these too
        outputs = {name: x for name, x in graph.outputs.items() if name not in presents and x not in unchanged}
        return self._with_caches(graph, writes, outputs)

    def _input(self, name: str, dtype: DType, shape: Shape) -> Node:
        if name not in self._inputs:
            self._inputs[name] = Node(ops.Input(name, TensorType(dtype, shape)))
        return self._inputs[name]

    def _cache(self, name: str, dtype: DType, axes: Axes) -> Node:
        if name not in self._inputs:
            self._inputs[name] = self._layout.node(name, dtype, axes)
        return self._inputs[name]

    def _supplied(self, name: str, supplied: Supplied) -> Node:
        """Returns an input that the sequence fills, or computes one that is large or decides the graph's form."""
        sizes, shape = self._sizes, shape_of(supplied.axes, self._sizes)
        if supplied.role is Role.TOTAL:
            return build.full(shape, sizes[PAST] + sizes[TOKENS], supplied.dtype)
        if supplied.role is Role.HAS_PAST:
            return build.full(shape, not self._is_first, supplied.dtype)
        if not supplied.role.is_mask:
            return self._input(name, supplied.dtype, shape)
        seen = self._seen_keys(by_query=TOKENS in supplied.axes)
        if BATCH not in supplied.axes:
            seen = build.slice_axis(seen, 0, 0, 1)
        units = (1 if axis not in (BATCH, TOKENS, KEYS) else sizes[axis] for axis in supplied.axes)
        seen = build.reshape(seen, units)
        if supplied.role is Role.ATTENTION_MASK and supplied.dtype.is_float:
            return build.broadcast(build.where(seen, 0, build.constant(-math.inf, supplied.dtype)), shape)
        return build.broadcast(build.cast(seen, supplied.dtype), shape)

    def _seen_keys(self, by_query: bool) -> Node:
        """Returns [batch, new tokens or 1, keys], which says whether a key is no padding and no later than a query."""
        rows, count, keys = (self._sizes[name] for name in (BATCH, TOKENS, KEYS))
        numbers = build.iota((1, 1, keys), 2)
        if keeps_padding(self._signature):
            starts, real = build.full((), self._sizes[PAST], DType.I64), self._mask_with_new_tokens()
        else:
            starts = build.reshape(self._input(STARTS, DType.I64, (rows,)), (rows, 1, 1))
            real = build.apply(Fn.LT, numbers, build.add(starts, build.full((), count, DType.I64)))
        if not by_query:
            return real
        own = build.add(starts, build.iota((1, count, 1), 1))
        earlier = build.apply(Fn.AND, real, build.apply(Fn.LT, numbers, own))
        return build.apply(Fn.OR, earlier, build.apply(Fn.EQ, numbers, own))  # so that no query has nothing to see

    def _mask_with_new_tokens(self) -> Node:
        """Returns [batch, 1, keys], which marks the tokens that are no padding. It is cached like their keys."""
        rows, count, keys = (self._sizes[name] for name in (BATCH, TOKENS, KEYS))
        if MASK_CACHE not in self._written:
            cache, new = (
                self._cache(MASK_CACHE, DType.I32, (BATCH, PAST)),
                self._input(NEW_MASK, DType.I32, (rows, count)),
            )
            self._written[MASK_CACHE] = append(cache, new, build.full((), self._sizes[PAST], DType.I64), 1)
        kept = _start_of(self._written[MASK_CACHE], (rows, keys))
        return build.reshape(build.cast(kept, DType.BOOL), (rows, 1, keys))

    def _past(self, cache: FoundCache) -> Node:
        sizes, info = self._sizes, self._layout.infos.get(cache.past)
        if info:
            shape = list(shape_of(info.axes, sizes))
        else:  # the first import's past is empty, so the sizes that the model does not state matter little
            shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in cache.dims]
            shape[0] = shape[0] if isinstance(cache.dims[0], int) else sizes[BATCH]
        if cache.kind is CacheKind.SCATTER:
            shape[cache.axis] = sizes[KEYS]
        elif cache.kind is not CacheKind.CROSS or self._is_first:
            shape[cache.axis] = sizes[PAST]
        tensor = TensorType(self._dtypes[cache.past], tuple(shape))
        return Node(Past(cache.past, tensor, sizes[KEYS]))

    def _write(self, cache: FoundCache, past: Node, present: Node) -> _Write:
        """Returns what the model adds to a cache. Raises UnsupportedError if its present is not the past and that."""
        starts = build.full((), self._sizes[PAST], DType.I64)
        if isinstance(present.op, Present) and present.inputs[0] is past:
            _, new, starts = present.inputs
        elif self._is_first and cache.kind in (CacheKind.CONCAT, CacheKind.CROSS):
            new = present
        elif present.op == views.Concat(cache.axis) and present.inputs[0] is past and len(present.inputs) == 2:
            new = present.inputs[1]
        else:
            raise _refusal(cache, present, "does not make its present by putting the new tokens after it")
        if new.rank != past.rank or new.dtype is not past.dtype:
            raise _refusal(cache, present, "gives it a present of another type")
        if cache.kind is not CacheKind.CROSS and new.shape[cache.axis] != self._sizes[TOKENS]:
            raise _refusal(cache, present, "does not add one element to it for each new token")
        if cache.past not in self._layout.infos:
            axes = tuple(self._axis(cache, present, axis) for axis in range(new.rank))
            declared = self._signature.dtypes[cache.past]
            info = CacheInfo(cache.past, cache.present, cache.kind, cache.axis, declared, axes, cache.buffer)
            self._layout.infos[cache.past] = info
        return _Write(self._layout.infos[cache.past], new, starts)

    def _axis(self, cache: FoundCache, present: Node, axis: int) -> int | str:
        """Names the size of one axis of a cache, unless it is always the same."""
        if axis == cache.axis and cache.kind is not CacheKind.CROSS:
            return PAST
        size, declared = present.shape[axis], cache.dims[axis]
        others = (name for name in self._sizes if varies(size) and name not in (TOKENS, PAST, KEYS))
        for name in (*[BATCH] * (axis == 0), declared, *others):
            if isinstance(name, str) and name in self._sizes and self._sizes[name] == size:
                return name
        if varies(size) or not size:
            raise _refusal(cache, present, f"gives it a present whose axis {axis} follows none of the inputs")
        return size

    def _with_caches(self, graph: Graph, writes: Mapping[Node, _Write], outputs: Mapping[str, Node]) -> Graph:
        """Replaces each past by the start of its cache, and each present by the start of the cache once written."""
        builder, infos = GraphBuilder(), self._layout.infos
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            new[node] = node.with_inputs(new[operand] for operand in node.inputs)
            if isinstance(node.op, Past) and not largest(node.type.size):
                new[node] = build.full(node.shape, 0, node.dtype)
            elif isinstance(node.op, Past) and infos[node.op.label].kind in (CacheKind.CONCAT, CacheKind.CROSS):
                new[node] = _start_of(self._cache_of(infos[node.op.label]), node.shape)
            if write := writes.get(node):
                added = self._without_padding(new[write.new], write.info)
                written = append(
                    self._cache_of(write.info), added, new.get(write.starts, write.starts), write.info.axis
                )
                self._written[_cache_name(write.info)] = builder.adopt(written, node.origin or ())
                new[node] = _start_of(written, node.shape)
            builder.adopt(new[node], node.origin or ())
        results = {name: new[node] for name, node in outputs.items()}
        graph = builder.finish({}, results | self._written).without_dead_nodes()
        for node in graph.nodes:
            if past := next((x.op for x in node.inputs if isinstance(x.op, Past)), None):
                cache = next(cache for cache in self._signature.caches if cache.past == past.label)
                raise _refusal(cache, node, "also reads it where the new tokens would overwrite it")
        live = set(graph.nodes)
        inputs = {name: node for name, node in self._inputs.items() if node in live}
        return Graph(graph.nodes, inputs, graph.outputs)

    def _without_padding(self, new: Node, info: CacheInfo) -> Node:
        """Zeroes the keys or values of padding. A query that sees no key may give NaN, which no later mask hides.

        A step needs none of this if longer pieces exist: its padding is a gap, which is zeroed when it is closed.
        """
        rows, count = self._sizes[BATCH], self._sizes[TOKENS]
        is_step = not self._is_first and largest(count) == 1 and len(self._signature.counts) > 1
        if is_step or not self._layout.zeroes_padding or info.kind is not CacheKind.CONCAT or info.axes[0] != BATCH:
            return new
        shape = (rows, *(count if axis == info.axis else 1 for axis in range(1, new.rank)))
        return build.where(build.reshape(build.cast(self._inputs[NEW_MASK], DType.BOOL), shape), new, 0)

    def _cache_of(self, info: CacheInfo) -> Node:
        return self._cache(_cache_name(info), self._dtypes[info.past], info.axes)


def keeps_padding(signature: Signature) -> bool:
    """Returns whether all rows' new tokens go to the same place, so that only a mask can tell which are padding."""
    return any(cache.kind is CacheKind.CONCAT for cache in signature.caches)


def _cache_name(info: CacheInfo) -> str:
    return f"(cached {info.past})"


def _start_of(cache: Node, shape: Shape) -> Node:
    """Returns the part of a cache that has this shape, and starts at its first element."""
    for axis, size in enumerate(shape):
        cache = build.slice_axis(cache, axis, 0, size)
    return cache


def _refusal(cache: FoundCache, node: Node | None, fault: str) -> UnsupportedError:
    where = f"node '{node.origin[0]}'" if node and node.origin else "the model"
    return UnsupportedError(
        f"The input '{cache.past}' cannot be kept as a KV cache: {where} {fault}. "
        "Export the model so that it appends to its past, or leave out --kv-cache."
    )
