"""Matches the nodes of Dynamo's graphs with those of the ONNX export, so that all compilers have the same layers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from passlens.compilers.torch.output_code import Call, is_matmul
from passlens.profile.analysis.attribution import Work, work_of
from passlens.profile.analysis.module_paths import path_of_scopes
from passlens.profile.record.model_graph import GraphNode, ModelGraph, ModulePath

_REDUCTION = re.compile(r"(?<!batch_)norm|softmax|pool|^(sum|mean|a?max|a?min|var|std|topk|argm..|cumsum|sort)$")
_VIEW = re.compile(
    r"view.*|reshape.*|transpose|permute|flatten|(un)?squeeze|expand.*|contiguous|clone|to|getitem|split"
)

Key = tuple[str, str]  # a compile id, and the name of a node in its graph
Matches = dict[Key, list[str]]  # the names of nodes in the run's graph


class Node(msgspec.Struct):
    """A node of Dynamo's graph."""

    name: str
    operator: str
    scopes: list[str]  # the full names of the modules around it
    sources: list[str]  # the nodes whose results it reads

    @property
    def work(self) -> Work:
        if "attention" in self.operator:  # the export spells it out, and a fused kernel counts for its softmax
            return Work.REDUCTION
        if is_matmul(self.operator):
            return Work.MATMUL
        if _REDUCTION.search(self.operator):
            return Work.REDUCTION
        return Work.VIEW if _VIEW.fullmatch(self.operator) else Work.POINTWISE


def match_nodes(frames: Mapping[str, Sequence[Node]], graph: ModelGraph) -> Matches:
    """Returns the ONNX nodes that each of Dynamo's nodes stands for.

    Nodes match if they are of the same module and do the same kind of work. They pair off in their order if there are
    equally many, and otherwise each stands for all.
    """
    theirs: dict[tuple[ModulePath, Work], list[str]] = defaultdict(list)
    for node in graph.nodes:
        if not node.constant:
            theirs[graph.modules[node.module], work_of(node.operator)].append(node.name)
    ours: dict[tuple[ModulePath, Work], list[Key]] = defaultdict(list)
    for frame, nodes in frames.items():
        for each in nodes:
            ours[path_of_scopes(tuple(each.scopes)), each.work].append((frame, each.name))
    matches: Matches = {}
    for (path, work), keys in ours.items():
        names = theirs.get((path, work), [])
        if not names and work is not Work.VIEW:  # the export may spell it in other operators
            names = next((theirs[path, other] for other in reversed(Work) if (path, other) in theirs), [])
        paired = [[name] for name in names] if len(names) == len(keys) else [names] * len(keys)
        matches.update(zip(keys, paired, strict=True))
    return matches


def name_merged_matmuls(calls: Sequence[Call], nodes: Sequence[Node]) -> None:
    """Gives their nodes to the matmuls that freezing made of several on one input, such as a query, a key and a value.

    Inductor keeps no provenance for those. They stand for the matmul nodes that no other matmul computes.
    """
    matmuls = [
        call
        for call in calls
        if is_matmul(call.operator or call.name) and (not call.is_generated or "_tem_" in call.name)
    ]
    computed = {source for call in matmuls for source in call.sources}
    by_input: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if node.work is Work.MATMUL and node.sources and node.name not in computed:
            by_input[node.sources[0]].append(node.name)
    unnamed, groups = [call for call in matmuls if not call.sources], list(by_input.values())
    if len(groups) > len(unnamed):  # some matmuls were folded away, or became pointwise kernels
        groups = [names for names in groups if len(names) > 1]
    if len(groups) == len(unnamed):
        for call, names in zip(unnamed, groups, strict=True):
            call.sources = names


def own_graph(frames: Mapping[str, Sequence[Node]]) -> tuple[ModelGraph, Matches]:
    """Returns Dynamo's graphs as one graph of the model, for a run that has no export."""
    keyed = {(frame, node.name): node for frame, nodes in frames.items() for node in nodes}
    places = {key: place for place, key in enumerate(keyed)}
    nodes = [
        GraphNode(
            f"{node.operator}_{places[frame, name]}",
            node.operator,
            sources=[places[frame, source] for source in node.sources if (frame, source) in places],
        )
        for (frame, name), node in keyed.items()
    ]
    graph = ModelGraph.of(nodes, [path_of_scopes(tuple(node.scopes)) for node in keyed.values()])
    return graph, {key: [nodes[place].name] for key, place in places.items()}
