"""Finds a model's external data: the tensors that are stored in weight files beside it.

This module only reads what the model declares. `ModelFile` opens the files.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from passlens.errors import UnsupportedError
from passlens.frontend.element_types import element_type, stored_bytes

_KINDS = onnx.AttributeProto


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yields every tensor with external data, including those in subgraphs, functions and attributes."""
    graphs, nodes = [model.graph], [node for function in model.functions for node in function.node]
    dense: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            dense += graph.initializer
            sparse += graph.sparse_initializer
            nodes += graph.node
            continue
        for attribute in nodes.pop().attribute:
            if (kind := attribute.type) == _KINDS.TENSOR:
                dense.append(attribute.t)
            elif kind == _KINDS.SPARSE_TENSOR:
                sparse.append(attribute.sparse_tensor)
            elif kind == _KINDS.GRAPH:
                graphs.append(attribute.g)
            elif kind in (_KINDS.TENSORS, _KINDS.GRAPHS):
                dense += attribute.tensors
                graphs += attribute.graphs
    dense += [tensor for each in sparse for tensor in (each.values, each.indices)]
    return (tensor for tensor in dense if tensor.data_location == onnx.TensorProto.EXTERNAL)


def weight_locations(model: onnx.ModelProto) -> set[str]:
    """Returns the paths of the weight files, as the model writes them."""
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def external_bytes(proto: onnx.ModelProto) -> int:
    """Returns the summed size of the weight files, each up to the end of its last tensor."""
    ends: dict[str, int] = {}
    for tensor in external_tensors(proto):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        start, location = entries.get("offset", ""), entries.get("location", "")
        end = (int(start) if start.isdecimal() else 0) + _declared_bytes(tensor)
        ends[location] = max(ends.get(location, 0), end)
    return min(sum(ends.values()), 1 << 60)  # a damaged model may declare more than a profile can store


def _declared_bytes(tensor: onnx.TensorProto) -> int:
    try:
        return stored_bytes(element_type(tensor.data_type, tensor.name), tuple(tensor.dims))
    except UnsupportedError:  # the import reports the unsupported type
        return 0
