"""Walks an ONNX graph and builds the IR, inferring each shape as it goes."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence

import onnx

from passlens.errors import ModelError, UnsupportedError
from passlens.frontend import functions
from passlens.frontend.call import Call, Refusal, StaticValues
from passlens.frontend.describe import node_label, operator_name
from passlens.frontend.model_file import ModelFile, element_type, opset_of
from passlens.frontend.operators import OPERATORS
from passlens.ir import build, ops
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.types import Shape, TensorType
from passlens.profile.record import ModelInfo

MAX_FUNCTION_DEPTH = 64
_NAMES_SHOWN = 3


def refuse_unsupported(info: ModelInfo) -> None:
    """Names every unsupported operator at once."""
    if not info.unsupported:
        return
    entries = [
        f"{name} (at {', '.join(nodes[:_NAMES_SHOWN])}{f' and {more} more' if more > 0 else ''})"
        for name, nodes in info.unsupported.items()
        for more in [len(nodes) - _NAMES_SHOWN]
    ]
    raise UnsupportedError(
        f"{info.name} uses unsupported operators: {'; '.join(entries)}. "
        "Export the model without them, or cut it before those nodes with onnx.utils.extract_model."
    )


def import_graph(model: ModelFile, shapes: Mapping[str, Shape]) -> Graph:
    """The model's graph, for inputs of these shapes."""
    importer = _Importer(model)
    scope = {name: build.constant(array) for name, array in model.initializers().items()}
    inputs = {}
    for value in model.inputs:
        if not value.type.HasField("tensor_type"):
            raise UnsupportedError(f"The input '{value.name}' is no tensor. Export the model with tensor inputs.")
        dtype = element_type(value.type.tensor_type.elem_type, f"The input '{value.name}'")
        node = Node(ops.Input(value.name, TensorType(dtype, shapes[value.name])))
        inputs[value.name] = scope[value.name] = importer.builder.adopt(node)
    importer.run(model.proto.graph.node, scope, model.opset, ())
    outputs = {value.name: _look_up(scope, value.name, "The model's output list") for value in model.proto.graph.output}
    return importer.builder.finish(inputs, outputs)


class _Importer:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.builder = GraphBuilder()
        self._static_values = StaticValues()
        self._functions = functions.local_functions(model.proto)

    def run(self, nodes: Sequence[onnx.NodeProto], scope: dict[str, Node], opset: int, path: tuple[str, ...]) -> None:
        """Imports nodes into a scope. `path` names the calls that led here."""
        for node in _in_order(nodes):
            label = node_label(node)
            where = f"Node '{'/'.join((*path, label))}' ({operator_name(node)})"
            inputs = [_look_up(scope, name, where) if name else None for name in node.input]
            try:
                results = self._call(Call(node, inputs, opset, self.model, self._static_values), (*path, label))
                if any(node.output[len(results) :]):
                    raise Refusal(
                        f"only its first {len(results)} output(s) can be computed. Export it without the rest"
                    )
            except Refusal as refusal:
                raise UnsupportedError(f"{where} is unsupported: {refusal}.") from None
            except (ValueError, IndexError, ZeroDivisionError) as error:
                # Operators do their arithmetic on whatever attributes and shapes the file gives them.
                raise ModelError(f"{where} is not valid: {error}. Check the input dimensions.") from error
            for name, result in zip(node.output, results, strict=False):
                if name in scope:
                    raise ModelError(f"{where} defines '{name}', which is already defined. Export the model again.")
                if name and result is not None:
                    scope[name] = self.builder.adopt(result, (*path, label)[:1])

    def _call(self, call: Call, path: tuple[str, ...]) -> Sequence[Node | None]:
        node = call.node
        body = self._functions.get(functions.key_of(node))
        if body is None:
            if importer := OPERATORS.get(operator_name(node)):
                results = importer(call)
                return [results] if isinstance(results, Node) else results
            if (schema := functions.standard_schema(node, call.opset)) is None:
                raise Refusal("Passlens does not have this operator. Export the model without it")
            body = functions.standard_body(schema, node, call.inputs, call.opset)
        if len(path) > MAX_FUNCTION_DEPTH:
            raise Refusal(f"functions nest more than {MAX_FUNCTION_DEPTH} deep. Inline them when exporting")
        scope = {name: operand for name, operand in zip(body.input, call.inputs, strict=False) if operand}
        nodes = functions.with_attributes(body, node)
        absent = set(body.input) - set(scope)
        for inner in nodes:
            inner.input[:] = ["" if name in absent else name for name in inner.input]
        self.run(nodes, scope, opset_of(body) or call.opset, path)
        return [scope.get(name) for name in body.output]


def _look_up(scope: Mapping[str, Node], name: str, where: str) -> Node:
    if name not in scope:
        raise ModelError(f"{where} reads '{name}', which nothing defines. Export the model again.")
    return scope[name]


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """The nodes with producers before consumers. The file's order is kept when it is such an order."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: [producers[name] for name in node.input if name in producers] for number, node in enumerate(nodes)}
    if all(producer < number for number, needed in needs.items() for producer in needed):
        return nodes
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(node_label(nodes[number]) for number in error.args[1])
        raise ModelError(f"The graph has a cycle: {cycle}. Export the model again.") from None
