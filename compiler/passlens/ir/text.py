"""Prints the IR as text, for people and tests, and as the identity of a tuning problem."""

from __future__ import annotations

import functools
from json.encoder import encode_basestring
from typing import Any

import numpy as np
from msgspec.structs import astuple

from passlens.ir import ops
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import Array, DType, Shape, TensorType, compact

_CACHE_SIZE = 1024  # cached texts of types and scalars, which a model repeats in every layer
_IMPLIED_BY_TYPE = ("shape", "to", "type")


# A cache of each line's text before and after its operands, with the node that it was printed for. Successive snapshots
# share most ops, and so one cache; they must agree on `origins`. The key is the op's id(), since hashing an op takes
# longer than printing its line.
LineCache = dict[int, tuple[str, str, Node]]
_UNKNOWN = "", "", None


def to_text(graph: Graph, origins: bool = False, cache: LineCache | None = None) -> str:
    """Returns the graph as one line per node. With `origins`, a comment names the ONNX node that each came from."""
    return "\n".join(_lines(graph, origins, {} if cache is None else cache)) + "\n"


def limits_text(op: ops.Fused) -> str:
    """Formats the lengths that limit a fused op's results. It is empty outside a padded graph."""
    return "".join(f" within{[astuple(limit) for limit in own]}" for own in op.limits)


def _lines(graph: Graph, origins: bool, cache: LineCache) -> list[str]:
    names = dict(zip(graph.nodes, _numbers(1 << len(graph.nodes).bit_length()), strict=False))
    lines = []
    for node, name in names.items():
        before, after, known = cache.get(id(node.op), _UNKNOWN)
        if known is not node and not (known and known.origin is node.origin and _same(known.type, node.type)):
            before, after, _ = cache[id(node.op)] = _line_parts(node, origins, cache)
        inputs = node.inputs
        operands = names[inputs[0]] if len(inputs) == 1 else ", ".join([names[x] for x in inputs]) if inputs else ""
        lines.append(f"{name}{before}{operands}{after}")
    lines.append("return " + ", ".join([names[node] for node in graph.outputs.values()]))
    return lines


def _same(a: TensorType, b: TensorType) -> bool:
    return a.shape == b.shape and a.dtype is b.dtype and a.order == b.order


@functools.cache
def _numbers(count: int) -> list[str]:
    return [f"%{number}" for number in range(count)]


def _line_parts(node: Node, origins: bool, cache: LineCache) -> tuple[str, str, Node]:
    """Returns the text of a node's line before and after its operands, and the node."""
    op, result = node.op, node.type
    if isinstance(op, ops.Constant):
        before, attributes = (
            " = constant(",
            "..." if isinstance(op.value, JoinedWeights) else _elements(op.value, result.dtype),
        )
    elif isinstance(op, ops.Fused):
        body = "\n    ".join(_lines(op.body, origins, cache))
        return f" = fused.{op.anchor.value}(", f"){limits_text(op)} {{\n    {body}\n}}", node
    else:
        before, attributes = _op_text(op)
        attributes = f", {attributes}" if attributes and node.inputs else attributes
    comment = f"  # {encode_basestring(node.origin[0])}" if origins and node.origin else ""
    return before, f"{attributes}) : {_type_text(result.dtype, result.shape, result.order)}{comment}", node


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _type_text(dtype: DType, shape: Shape, order: tuple[int, ...] | None) -> str:
    return str(TensorType(dtype, shape, order))


def _elements(value: Array, dtype: DType) -> str:
    """Prints a scalar, which kernels hold as a literal, and "..." for any other constant.

    The text goes into profiles, which must not contain weights.
    """
    if (value := compact(value)).size > 1:
        return "..."
    return _scalar_text(value.tobytes(), value.dtype, dtype)


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _scalar_text(data: bytes, held: np.dtype[Any], dtype: DType) -> str:
    return ", ".join(map(str, np.frombuffer(data, held).astype(dtype.compute.numpy)))


def _op_text(op: Op) -> tuple[str, str]:
    if isinstance(op, ops.Input):
        return " = input(", encode_basestring(op.label)
    kind = type(op)
    fields = () if kind is ops.Pointwise else printed_fields(kind)
    return f" = {op.name}(", ", ".join([f"{label}={_attribute(getattr(op, name))}" for name, label in fields])


@functools.cache
def printed_fields(kind: type[Op]) -> list[tuple[str, str]]:
    """Lists the fields that an op prints, each as its name in the code and its label in the text."""
    fields = zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)
    return [(name, label) for name, label in fields if label not in (*_IMPLIED_BY_TYPE, "fold")]


def _attribute(value: object) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
