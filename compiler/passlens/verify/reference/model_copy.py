"""A copy of an ONNX model that can be edited and given to a reference, whatever the size of its weights."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper

from passlens.frontend.external_data import external_tensors
from passlens.frontend.functions import inlined, subgraphs
from passlens.frontend.model_file import ModelFile
from passlens.ir.graph import Node
from passlens.ir.types import Array, Shape

FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_FED_ELEMENTS = 1 << 16
_MOST_COPIED_ELEMENTS = 1 << 30


class ModelCopy:
    """An editable copy of a model, whose large float weights are inputs that are fed from the mapped file.

    ONNX Runtime then neither copies nor repacks those weights, which would cost more than the one inference that they
    are for. The copy also stays below protobuf's limit of 2 GiB. `values` maps the model's tensor names to IR nodes,
    where they are known.
    """

    def __init__(self, model: ModelFile, values: Mapping[str, Node] | None = None) -> None:
        self.opset, self.folder, self._values = model.opset, model.path and model.path.parent, values or {}
        self.needs_one_thread = False  # set if a result depends on the order of updates
        self.weights: dict[str, Array] = {}
        self.types: dict[str, int] = {}  # the element types of the tensors that existed when the last edit began
        self._numbers = itertools.count()
        self.proto = copy.deepcopy(model.proto)
        self.proto.ir_version = max(self.proto.ir_version, 4)  # before that, each initializer is an input too
        self.graph = self.proto.graph
        self._take_weights(model)
        self._source = model if any(external_tensors(self.proto)) else None

    def check_files(self) -> None:
        """Raises FileChanged if an external weight file that ONNX Runtime reads itself has been overwritten."""
        if self._source:
            self._source.check_paths()

    def _take_weights(self, model: ModelFile) -> None:
        tensors, declared = model.proto.graph.initializer, {value.name for value in self.graph.input}
        # Quantised weights that do not fit one protobuf message stay in their files, where ONNX Runtime reads them.
        too_many = sum(math.prod(x.dims) for x in tensors if x.data_type not in FLOAT_TYPES) > _MOST_COPIED_ELEMENTS
        del self.graph.initializer[:]
        for tensor, raw in itertools.zip_longest(tensors, model.raw_data):
            is_large = math.prod(tensor.dims) >= _FED_ELEMENTS
            if is_large and tensor.data_type in FLOAT_TYPES:
                self.weights[tensor.name] = model.array(tensor, raw)
                if tensor.name not in declared:
                    self.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                continue
            self.graph.initializer.append(tensor)
            if not (is_large and too_many and tensor.data_location == TensorProto.EXTERNAL):
                model.embed_data(self.graph.initializer[-1], raw)

    def infer_types(self) -> dict[str, int]:
        """Returns the element type of each tensor for which it can be inferred."""
        try:
            graph = onnx.shape_inference.infer_shapes(self._without_large_weights()).graph
        except onnx.shape_inference.InferenceError:
            graph = self.graph
        found = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
        found |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        imported = {name: helper.np_dtype_to_tensor_dtype(node.dtype.numpy) for name, node in self._values.items()}
        return imported | {name: code for name, code in found.items() if code}

    def _without_large_weights(self) -> onnx.ModelProto:
        """Returns the model with its large initializers as inputs, since inference copies a model several times."""
        graph, declared = self.graph, {value.name for value in self.graph.input}
        small = [x for x in graph.initializer if math.prod(x.dims) < _FED_ELEMENTS]
        large = [x for x in graph.initializer if math.prod(x.dims) >= _FED_ELEMENTS and x.name not in declared]
        inputs = [*graph.input, *(helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in large)]
        light = helper.make_graph(graph.node, graph.name, inputs, graph.output, small, value_info=graph.value_info)
        light.sparse_initializer.extend(graph.sparse_initializer)
        proto = self.proto
        return helper.make_model(
            light, ir_version=proto.ir_version, opset_imports=proto.opset_import, functions=proto.functions
        )

    def shape(self, name: str) -> Shape | None:
        return self._values[name].shape if name in self._values else None

    def edit(self, change: Callable[[onnx.NodeProto], None]) -> None:
        """Calls `change` on each node of the main graph. It must `keep` the node, or `add` others in its place."""
        self.types = self.infer_types()
        self._replace_nodes(change)

    def edit_with_subgraphs(self, change: Callable[[onnx.NodeProto], None]) -> None:
        """Edits like `edit`, and also in the bodies of If, Loop and Scan. `types` lacks the tensors of those."""

        def visit(node: onnx.NodeProto) -> None:
            outer = self.graph
            for body in subgraphs(node):
                self.graph = body
                self._replace_nodes(visit)
            self.graph = outer
            change(node)

        self.edit(visit)

    def _replace_nodes(self, change: Callable[[onnx.NodeProto], None]) -> None:
        nodes = [copy.deepcopy(node) for node in self.graph.node]
        del self.graph.node[:]
        for node in nodes:
            change(node)

    def inline_functions(self) -> None:
        """Replaces each call of one of the model's own functions by its body."""
        if self.proto.functions:
            self.proto = inlined(self.proto)
            self.graph = self.proto.graph

    def keep(self, node: onnx.NodeProto) -> None:
        self.graph.node.append(node)

    def add(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Appends a node, and returns the name of its result."""
        output = output or self.new_name()
        self.keep(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def cast(self, name: str, element_type: int) -> str:
        """Returns the name of a tensor from before the edit, converted to this type if it has another."""
        return name if self.types.get(name) == element_type else self.add("Cast", name, to=element_type)

    def remove_unread(self, names: Collection[str]) -> None:
        """Removes the nodes that compute these tensors, unless something reads them. Each must have one result."""
        unread = set(names).difference(_read_names(self.graph))
        for at in reversed(range(len(self.graph.node))):
            if not unread.isdisjoint(self.graph.node[at].output):
                del self.graph.node[at]

    def constant(self, value: ArrayLike, element_type: int = TensorProto.INT64) -> str:
        array, name = np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(element_type)), self.new_name()
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def expose(self, *names: str) -> None:
        """Adds these tensors to the graph's outputs."""
        extra = set(names) - {value.name for value in self.graph.output}
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(extra)))

    def new_name(self) -> str:
        return f"passlens reference {next(self._numbers)}"


def _read_names(graph: onnx.GraphProto) -> Iterator[str]:
    """Yields the graph's outputs and the inputs of its nodes, with those of its subgraphs."""
    yield from (value.name for value in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            for subgraph in (attribute.g, *attribute.graphs):
                yield from _read_names(subgraph)


def set_attributes(node: onnx.NodeProto, **changes: Any) -> None:
    """Sets attributes of the node. A value of None removes the attribute."""
    kept = [attribute for attribute in node.attribute if attribute.name not in changes]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(k, v) for k, v in changes.items() if v is not None)])
