"""A model's ONNX nodes, their edges and their modules, as a run records them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import msgspec

ModulePath = tuple[str, ...]  # from the outermost module; empty for the model itself
MAX_WEIGHTS = 1 << 48
MAX_DEPTH = 32  # the longest module path; deeper modules are merged into their parent


class GraphNode(msgspec.Struct, omit_defaults=True):
    """One ONNX node."""

    name: str
    operator: str
    module: int = 0  # an index into the graph's modules
    sources: list[int] = msgspec.field(default_factory=list)  # the indices of the nodes whose results it reads
    weights: Annotated[int, msgspec.Meta(ge=0, le=MAX_WEIGHTS)] = 0  # the size of its largest constant operand
    constant: bool = False  # its result follows from weights and shapes alone
    reads_input: bool = False
    gives_output: bool = False
    shape: str = ""  # the shapes of its results, as the graph shows them; empty if it is constant, or none is known


@dataclass
class ModelGraph:
    """The nodes of a model, and the paths of the modules that they belong to."""

    nodes: list[GraphNode]  # in the model's order
    modules: list[ModulePath]

    def __post_init__(self) -> None:
        sources = {source for node in self.nodes for source in node.sources}
        modules = {node.module for node in self.nodes}
        if not sources.issubset(range(len(self.nodes))) or not modules.issubset(range(len(self.modules))):
            raise ValueError("A node refers to a node or a module that the graph lacks")
        if any(len(path) > MAX_DEPTH for path in self.modules):
            raise ValueError(f"A module lies more than {MAX_DEPTH} deep")

    @classmethod
    def of(cls, nodes: list[GraphNode], paths: list[ModulePath]) -> ModelGraph:
        """Builds a graph from nodes and the module path of each."""
        places: dict[ModulePath, int] = {}
        for node, path in zip(nodes, paths, strict=True):
            node.module = places.setdefault(path[:MAX_DEPTH], len(places))
        return cls(nodes, list(places))
