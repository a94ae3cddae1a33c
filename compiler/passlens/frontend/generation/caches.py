"""Finds a model's KV cache: the inputs that hold past keys and values, and the tensors that hold the next ones."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

import onnx
from msgspec import Struct
from msgspec.structs import replace

from passlens.frontend import functions
from passlens.frontend.describe import declared_dims, operator_name
from passlens.frontend.model_file import ModelFile
from passlens.ir.types import DType
from passlens.runtime.generation.decoder import CacheKind

GROUPED_QUERY = "com.microsoft.GroupQueryAttention"
# For each attention operator, its kind of cache and its input of past keys. The past values follow that input, and the
# presents are its outputs 1 and 2.
_ATTENTIONS = {
    GROUPED_QUERY: (CacheKind.GROUPED_QUERY, 3),
    "Attention": (CacheKind.CONCAT, 4),
    "com.microsoft.MultiHeadAttention": (CacheKind.CONCAT, 6),
}
_TOKEN_AXIS = 2  # of [batch, heads, tokens, head size]
_LEAST_RANK = 3
_HALVES: dict[int, DType] = {onnx.TensorProto.FLOAT16: DType.F16, onnx.TensorProto.BFLOAT16: DType.BF16}
_PAST, _PRESENT = (re.compile(rf"{word}(?:_key_values)?[._]?(.*)") for word in ("past", "present"))
OF_THE_ENCODER = re.compile("encoder|cross")


class FoundCache(Struct, frozen=True):
    """One tensor of a KV cache, as the model declares it."""

    past: str
    present: str | None  # None if the model only reads it
    kind: CacheKind
    axis: int
    dims: list[int | str | None]
    node: onnx.NodeProto | None = None  # the one that extends it, unless it was found by its name
    half: DType | None = None  # set if only the input and the output are float32, as in a model converted to fp16

    @property
    def buffer(self) -> int | None:
        """The tokens that it has room for, if the model fixes that."""
        size = self.dims[self.axis]
        return size if isinstance(size, int) and self.kind is not CacheKind.CROSS else None


def find_caches(model: ModelFile) -> list[FoundCache]:
    """Returns the tensors of the model's KV cache in the order of its inputs, or none if it has no cache that grows."""
    wiring = Wiring(model)
    found = {cache.past: cache for cache in (*_by_name(wiring), *_by_operator(wiring))}
    if all(cache.kind is CacheKind.CROSS for cache in found.values()):
        return []
    caches = (found[name] for name in wiring.dims if name in found)
    return [x if x.kind is CacheKind.CROSS else replace(x, half=wiring.halved.get(x.past)) for x in caches]


class Wiring:
    """A model's nodes, with those in its branches, and the inputs and outputs that their tensors are copies of."""

    def __init__(self, model: ModelFile) -> None:
        self.nodes = list(functions.with_nested(model.proto.graph.node))
        self.dims = {value.name: declared_dims(value.type.tensor_type) or [] for value in model.inputs}
        self.outputs = [value.name for value in model.proto.graph.output]
        self._copied = {node.output[0]: node.input[0] for node in self.nodes if node.op_type == "Identity"}
        self.halved = self._halved_inputs()
        sources = collections.defaultdict(list)
        for node in self.nodes:
            if node.op_type == "Cast" and node.input[0] in self.halved:
                self._copied[node.output[0]] = node.input[0]
            elif node.op_type == "Cast" and self.halved:
                sources[node.output[0]].append(node.input[0])
            for branch in functions.subgraphs(node) if node.op_type == "If" else ():
                for name, value in zip(node.output, branch.output, strict=False):
                    sources[name].append(value.name)
        self.returned_as: dict[str, str] = {}
        pending = [(name, name) for name in self.outputs]
        for name, output in pending:
            if name not in self.returned_as:
                self.returned_as[name] = output
                pending += [(source, output) for source in (*sources[name], self._copied.get(name)) if source]

    def _halved_inputs(self) -> dict[str, DType]:
        """Returns the inputs whose elements are only ever cast to one half type, each with that type."""
        casts: dict[str, set[DType | None]] = collections.defaultdict(set)
        for node in (node for node in self.nodes if node.op_type != "Shape"):
            to = next((x.i for x in node.attribute if x.name == "to" and node.op_type == "Cast"), 0)
            for name in self.dims.keys() & node.input:
                casts[name].add(_HALVES.get(to))
        return {name: half for name, (half, *others) in casts.items() if half and not others}

    def origin(self, name: str) -> str:
        """Returns the tensor that this one is a copy of, or the tensor itself."""
        for _ in self._copied:  # a cycle, which the import reports, must not hang this
            if name not in self._copied:
                break
            name = self._copied[name]
        return name

    def input_at(self, node: onnx.NodeProto, position: int) -> str | None:
        """Returns the model's input that a node reads at this position, if it reads one."""
        name = self.origin(node.input[position]) if position < len(node.input) else ""
        return name if name in self.dims else None


def _by_operator(wiring: Wiring) -> Iterator[FoundCache]:
    for node in wiring.nodes:
        name = operator_name(node)
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -2)
        if name in _ATTENTIONS:
            kind, first = _ATTENTIONS[name]
            pairs, axis = [(first, 1), (first + 1, 2)], _TOKEN_AXIS
        elif name == "TensorScatter":
            kind, pairs = CacheKind.SCATTER, [(0, 0)]
        elif name == "Concat" and node.output[0] in wiring.returned_as:
            kind, pairs = CacheKind.CONCAT, [(0, 0)]
        else:
            continue
        for position, result in pairs:
            past, present = wiring.input_at(node, position), "".join(node.output[result : result + 1])
            dims = wiring.dims[past] if past else []
            if not past or not present or len(dims) < _LEAST_RANK or not -len(dims) <= axis < len(dims):
                continue
            if name != "Concat" or not isinstance(dims[axis], int):
                present = wiring.returned_as.get(present, present)
                yield FoundCache(past, present, kind, axis % len(dims), dims, node)


def _by_name(wiring: Wiring) -> Iterator[FoundCache]:
    """Yields the inputs that are named as exporters name a past. The import checks what the model does with them."""
    presents = {match[1]: name for name in wiring.outputs if (match := _PRESENT.fullmatch(name))}
    for name, dims in wiring.dims.items():
        if len(dims) < _LEAST_RANK or "mask" in name:
            continue
        match = _PAST.fullmatch(name)
        present = presents.get(match[1]) if match else None
        named = (axis for axis, dim in enumerate(dims) if isinstance(dim, str) and "past" in dim)
        axis = next(named, len(dims) - 2)
        if OF_THE_ENCODER.search(name) and (match or len(dims) > _LEAST_RANK):
            is_computed = present and wiring.origin(present) != name
            is_computed = is_computed or any(node.op_type == "If" and present in node.output for node in wiring.nodes)
            yield FoundCache(name, present if is_computed else None, CacheKind.CROSS, axis, dims)
        elif present:
            yield FoundCache(name, present, CacheKind.CONCAT, axis, dims)
