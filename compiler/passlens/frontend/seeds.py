"""Gives a model's random nodes seeds, so that a program and its reference draw the same random numbers.

A seed depends only on the output names of its node and of the calls and subgraphs that enclose it. No two nodes get the
same seed. That holds for two calls of one function too, since each call gets a copy of the function.
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterable, Iterator

import onnx
from msgspec.structs import replace

from passlens.errors import LimitError
from passlens.frontend import functions
from passlens.frontend.describe import node_label
from passlens.frontend.limits import MAX_NESTING, MAX_NODES
from passlens.frontend.model_file import ModelFile

_RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_SEEDS = 1 << 24  # a seed is a float32, which holds integers exactly up to here


def seed(model: onnx.ModelProto) -> None:
    """Gives a seed to each random node that has none."""
    _Seeder(model).seed(model.graph.node, ())


def seeded(model: ModelFile) -> ModelFile:
    """Returns the model with its random nodes seeded. The given model is not changed."""
    if not _Seeder(model.proto).lacks_seed(model.proto.graph.node):
        return model
    seed(proto := copy.deepcopy(model.proto))
    return replace(model, proto=proto)


class _Seeder:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._functions = model, functions.local_functions(model)
        self._seeds: set[int] = set()
        self._copied_nodes = 0

    def lacks_seed(self, nodes: Iterable[onnx.NodeProto]) -> bool:
        """Returns whether a seed may be missing in these nodes, their subgraphs or the functions that they call."""
        unvisited, pending = dict(self._functions), list(nodes)
        while pending:
            if body := unvisited.pop(functions.key_of(node := pending.pop()), None):
                pending += body.node
            elif _lacks_seed(node):
                return True
            pending += (inner for _, graph in _graphs(node) for inner in graph.node)
        return False

    def seed(self, nodes: Iterable[onnx.NodeProto], path: tuple[str, ...]) -> None:
        for node in nodes:
            name = next(filter(None, node.output), "")
            if body := self._functions.get(functions.key_of(node)):
                if self.lacks_seed([node]):
                    self.seed(self._own_copy(body, node, len(path)).node, (*path, name))
            elif _lacks_seed(node):
                number = self._new_seed("/".join((*path, name)))
                node.attribute.append(
                    onnx.helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
                )
            for attribute, graph in _graphs(node):
                self.seed(graph.node, (*path, f"{name}/{attribute}"))

    def _own_copy(self, body: onnx.FunctionProto, call: onnx.NodeProto, depth: int) -> onnx.FunctionProto:
        """Makes the node call a copy of the function that has its attributes filled in."""
        self._copied_nodes += len(body.node)
        if depth > MAX_NESTING or self._copied_nodes > MAX_NODES:
            raise LimitError(
                f"The function '{body.name}' draws random numbers, and its calls nest more than {MAX_NESTING} deep or "
                f"have more than {MAX_NODES:,} nodes, which are the limits. Inline them when exporting."
            )
        own: onnx.FunctionProto = self._model.functions.add()
        own.CopyFrom(body)
        del own.node[:]
        own.node.extend(functions.instantiate(body, call, absent=set()))
        call.name = node_label(call)
        own.name = call.op_type = f"{body.name} (call {len(self._model.functions)})"
        return own

    def _new_seed(self, path: str) -> int:
        number = zlib.crc32(path.encode()) % _SEEDS
        while number in self._seeds:
            number = (number + 1) % _SEEDS
        self._seeds.add(number)
        return number


def _graphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """Yields a node's subgraphs by attribute name. Unlike `functions.subgraphs`, it covers host-only operators."""
    return ((attribute.name, attribute.g) for attribute in node.attribute if attribute.HasField("g"))


def _lacks_seed(node: onnx.NodeProto) -> bool:
    """Returns whether the node may be random and has no seed.

    A seed that refers to a function's attribute does not count, since a call may omit that attribute.
    """
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2])
    has_seed = any(attribute.name == "seed" and not attribute.ref_attr_name for attribute in node.attribute)
    return (may_train or node.op_type in _RANDOM_OPERATORS) and not has_seed
