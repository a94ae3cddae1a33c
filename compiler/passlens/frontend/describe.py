"""Summarises a model's inputs, outputs and operators without compiling it."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable
from typing import Any

import onnx

from passlens.errors import ModelError
from passlens.frontend import functions
from passlens.frontend.external_data import external_bytes
from passlens.frontend.float_model import origin_of
from passlens.frontend.model_file import STANDARD_DOMAINS, ModelFile
from passlens.frontend.operators import OPERATORS, UNSUPPORTED_REASONS
from passlens.profile import codec
from passlens.profile.record import Dimension, ModelInfo, TensorInfo
from passlens.profile.record.setting import DIMENSIONS_KEY

_SHAPE_READERS = ("EyeLike", "SequenceLength", "Shape", "Size")


def describe(model: ModelFile) -> ModelInfo:
    """Returns the summary of a model that a profile stores and `passlens inspect` prints."""
    graph = model.proto.graph
    return ModelInfo(
        name=model.name,
        path=str(model.path) if model.path else None,
        bytes=len(model.contents) + external_bytes(model.proto) if model.contents else None,
        nodes=len(graph.node),
        opset=model.opset,
        inputs=[tensor_info(value) for value in model.inputs],
        outputs=[tensor_info(value) for value in graph.output],
        operators=dict(collections.Counter(map(operator_name, graph.node)).most_common()),
        unsupported=_unsupported(model),
        quantised=origin_of(model),
    )


def operator_name(node: onnx.NodeProto) -> str:
    """Returns the node's operator type, prefixed with its domain unless that is the standard one."""
    return str(node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def node_label(node: onnx.NodeProto) -> str:
    """Returns the node's name, or makes one from its operator and first output if it has none."""
    return str(node.name or f"{node.op_type}:{node.output[0] if node.output else ''}")


def unsupported_reason(node: onnx.NodeProto, model: ModelFile) -> str | None:
    """Returns why Passlens compiles no node of this operator, or None if it has an importer."""
    if _has_importer(node, model.opset) or functions.key_of(node) in functions.local_functions(model.proto):
        return None
    return UNSUPPORTED_REASONS.get(operator_name(node), "Passlens does not have this operator")


def _has_importer(node: onnx.NodeProto, opset: int) -> bool:
    name = operator_name(node)
    return name in OPERATORS or (name not in UNSUPPORTED_REASONS and bool(functions.standard_schema(node, opset)))


def distinct_names(graph: onnx.GraphProto) -> list[str]:
    """Returns a unique name for each node: its label, plus its number if an earlier node has that label."""
    names: dict[str, None] = {}
    for number, label in enumerate(map(node_label, graph.node)):
        names[f"{label} #{number}" if label in names else label] = None
    return list(names)


def _unsupported(model: ModelFile) -> dict[str, list[str]]:
    """Returns the nodes of each unsupported operator, including those in subgraphs and called functions."""
    local = functions.local_functions(model.proto)
    visited: set[functions.FunctionKey] = set()
    found: dict[str, list[str]] = {}
    pending: list[Iterable[onnx.NodeProto]] = [model.proto.graph.node]
    while pending:
        for node in functions.with_nested(pending.pop()):
            key = functions.key_of(node)
            if key in local:
                pending += [] if key in visited else [local[key].node]
                visited.add(key)
            elif not _has_importer(node, model.opset):
                found.setdefault(operator_name(node), []).append(node_label(node))
    if non_zeros := _data_dependent_non_zeros(model):
        found["NonZero"] = non_zeros
    return found


def _data_dependent_non_zeros(model: ModelFile) -> list[str]:
    """Returns the NonZero nodes that depend on input data. Those that read only constants or shapes are folded."""
    nodes = model.proto.graph.node
    if not any(node.op_type == "NonZero" for node in nodes):
        return []
    data = {value.name for value in model.inputs}
    for node in nodes:
        if node.op_type not in _SHAPE_READERS and not data.isdisjoint(
            node.input[: 1 if node.op_type == "CastLike" else None]
        ):
            data.update(filter(None, node.output))
    return [node_label(node) for node in nodes if node.op_type == "NonZero" and not data.isdisjoint(node.input)]


def tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    """Returns the name, type and dimensions that the model declares for an input or output."""
    if not value.type.HasField("tensor_type"):
        return TensorInfo(value.name, (value.type.WhichOneof("value") or "unknown").removesuffix("_type"), None)
    tensor = value.type.tensor_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except KeyError:
        dtype = "unknown"
    return TensorInfo(value.name, dtype, declared_dims(tensor), _dimensions(value))


def declared_dims(tensor: onnx.TypeProto.Tensor) -> list[int | str | None] | None:
    """Returns each axis's size, its name, or None if it has neither. Returns None if even the rank is unknown."""
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def _dimensions(value: onnx.ValueInfoProto) -> dict[str, Dimension]:
    """Returns the default sizes and the limits that an export has noted on an input."""
    notes = next((entry.value for entry in value.metadata_props if entry.key == DIMENSIONS_KEY), None)
    try:
        return codec.decode(dict[str, Dimension], json.loads(notes)) if notes else {}
    except ValueError as error:
        raise ModelError(f"The {DIMENSIONS_KEY} of '{value.name}' are damaged: {error}. Export it again.") from None
