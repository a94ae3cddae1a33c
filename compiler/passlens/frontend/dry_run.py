"""Imports a model's nodes one at a time, to find out which of them Passlens can compile."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping

import onnx

from passlens.errors import LimitError, UnsupportedError
from passlens.frontend import functions
from passlens.frontend.call import TensorList
from passlens.frontend.describe import node_label
from passlens.frontend.importer import Importer, Scope, input_node, topological_order
from passlens.frontend.model_file import ModelFile
from passlens.frontend.statics import StaticValues
from passlens.ir import build
from passlens.ir.graph import Graph, Node
from passlens.ir.types import Array, Shape


class DryRun:
    """An import that adds one node at a time, and can continue after a node that Passlens refuses."""

    def __init__(self, model: ModelFile, static_values: StaticValues | None = None) -> None:
        self.values: dict[str, Node] = {}
        self._model, self._importer = model, Importer(model, static_values)
        self._inputs: dict[str, Node] = {}
        self._unsupported: dict[str, str] = {}  # for each value of an unsupported type, the error message
        for tensor, raw in model.stored_initializers():
            try:
                self.values[tensor.name] = model.constant(tensor, raw)
            except UnsupportedError as error:
                self._unsupported[tensor.name] = str(error)
        for sparse in model.proto.graph.sparse_initializer:
            self.values[sparse.values.name] = build.constant(model.dense(sparse))

    def declare(self, value: onnx.ValueInfoProto, shape: Shape) -> None:
        """Adds an input of the given shape."""
        try:
            self._inputs[value.name] = self.values[value.name] = input_node(value, shape)
        except UnsupportedError as error:
            self._unsupported[value.name] = str(error)

    def fix(self, name: str, value: Array) -> None:
        """Makes an input a constant for the nodes that follow."""
        self.values[name] = build.constant(value, self.values[name].dtype)

    def can_add(self, node: onnx.NodeProto) -> bool:
        """Returns whether every value that the node reads has been defined."""
        return all(name in self.values or name in self._unsupported for name in functions.names_read(node) if name)

    def add(self, node: onnx.NodeProto) -> None:
        """Imports a node. Raises UnsupportedError if it is refused, and then defines none of its outputs."""
        self.require(functions.names_read(node))
        results: dict[str, Node] = {}
        Scope(self._importer, ChainMap(results, self.values), self._model.opset, ()).run([node])
        self.values |= results

    def require(self, names: Iterable[str]) -> None:
        """Raises UnsupportedError if one of these values has a type that Passlens does not support."""
        if unsupported := [name for name in names if name in self._unsupported]:
            raise UnsupportedError(self._unsupported[unsupported[0]])

    def known(self, name: str) -> Array | None:
        """Returns the named value if it has been imported and depends on no input data, or else None."""
        return self._importer.static_values.get(self.values[name]) if name in self.values else None

    def is_sequence(self, name: str) -> bool:
        return name in self.values and isinstance(self.values[name].op, TensorList)

    def operands_behind(self, node: onnx.NodeProto, value: Node) -> list[str]:
        """Returns the node's data-dependent inputs from which `value`, an IR node inside it, is computed."""
        operands = {self.values[name]: name for name in functions.names_read(node) if name in self.values}
        found, seen, pending = [], {value}, [value]
        while pending:
            if (each := pending.pop()) not in operands:
                pending += [operand for operand in each.inputs if operand not in seen]
                seen.update(each.inputs)
            elif self._importer.static_values.sources(each):
                found.append(operands[each])
        return list(dict.fromkeys(found))

    def graph(self) -> Graph:
        """Returns a graph of everything imported so far. It has no outputs."""
        return self._importer.builder.finish(self._inputs, {})


def import_reachable(
    model: ModelFile, shapes: Mapping[str, Shape], fixed: Mapping[str, Array]
) -> tuple[Graph, dict[str, str]]:
    """Imports every node that does not depend on a refused one.

    Returns the graph, and the reason for each refused node by its label. The inputs in `fixed` become constants.
    """
    dry_run, refused = DryRun(model), {}
    for value in model.inputs:
        dry_run.declare(value, shapes.get(value.name, ()))
    for name in fixed.keys() & dry_run.values.keys():
        dry_run.fix(name, fixed[name])
    for node in filter(dry_run.can_add, topological_order(model.proto.graph.node)):
        try:
            dry_run.add(node)
        except LimitError:
            raise
        except UnsupportedError as error:
            refused[node_label(node)] = cause_of(error)
    return dry_run.graph(), refused


def cause_of(error: UnsupportedError) -> str:
    """Returns the cause in an error's message, without the node's name and the remedy."""
    cause = str(error).rpartition(" is unsupported: ")[2].split(". ")[0].removesuffix(".")
    return cause.replace("The ", "the ", 1) if cause.startswith("The ") else cause
