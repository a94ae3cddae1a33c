"""A float model's graph at the opset that a form needs, from which edited copies are assembled.

The weights stay in the model's files, so a copy costs little whatever the model's size.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx
from msgspec.structs import replace
from onnx import helper

from passlens.errors import UnsupportedError
from passlens.frontend.describe import attributes_of, distinct_names, operator_name
from passlens.frontend.external_data import external_tensors
from passlens.frontend.functions import inlined, names_read, with_nested
from passlens.frontend.importer import topological_order
from passlens.frontend.model_file import ModelFile
from passlens.ir.types import Array

Stored = tuple[onnx.TensorProto, memoryview | None]  # an initializer, and its data unless it holds that itself
_SMALL_ELEMENTS = 1024  # shape inference may need the values of a tensor up to this size
_SCALES_BY_CHANNEL = 21  # from this opset on, a GroupNormalization has a scale for each channel


@dataclass(frozen=True)
class Edit:
    """Makes a node read another tensor."""

    node: str
    position: int
    tensor: str


class FloatGraph:
    """The main graph of a float model, whose nodes have distinct names, and the nodes and weights added to it."""

    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self._stored: dict[str, Stored] = {each[0].name: each for each in model.stored_initializers()}
        self._added: dict[str, onnx.NodeProto] = {}  # by the name of the result
        self._proto = _without_initializers(model)
        if self._proto.functions:
            try:
                self._proto = inlined(self._proto, convert_version=True)
            except (RuntimeError, onnx.checker.ValidationError) as error:
                raise UnsupportedError(
                    f"ONNX cannot inline the functions of {model.name}: {_cause(error)}. "
                    "Export it without functions, or with functions of the model's own opset."
                ) from None
        self._index()

    def _index(self) -> None:
        graph = self._proto.graph
        for node, name in zip(graph.node, distinct_names(graph), strict=True):
            node.name = name
        self.nodes = list(topological_order(graph.node))
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.readers: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in names_read(node):
                self.readers[name].append(node)
        self._names = {name for node in with_nested(self.nodes) for name in (node.name, *node.input, *node.output)}

    def upgrade(self, opset: int) -> None:
        """Converts the graph to this opset, unless it has that or a later one."""
        if self.model.opset >= opset:
            return
        old, light = self._proto, copy.deepcopy(self._proto)
        del light.graph.node[:]
        for node in self.nodes:
            is_by_group = operator_name(node) == "GroupNormalization" and self.model.opset < _SCALES_BY_CHANNEL <= opset
            light.graph.node.extend(self._as_instance_norm(node) if is_by_group else [node])
        for tensor, raw in self._stored.values():
            if math.prod(tensor.dims) > _SMALL_ELEMENTS:
                light.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            else:
                light.graph.initializer.append(tensor)
                self.model.embed_data(light.graph.initializer[-1], raw)
        light.ir_version = max(light.ir_version, 4)  # before that, each initializer is an input too
        try:
            new = onnx.version_converter.convert_version(light, opset)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            raise UnsupportedError(
                f"This form needs opset {opset}, and ONNX cannot convert {self.model.name} from opset "
                f"{self.model.opset}: {_cause(error)}. Export it with opset {opset}."
            ) from None
        self._stored = {tensor.name: (tensor, None) for tensor in new.graph.initializer} | self._stored
        # The converter drops metadata, which names each node's layer.
        notes = {node.name: node.metadata_props for node in old.graph.node}
        for node in new.graph.node:
            if not node.metadata_props:
                node.metadata_props.extend(notes.get(node.name, ()))
        self._proto = copy.deepcopy(old)
        del self._proto.graph.node[:], self._proto.opset_import[:]
        self._proto.graph.node.extend(new.graph.node)
        self._proto.opset_import.extend(new.opset_import)
        self._proto.ir_version = max(old.ir_version, helper.find_min_ir_version_for(new.opset_import, True))
        self._index()

    def _as_instance_norm(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Spells out a group norm with a scale for each group, which ONNX's converter leaves unexpanded."""
        (x, scale, bias), name = node.input, self.new_name(f"{node.name} groups")
        attributes = attributes_of(node)
        epsilon = attributes.get("epsilon", 1e-5)
        return [
            helper.make_node("Constant", [], [f"{name}/sizes"], value_ints=[0, attributes["num_groups"], -1]),
            helper.make_node("Reshape", [x, f"{name}/sizes"], [name]),
            helper.make_node("InstanceNormalization", [name, scale, bias], [f"{name}/y"], node.name, epsilon=epsilon),
            helper.make_node("Shape", [x], [f"{name}/shape"]),
            helper.make_node("Reshape", [f"{name}/y", f"{name}/shape"], node.output),
        ]

    def stored(self, name: str) -> Array | None:
        """Returns the value of an initializer, or None if there is none of this name."""
        return self.model.array(*self._stored[name]) if name in self._stored else None

    def new_name(self, wanted: str) -> str:
        """Returns a name that no other name starts with."""
        name, number = wanted, 1
        while any(each.startswith(name) for each in self._names):
            name = f"{wanted}{(number := number + 1)}"
        self._names.add(name)
        return name

    def add(self, nodes: Iterable[onnx.NodeProto], initializers: Iterable[onnx.TensorProto] = ()) -> None:
        """Keeps nodes and initializers, which become part of each copy that reads them."""
        self._added |= {node.output[0]: node for node in nodes}
        for tensor in initializers:
            raw = memoryview(tensor.raw_data) if tensor.HasField("raw_data") else None
            header = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            self._stored[tensor.name] = (tensor, None) if raw is None else (header, raw)

    def edited(self, edits: Iterable[Edit] = (), outputs: Sequence[str] | None = None) -> ModelFile:
        """Returns a copy with these edits, and perhaps other outputs. It holds nothing that no output needs."""
        changes: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for edit in edits:
            changes[edit.node][edit.position] = edit.tensor
        proto = copy.deepcopy(self._proto)
        graph = proto.graph
        if outputs is not None:
            del graph.output[:]
            graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        results = [value.name for value in graph.output]
        nodes, needed = _needed(self._in_order(changes, results), results)
        stored = [each for name, each in self._stored.items() if name in needed]
        known = [value for value in self._proto.graph.value_info if value.name in needed]
        del graph.node[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.value_info.extend(known)
        graph.initializer.extend(tensor for tensor, _ in stored)
        proto.ir_version = max(proto.ir_version, 4)
        return replace(self.model, proto=proto, raw_data=[raw for _, raw in stored])

    def _in_order(self, changes: Mapping[str, Mapping[int, str]], results: Sequence[str]) -> list[onnx.NodeProto]:
        """Returns the edited nodes, each after the added nodes that it reads."""
        nodes: list[onnx.NodeProto] = []
        waiting = dict(self._added)

        def place_sources(names: Iterable[str]) -> None:
            for name in names:
                if source := waiting.pop(name, None):
                    place_sources(source.input)
                    nodes.append(source)

        for node in self.nodes:
            if node.name in changes:
                node = copy.deepcopy(node)
                for position, tensor in changes[node.name].items():
                    node.input[position] = tensor
                place_sources(node.input)
            nodes.append(node)
        place_sources(results)
        return nodes


def _cause(error: Exception) -> str:
    """Returns the message of one of ONNX's assertions, without its place in the source."""
    return str(error).rpartition("failed: ")[2].strip().removesuffix(".")


def _without_initializers(model: ModelFile) -> onnx.ModelProto:
    """Returns a copy of the model without the main graph's initializers. All other tensors hold their data."""
    proto = copy.deepcopy(model.proto)
    del proto.graph.initializer[:], proto.graph.input[:]
    proto.graph.input.extend(model.inputs)
    for tensor in external_tensors(proto):
        model.embed_data(tensor, None)
    return proto


def _needed(nodes: Sequence[onnx.NodeProto], results: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Returns the nodes that the results depend on, and the names of all that they read."""
    kept, needed = [], set(results)
    for node in reversed(nodes):
        if not needed.isdisjoint(filter(None, node.output)):
            kept.append(node)
            needed.update(names_read(node))
    return kept[::-1], needed
