"""Finds and inlines the bodies of a model's local functions and of ONNX's function operators, and walks subgraphs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
import onnx.inliner

from passlens.frontend.model_file import STANDARD_DOMAINS, initializer_names, opset_of
from passlens.frontend.statics import Refusal
from passlens.ir import symbolic
from passlens.ir.graph import Node

FunctionKey = tuple[str, str, str]
_WITH_SUBGRAPHS = ("If", "Loop", "Scan")


def key_of(node: onnx.NodeProto) -> FunctionKey:
    """Returns the key under which `local_functions` would list the function that this node calls."""
    return node.domain, node.op_type, node.overload


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def standard_schema(node: onnx.NodeProto, opset: int) -> Any:
    """Returns the node's schema if it is a standard operator with a function body, or else None."""
    if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(node.op_type, opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def standard_body(schema: Any, node: onnx.NodeProto, inputs: Sequence[Node | None], opset: int) -> onnx.FunctionProto:
    """Returns a standard operator's function body for this node, with the schema's default attributes."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((known for known in versions if known <= opset), default=min(versions))
    if schema.has_function:
        encoded = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(operand).SerializeToString() for operand in inputs]
        encoded = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    if not body.node:
        raise Refusal("ONNX does not define it for these types and attributes. Export the model without it")
    body.attribute_proto.extend(item.default_value for item in schema.attributes.values() if item.default_value.name)
    return body


def instantiate(body: onnx.FunctionProto, caller: onnx.NodeProto, absent: set[str]) -> list[onnx.NodeProto]:
    """Returns a copy of a function's nodes for one call.

    Attribute references are replaced by the caller's values, and the inputs in `absent` are omitted.
    """
    given = {attribute.name: attribute for attribute in (*body.attribute_proto, *caller.attribute)}
    nodes = [copy.deepcopy(node) for node in body.node]
    for node in list(with_nested(nodes)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            if source := given.get(attribute.ref_attr_name):
                name = attribute.name
                attribute.CopyFrom(source)
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return nodes


def inlined(model: onnx.ModelProto, convert_version: bool = False) -> onnx.ModelProto:
    """Returns a copy of the model in which each call of a local function is replaced by its body.

    ONNX's inliner ignores default attributes. So each call is first pointed at a copy of its function that has the
    values filled in.
    """
    model = copy.deepcopy(model)
    functions, names = local_functions(model), dict[tuple[FunctionKey, tuple[bytes, ...]], str]()
    nodes = list(with_nested(model.graph.node))
    while nodes:
        node = nodes.pop()
        if (body := functions.get(key_of(node))) is None:
            continue
        call = key_of(node), tuple(attribute.SerializeToString() for attribute in node.attribute)
        if call not in names:
            filled = model.functions.add()
            filled.CopyFrom(body)
            filled.name = names[call] = f"{body.name} (copy {len(names)})"
            del filled.node[:]
            filled.node.extend(instantiate(body, node, absent=set()))
            _share_opsets(filled, model)
            nodes += with_nested(filled.node)
        node.op_type = names[call]
    return onnx.inliner.inline_local_functions(model, convert_version)


def _share_opsets(body: onnx.FunctionProto, model: onnx.ModelProto) -> None:
    """Gives a function the model's opset if its operators are the same in both, and the model the function's domains.

    The inliner would otherwise convert the function, for which it needs the types of all its tensors.
    """
    known = {entry.domain for entry in model.opset_import}
    model.opset_import.extend(x for x in body.opset_import if x.domain not in {*known, *STANDARD_DOMAINS})
    operators = {node.op_type for node in with_nested(body.node) if node.domain in STANDARD_DOMAINS}
    for entry in body.opset_import:
        if entry.domain in STANDARD_DOMAINS and (opset := opset_of(model)):
            is_same = all(_since_version(name, entry.version) == _since_version(name, opset) for name in operators)
            entry.version = opset if is_same else entry.version


def _since_version(op_type: str, opset: int) -> int | None:
    return onnx.defs.get_schema(op_type, opset).since_version if onnx.defs.has(op_type, opset) else None


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Returns the subgraphs of an If, Loop or Scan node. Those of other operators are ignored."""
    return [item.g for item in node.attribute if item.HasField("g")] if node.op_type in _WITH_SUBGRAPHS else []


def with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields the nodes and, recursively, the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_nested(graph.node)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Returns the names of a node's inputs, and of the outer values that its subgraphs read."""
    names: list[str] = node.input[:]
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x for inner in graph.node for x in inner.output}
        own |= initializer_names(graph)
        read = [*(name for inner in graph.node for name in names_read(inner)), *(value.name for value in graph.output)]
        names += [name for name in read if name not in own]
    return names


def _type_proto(operand: Node | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    shape = [None if symbolic.varies(size) else size for size in operand.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(operand.dtype.numpy), shape)
