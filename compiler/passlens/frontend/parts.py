"""Extracts parts of a model. A part is a model of its own that shares the whole model's weights."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Iterable, Mapping, Sequence

import onnx
from msgspec.structs import replace

from passlens.errors import OptionError
from passlens.frontend import functions
from passlens.frontend.describe import node_label
from passlens.frontend.importer import topological_order
from passlens.frontend.model_file import ModelFile
from passlens.ir.types import Array


def needed_for(names: Iterable[str], nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Returns the nodes that the named values are computed from. `nodes` must be in topological order."""
    wanted, found = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(filter(None, node.output)):
            found.append(node)
            wanted.update(functions.names_read(node))
    return found[::-1]


def part_of(
    model: ModelFile,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str],
    constants: Iterable[onnx.TensorProto] = (),
) -> ModelFile:
    """Returns a model made of these nodes, with the initializers and extra `constants` that they read."""
    whole, read = model.proto, {*outputs, *(name for node in nodes for name in functions.names_read(node))}
    kept = [(x, raw) for x, raw in (*model.stored_initializers(), *((x, None) for x in constants)) if x.name in read]
    graph = onnx.helper.make_graph(
        nodes,
        whole.graph.name or "model",
        inputs,
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
        [tensor for tensor, _ in kept],
        sparse_initializer=[x for x in whole.graph.sparse_initializer if x.values.name in read],
    )
    # Before IR version 4, every initializer had to be an input too.
    versions = {"ir_version": max(whole.ir_version, 4), "opset_imports": whole.opset_import}
    proto = onnx.helper.make_model(graph, functions=whole.functions, **versions)
    return replace(model, proto=proto, raw_data=[raw for _, raw in kept])


def with_constants(model: ModelFile, values: Mapping[str, Array]) -> ModelFile:
    """Returns the model with these inputs replaced by constants."""
    graph, inputs = model.proto.graph, [value for value in model.inputs if value.name not in values]
    constants = [onnx.numpy_helper.from_array(value, name) for name, value in values.items()]
    return part_of(model, graph.node, inputs, [value.name for value in graph.output], constants)


def until(model: ModelFile, name: str | None) -> ModelFile:
    """Returns the model cut after a node or tensor of its main graph. All its inputs are kept."""
    if name is None:
        return model
    nodes = topological_order(model.proto.graph.node)
    ends = {node_label(node): list(filter(None, node.output)) for node in nodes}
    ends |= {output: [output] for node in nodes for output in node.output if output}
    if name not in ends:
        close = difflib.get_close_matches(name, ends, 3)
        remedy = f"Did you mean {' or '.join(map(repr, close))}?" if close else "The window's graph has their names."
        raise OptionError(f"No node of {model.name} is named '{name}' or computes a tensor of that name. {remedy}")
    return replace(part_of(model, needed_for(ends[name], nodes), model.inputs, ends[name]), end=name)


def inlined_branch(node: onnx.NodeProto, condition: bool) -> list[onnx.NodeProto]:
    """Returns the nodes that replace an If node when its condition has this value."""
    branch = next(x.g for x in node.attribute if x.name == ("then_branch" if condition else "else_branch"))
    make = onnx.helper.make_node
    nodes = [make("Constant", [], [x.name], value=x) for x in branch.initializer]
    nodes += [make("Constant", [], [x.values.name], sparse_value=x) for x in branch.sparse_initializer]
    nodes += map(copy.deepcopy, topological_order(branch.node))
    return _in_place_of(node, nodes, {}, [value.name for value in branch.output])


def inlined_function(body: onnx.FunctionProto, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Returns the nodes that replace this call of a local function."""
    arguments = {name: given for name, given in zip(body.input, node.input, strict=False) if given}
    nodes = functions.instantiate(body, node, absent=set(body.input) - set(arguments))
    return _in_place_of(node, topological_order(nodes), arguments, body.output)


def _in_place_of(
    node: onnx.NodeProto, nodes: Sequence[onnx.NodeProto], arguments: Mapping[str, str], results: Sequence[str]
) -> list[onnx.NodeProto]:
    """Makes the names of inlined values unique, and connects their results to the replaced node's outputs."""
    prefix, label = next(filter(None, node.output)), node_label(node)
    renamed = {name: f"{prefix}/{name}" for inner in nodes for name in inner.output if name} | dict(arguments)
    for inner in nodes:
        inner.name = f"{label}/{node_label(inner)}"
    for inner in functions.with_nested(nodes):
        inner.input[:] = [renamed.get(name, name) for name in inner.input]
        inner.output[:] = [renamed.get(name, name) for name in inner.output]
        for graph in functions.subgraphs(inner):
            for value in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
                value.name = renamed.get(value.name, value.name)
    pairs = [(renamed.get(result, result), name) for result, name in zip(results, node.output, strict=False) if name]
    return [*nodes, *(onnx.helper.make_node("Identity", [result], [name], label) for result, name in pairs)]
