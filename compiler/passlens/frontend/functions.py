"""Finds the bodies of operators that are defined by other operators: a model's own functions, and ONNX's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from passlens.frontend.model_file import STANDARD_DOMAINS
from passlens.ir.graph import Node

FunctionKey = tuple[str, str, str]


def key_of(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def standard_schema(node: onnx.NodeProto, opset: int) -> Any:
    """The schema of a standard operator that ONNX gives a body, or None."""
    if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(node.op_type, opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def standard_body(schema: Any, node: onnx.NodeProto, inputs: Sequence[Node | None], opset: int) -> onnx.FunctionProto:
    """The body for this use of the operator, with the schema's default attributes."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((known for known in versions if known <= opset), default=min(versions))
    if schema.has_function:
        encoded = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(operand).SerializeToString() for operand in inputs]
        encoded = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    body.attribute_proto.extend(item.default_value for item in schema.attributes.values() if item.default_value.name)
    return body


def with_attributes(body: onnx.FunctionProto, caller: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The body's nodes, with the caller's attributes in place of the references to them."""
    given = {attribute.name: attribute for attribute in (*body.attribute_proto, *caller.attribute)}
    nodes = []
    for template in body.node:
        node = onnx.NodeProto()
        node.CopyFrom(template)
        del node.attribute[:]
        for attribute in template.attribute:
            if source := (given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute):
                node.attribute.append(source)
                node.attribute[-1].name = attribute.name
        nodes.append(node)
    return nodes


def _type_proto(operand: Node | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(operand.dtype.numpy), operand.shape)
