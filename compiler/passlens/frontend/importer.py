"""Walks an ONNX graph and builds the IR, inferring each shape as it goes."""

from __future__ import annotations

import graphlib
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence

import onnx
from msgspec import Struct

from passlens.errors import LimitError, ModelError, UnsupportedError
from passlens.frontend import functions
from passlens.frontend.call import Call, TensorList
from passlens.frontend.describe import node_label, operator_name
from passlens.frontend.element_types import element_type
from passlens.frontend.limits import MAX_NESTING, MAX_NODES, MAX_RANK, MAX_TENSOR_BYTES
from passlens.frontend.model_file import (
    OLDEST_OPSET,
    ModelFile,
    initializer_names,
    opset_of,
    unsupported_opset,
)
from passlens.frontend.operators import OPERATORS, UNSUPPORTED_REASONS
from passlens.frontend.operators.microsoft import is_defined_by_onnx_runtime
from passlens.frontend.statics import Misfit, Refusal, StaticValues
from passlens.ir import ops
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.symbolic import SizeError, largest
from passlens.ir.types import Shape, TensorType
from passlens.profile.record import ModelInfo
from passlens.profile.text.units import first_few

_NAMES_SHOWN = 3


def refuse_unsupported(info: ModelInfo, with_fallback: bool = False) -> None:
    """Raises one error that names all of the model's unsupported operators, if it has any.

    `with_fallback` says that ONNX Runtime, which runs host segments, lacks them too.
    """
    if not info.unsupported:
        return
    reasons = {name: f": {reason}" for name, reason in UNSUPPORTED_REASONS.items()}
    entries = [
        f"{name} (at {first_few(nodes, _NAMES_SHOWN)}{reasons.get(name, '')})"
        for name, nodes in info.unsupported.items()
    ]
    what = "operators that neither Passlens nor ONNX Runtime has" if with_fallback else "unsupported operators"
    raise UnsupportedError(
        f"{info.name} uses {what}: {'; '.join(entries)}. "
        "Export the model without them, or profile the part before them with --until."
    )


def import_graph(model: ModelFile, shapes: Mapping[str, Shape]) -> Graph:
    """Imports the model for inputs of these shapes, and returns its IR graph."""
    return import_values(model, shapes)[0]


def import_values(
    model: ModelFile, shapes: Mapping[str, Shape], static_values: StaticValues | None = None
) -> tuple[Graph, dict[str, Node]]:
    """Imports the model, and returns its IR graph and the IR node of each value in the main graph."""
    inputs = {}
    for value in model.inputs:
        if value.name in inputs:
            raise ModelError(f"The input '{value.name}' is defined twice. Export the model again.")
        inputs[value.name] = input_node(value, shapes.get(value.name, ()))
    return import_on(model, inputs, static_values)


def import_on(
    model: ModelFile, inputs: Mapping[str, Node], static_values: StaticValues | None = None
) -> tuple[Graph, dict[str, Node]]:
    """Imports the model as `import_values` does, with these nodes as its inputs. They may be computed from others."""
    importer = Importer(model, static_values)
    values = model.initializers()
    for name, node in inputs.items():
        values[name] = importer.adopt(node, (), f"The input '{name}'")
    Scope(importer, values, model.opset, ()).run(model.proto.graph.node)
    outputs = {x.name: _look_up(values, x.name, "The model's output list") for x in model.proto.graph.output}
    for name, node in outputs.items():
        if isinstance(node.op, TensorList):
            raise UnsupportedError(f"The output '{name}' is a sequence. Export the model with tensor outputs.")
    return importer.builder.finish(inputs, outputs), values


def check_definitions(model: ModelFile) -> None:
    """Checks that each value of the main graph is defined exactly once.

    The import checks this too, but it may stop at an unsupported node before it has seen every value.
    """
    graph = model.proto.graph
    defined = {"", *initializer_names(graph), *(value.name for value in graph.input)}
    for node in topological_order(graph.node):
        where = f"Node '{node_label(node)}' ({operator_name(node)})"
        if missing := [name for name in functions.names_read(node) if name not in defined]:
            raise _undefined(missing[0], where)
        if again := [name for name in node.output if name and name in defined]:
            raise _defined_again(again[0], where)
        defined.update(node.output)


def input_node(value: onnx.ValueInfoProto, shape: Shape) -> Node:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"The input '{value.name}' is not a tensor. Export the model with tensor inputs.")
    dtype = element_type(value.type.tensor_type.elem_type, f"The input '{value.name}'")
    return Node(ops.Input(value.name, TensorType(dtype, shape)))


class Importer:
    """The state that all scopes of one import share."""

    def __init__(self, model: ModelFile, static_values: StaticValues | None = None) -> None:
        self.model = model
        self.builder = GraphBuilder()
        self.static_values = static_values or StaticValues()
        self.functions = functions.local_functions(model.proto)
        self.nodes = 0
        self._function_sizes: dict[functions.FunctionKey, int] = {}

    def reserve(self, nodes: int) -> None:
        """Raises LimitError if this many more nodes would exceed MAX_NODES."""
        if self.nodes + nodes > MAX_NODES:
            raise LimitError(
                f"{self.model.name} has more than {MAX_NODES:,} nodes once its functions are inlined and its loops "
                "unrolled, which is the limit. Use fewer steps, or profile a part of it."
            )

    def size(self, nodes: Sequence[onnx.NodeProto], depth: int = 0) -> int:
        """Returns how many nodes these become once local functions are inlined, without inlining them."""
        total = len(nodes)
        for key in map(functions.key_of, nodes) if self.functions and depth <= MAX_NESTING else ():
            if key in self.functions and key not in self._function_sizes:
                self._function_sizes[key] = 0  # a function that calls itself will hit the nesting limit
                self._function_sizes[key] = self.size(self.functions[key].node, depth + 1)
            total += self._function_sizes.get(key, 0)
        return total

    def adopt(self, node: Node, origin: tuple[str, ...], where: str) -> Node:
        """Adds a result to the graph, after checking the limits on its rank and size."""
        if isinstance(node.op, TensorList):
            for item in node.inputs:
                self.adopt(item, origin, where)
            return node
        if node.rank > MAX_RANK or largest(node.type.bytes) > MAX_TENSOR_BYTES:
            raise LimitError(
                f"{where} has a tensor of {node.type}, {largest(node.type.bytes) / 2**30:,.0f} GiB. The limits are "
                f"{MAX_RANK} axes and {MAX_TENSOR_BYTES / 2**30:,.0f} GiB. Check the input dimensions."
            )
        return self.builder.adopt(node, origin)


