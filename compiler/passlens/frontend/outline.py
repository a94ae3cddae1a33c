"""Builds the outline of a model that a profile stores: its nodes, edges and modules. It reads no weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import onnx

from passlens.frontend import functions
from passlens.frontend.describe import declared_dims, distinct_names, operator_name
from passlens.frontend.model_file import ModelFile
from passlens.profile.analysis import module_paths
from passlens.profile.record.model_graph import MAX_WEIGHTS, GraphNode, ModelGraph, ModulePath
from passlens.system.gc_pause import no_collections

_Dims = Sequence[int | str | None]
_SHAPE_READERS = ("Shape", "Size")


@no_collections()
def outline(model: ModelFile, shapes: Mapping[str, Sequence[int]] | None = None) -> ModelGraph:
    """Returns the model's main graph with each node's module. An If, a Loop or a function call is one node.

    `shapes` holds the shapes that an import found, by value. Other values get those that the model declares.
    """
    graph = model.proto.graph
    known = {**_declared_shapes(graph), **(shapes or {})}
    # Reading protobuf fields is the slowest step here, so each is read once.
    described = [(proto, proto.output[:]) for proto in graph.node]
    producers = {name: index for index, (_, results) in enumerate(described) for name in results if name}
    inputs, outputs = {value.name for value in model.inputs}, {value.name for value in graph.output}
    weights = {tensor.name: _elements(tensor) for tensor in graph.initializer}
    constants = {"": 0, **weights}  # each constant's element count, as far as it is known without folding
    nodes, paths = [], []
    for name, (proto, results) in zip(distinct_names(graph), described, strict=True):
        node = GraphNode(name, operator_name(proto), gives_output=not outputs.isdisjoint(results))
        if node.operator == "Constant":
            node.constant, node.weights = True, _elements(proto.attribute[0].t) if proto.attribute else 0
        else:
            read = functions.names_read(proto)
            sizes = [constants[value] for value in read if value in constants]
            node.sources = list(dict.fromkeys([producers[value] for value in read if value in producers]))
            node.weights, node.reads_input = max(sizes, default=0), not inputs.isdisjoint(read)
            is_fixed = len(sizes) == len(read) and not node.operator.startswith("Random")
            node.constant = is_fixed or node.operator in _SHAPE_READERS
        if node.constant:
            constants.update(dict.fromkeys(results, node.weights))
        elif known:
            node.shape = ", ".join(dict.fromkeys(_shape_text(known[value]) for value in results if value in known))
        nodes.append(node)
        paths.append(_stated_path(proto, weights))
    return ModelGraph.of(nodes, _completed(paths, nodes))


def _declared_shapes(graph: onnx.GraphProto) -> dict[str, _Dims]:
    values = (*graph.value_info, *graph.output)
    return {value.name: dims for value in values if (dims := declared_dims(value.type.tensor_type)) is not None}


def _shape_text(dims: _Dims) -> str:
    return "×".join(["?" if dim is None else str(dim) for dim in dims]) or "scalar"


def _elements(tensor: onnx.TensorProto) -> int:
    return min(abs(math.prod(tensor.dims[:])), MAX_WEIGHTS)


def _stated_path(node: onnx.NodeProto, weights: Mapping[str, int]) -> ModulePath | None:
    """Returns the module path that the node's metadata, name, weights or output reveal, or None.

    protobuf returns text that is not UTF-8 as bytes, which is why each string goes through `str`.
    """
    metadata = {entry.key: str(entry.value) for entry in entries} if (entries := node.metadata_props) else None
    if metadata and (path := module_paths.path_in_metadata(metadata)) is not None:
        # The dynamo exporter gives a convolution the scope of the batch norm that it has folded into it.
        if node.op_type == "Conv" and "batch_norm" in metadata.get("namespace", ""):
            return _beside(path, _path_of_weights(node, weights))
        return path
    if (path := module_paths.path_in_name(str(node.name))) is not None:
        return path
    # An optimiser renames the nodes that it fuses, but not their weights or their results.
    return _path_of_weights(node, weights) or (module_paths.path_in_name(str(node.output[0])) if node.output else None)


def _path_of_weights(node: onnx.NodeProto, weights: Mapping[str, int]) -> ModulePath | None:
    return next(filter(None, (module_paths.path_of_weight(str(name)) for name in node.input if name in weights)), None)


def _beside(path: ModulePath, sibling: ModulePath | None) -> ModulePath:
    return (*path[:-1], sibling[-1]) if sibling else path


def _completed(stated: Sequence[ModulePath | None], nodes: Sequence[GraphNode]) -> list[ModulePath]:
    """Returns a module path for every node, inferring the missing ones from their neighbours.

    A constant with no known module takes its consumer's. So does a matmul with weights, since often only its bias keeps
    a name.
    """
    paths = list(stated)
    for index in reversed(range(len(nodes))):
        for source in nodes[index].sources:
            if paths[source] is None and (nodes[source].constant or _is_matmul_with_weights(nodes[source])):
                paths[source] = paths[index]
    # Exporters put constants anywhere, so a constant's module says nothing about the nodes around it.
    filled = module_paths.with_gaps_filled([None if node.constant else paths[at] for at, node in enumerate(nodes)])
    return [around if path is None else path for path, around in zip(paths, filled, strict=True)]


def _is_matmul_with_weights(node: GraphNode) -> bool:
    return node.operator == "MatMul" and node.weights > 0
