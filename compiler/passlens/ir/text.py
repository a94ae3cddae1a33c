"""The IR as text: for people, for tests, and as the identity of a tuning problem."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from json.encoder import encode_basestring

from passlens.ir import ops
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.types import TensorType, compact

_PRINTED_ELEMENTS = 4
_IMPLIED_BY_TYPE = ("shape", "to", "type")


# What a node's line has besides the numbers of its operands. Successive snapshots share most ops and types.
Phrases = dict[tuple[Op, TensorType], tuple[str, list[str], str]]


def to_text(graph: Graph, origins: bool = False, phrases: Phrases | None = None) -> str:
    """One line for each node. With `origins`, a comment names the ONNX nodes that it came from."""
    return "\n".join(_lines(graph, "", origins, {} if phrases is None else phrases)) + "\n"


def _lines(graph: Graph, indent: str, origins: bool, phrases: Phrases) -> Iterator[str]:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if (phrase := phrases.get(key := (node.op, node.type))) is None:
            phrase = phrases[key] = node.op.name, _attributes(node), str(node.type)
        arguments = ", ".join([names[operand] for operand in node.inputs] + phrase[1])
        if isinstance(node.op, ops.Fused):
            yield f"{indent}{names[node]} = fused.{node.op.anchor}({arguments}) {{"
            yield from _lines(node.op.body, indent + "    ", origins, phrases)
            yield indent + "}"
        else:
            comment = f"  # {encode_basestring(node.origin[0])}" if origins and node.origin else ""
            yield f"{indent}{names[node]} = {phrase[0]}({arguments}) : {phrase[2]}{comment}"
    yield f"{indent}return " + ", ".join(names[node] for node in graph.outputs.values())


def _attributes(node: Node) -> list[str]:
    match node.op:
        case ops.Constant(value):
            value = compact(value)
            if value.size > _PRINTED_ELEMENTS:
                return ["..."]
            return [str(item) for item in value.astype(node.dtype.compute.numpy).flat]
        case ops.Input(label):
            return [encode_basestring(label)]
        case ops.Fused() | ops.Pointwise():
            return []
    fields = (field.name for field in dataclasses.fields(node.op) if field.name not in (*_IMPLIED_BY_TYPE, "fold"))
    return [f"{name}={_attribute(getattr(node.op, name))}" for name in fields]


def _attribute(value: object) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
