"""Finds a model's tensors whose data is in another file."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

_KINDS = onnx.AttributeProto


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yields those of subgraphs, functions and attributes too."""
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
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}