class Scope(Struct):
    """The values of one graph or function body. `path` names the nodes whose functions or subgraphs enclose it."""

    importer: Importer
    values: MutableMapping[str, Node]
    opset: int
    path: tuple[str, ...]

    def run(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Imports the nodes in topological order, and adds their results to this scope's values."""
        self.importer.reserve(self.importer.size(nodes))
        self.importer.nodes += len(nodes) + 1
        defined = self.values.maps[0] if isinstance(self.values, ChainMap) else self.values
        for node in topological_order(nodes):
            path = (*self.path, node_label(node))
            where = f"Node '{'/'.join(path)}' ({operator_name(node)})"
            inputs = [_look_up(self.values, name, where) if name else None for name in node.input]
            try:
                results = self._call(node, inputs, path)
                if any(node.output[len(results) :]):
                    raise Refusal(
                        f"only its first {len(results)} output(s) can be computed. Export it without the rest"
                    )
            except Refusal as refusal:
                raise refusal.at(where) from None
            except SizeError as error:
                raise error.at(where) from None
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                # Importers compute with unchecked attributes and shapes from the file, so these mean a bad node.
                if self.importer.static_values.is_for_a_range:
                    raise Misfit(f"is not valid at some sizes: {error}").at(where) from error
                if is_defined_by_onnx_runtime(node):
                    raise Refusal(f"{error}. Check the input dimensions").at(where) from error
                raise ModelError(f"{where} is not valid: {error}. Check the input dimensions.") from error
            for name, result in zip(node.output, results, strict=False):
                if name in defined:
                    raise _defined_again(name, where)
                if name and result is not None:
                    self.values[name] = self.importer.adopt(result, path[:1], where)

    def _call(self, node: onnx.NodeProto, inputs: list[Node | None], path: tuple[str, ...]) -> Sequence[Node | None]:
        """Imports one node as a local function, with its operator's importer, or from ONNX's function body."""
        shared = self.importer
        if 0 < shared.model.opset < OLDEST_OPSET:
            raise unsupported_opset(shared.model)
        if len(path) > MAX_NESTING:
            raise LimitError(
                f"Functions and subgraphs nest more than {MAX_NESTING} deep at node '{path[0]}', which is the limit. "
                "Inline them when exporting."
            )
        body = shared.functions.get(functions.key_of(node))
        if body is None:
            if importer := OPERATORS.get(operator_name(node)):
                inner = Scope(shared, self.values, self.opset, path)
                results = importer(Call(node, inputs, self.opset, shared.model, shared.static_values, inner))
                return [results] if isinstance(results, Node) else results
            if (schema := functions.standard_schema(node, self.opset)) is None:
                raise Refusal("Passlens does not have this operator. Export the model without it")
            body = functions.standard_body(schema, node, inputs, self.opset)
        values = {name: operand for name, operand in zip(body.input, inputs, strict=False) if operand}
        nodes = functions.instantiate(body, node, absent=set(body.input) - set(values))
        Scope(shared, values, opset_of(body) or self.opset, path).run(nodes)
        return [values.get(name) for name in body.output]

    def inline(self, graph: onnx.GraphProto, arguments: Sequence[Node]) -> list[Node]:
        """Imports a subgraph, which may read this scope's values, and returns its outputs."""
        own = self.importer.model.initializers(graph)
        names = [value.name for value in graph.input if value.name not in own]
        ops.require(len(names) == len(arguments), f"its subgraph takes {len(names)} values, not {len(arguments)}")
        values = ChainMap(own | dict(zip(names, arguments, strict=True)), self.values)
        Scope(self.importer, values, self.opset, self.path).run(graph.node)
        return [_look_up(values, value.name, f"The subgraph of '{self.path[-1]}'") for value in graph.output]

    def reserve(self, nodes: int) -> None:
        self.importer.reserve(nodes)


def _look_up(scope: Mapping[str, Node], name: str, where: str) -> Node:
    if name not in scope:
        raise _undefined(name, where)
    return scope[name]


def _undefined(name: str, where: str) -> ModelError:
    return ModelError(f"{where} reads '{name}', which nothing defines. Export the model again.")


def _defined_again(name: str, where: str) -> ModelError:
    return ModelError(f"{where} defines '{name}', which is already defined. Export the model again.")


def topological_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """Returns the nodes with producers before consumers. The file's order is kept if it is already valid."""
    producers = {name: number for number, node in reversed(list(enumerate(nodes))) for name in node.output if name}
    needs = {
        number: [producers[name] for name in functions.names_read(node) if name in producers]
        for number, node in enumerate(nodes)
    }
    if all(producer < number for number, needed in needs.items() for producer in needed):
        return nodes
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(node_label(nodes[number]) for number in error.args[1])
        raise ModelError(f"The graph has a cycle: {cycle}. Export the model again.") from None
