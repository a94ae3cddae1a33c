"""The IR as text: for people, for tests, and as the identity of a tuning problem."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.types import compact

_PRINTED_ELEMENTS = 4
_IMPLIED_BY_TYPE = ("shape", "to", "type")


def to_text(graph: Graph, origins: bool = False) -> str:
    """One line for each node. With `origins`, a comment names the ONNX nodes that it came from."""
    return "\n".join(_lines(graph, "", origins)) + "\n"


def _lines(graph: Graph, indent: str, origins: bool) -> Iterator[str]:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        arguments = ", ".join([*(names[operand] for operand in node.inputs), *_attributes(node)])
        comment = f"  # {json.dumps(node.origin[0], ensure_ascii=False)}" if origins and node.origin else ""
        if isinstance(node.op, ops.Fused):
            yield f"{indent}{names[node]} = fused.{node.op.anchor}({arguments}) {{"
            yield from _lines(node.op.body, indent + "    ", origins)
            yield indent + "}"
        else:
            yield f"{indent}{names[node]} = {node.op.name}({arguments}) : {node.type}{comment}"
    yield f"{indent}return " + ", ".join(names[node] for node in graph.outputs.values())


def _attributes(node: Node) -> list[str]:
    match node.op:
        case ops.Constant(value):
            value = compact(value)
            if value.size > _PRINTED_ELEMENTS:
                return ["..."]
            return [str(item) for item in value.astype(node.dtype.compute.numpy).flat]
        case ops.Input(label):
            return [json.dumps(label, ensure_ascii=False)]
        case ops.Fused() | ops.Pointwise():
            return []
    fields = (field.name for field in dataclasses.fields(node.op) if field.name not in (*_IMPLIED_BY_TYPE, "fold"))
    return [f"{name}={_attribute(getattr(node.op, name))}" for name in fields]


def _attribute(value: object) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
