"""Computes a run's costs by layer, in a tree of the model's modules whose leaves are its ONNX nodes."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

from passlens.profile.analysis import kernels
from passlens.profile.analysis.attribution import Use, graph_of, uses_of
from passlens.profile.analysis.module_paths import common_path
from passlens.profile.record import Engine, Run, RunState, Segment
from passlens.profile.record.model_graph import GraphNode, ModelGraph, ModulePath
from passlens.system.gc_pause import no_collections

NO_LAYER = "(no layer)"  # the layer for kernels that name no node of the model
ON_HOST = "(on the host)"  # a module's layer for the host segments that span several of its nodes
FUSED_ATTENTION = "fused attention"
_WRAPPER_SHARE = 0.85  # a module with more than this share of its parent's nodes is only a wrapper
_KEPT_TREES = 8


@dataclass(eq=False, slots=True)
class Layer:
    """A module or an ONNX node. Its costs include its children's."""

    path: ModulePath
    parent: Layer | None = None
    node: GraphNode | None = None
    place: int = -1  # the node's index in the graph
    children: list[Layer] = field(default_factory=list)  # in the model's order
    nodes: int = 0  # how many of its nodes are not constant
    shares: dict[int, float] = field(default_factory=dict)  # its share of each kernel use's cost, by the use's index
    time_us: float | None = None
    host_us: float | None = None  # the host segments that lie wholly within it; not included in `time_us`
    launches: int = 0  # a launch that layers share counts in each
    build_s: float = 0.0  # worker time for all its kernels' candidates
    tuning_s: float = 0.0  # the part of that which eager mode would not have spent
    repeats: tuple[Layer, ...] = ()  # the repeated blocks whose sum this layer is, if any

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def full_name(self) -> str:
        return "/".join(self.path)

    @property
    def whole_us(self) -> float | None:
        """The layer's time in kernels plus its time on the host."""
        return self.time_us if self.host_us is None else self.host_us + (self.time_us or 0.0)

    @property
    def has_cost(self) -> bool:
        return bool(self.shares) or self.host_us is not None

    def walk(self) -> Iterator[Layer]:
        """Yields all layers below this one, each before its children."""
        waiting = self.children[::-1]
        while waiting:
            yield (layer := waiting.pop())
            waiting += layer.children[::-1]

    def lineage(self) -> list[Layer]:
        """Returns the layers on the path from the top level down to this one."""
        return [*self.parent.lineage(), self] if self.parent else []


class Hosted(NamedTuple):
    """A timed host segment."""

    number: int  # among the run's segments, from 1
    segment: Segment
    layer: Layer  # the layer that its time is attributed to


class LayerTree:
    """A model's layers with a run's costs.

    The times of the top-level layers add up to that of all launches, and their host times to that of all host segments.
    """

    @no_collections()
    def __init__(self, graph: ModelGraph, run: Run | None = None) -> None:
        self.graph, self.run, self.root = graph, run, Layer(())
        self.by_path: dict[ModulePath, Layer] = {(): self.root}
        self.leaves = self._add_nodes()  # by the node's index in the graph
        self.uses = uses_of(run, graph) if run else []
        self.use_times: list[float] = []
        self.hosted: list[Hosted] = []
        if run:
            self._add_costs(run)
            self._add_host_times(run)

    @property
    def has_modules(self) -> bool:
        return any(self.graph.modules)

    def share(self, layer: Layer) -> float | None:
        """Returns the layer's share of the time of all launches and host segments."""
        own, total = layer.whole_us, self.root.whole_us
        return own / total if own and total else None

    def title(self, layer: Layer) -> str:
        """Returns the layer's name. A softmax that bears the cost of a fused attention is named for the attention."""
        if layer.place not in self._attentions:
            return layer.name
        is_alone = self._attentions[layer.place] == 1
        return FUSED_ATTENTION if is_alone else f"{FUSED_ATTENTION} ({layer.name})"

    def short_name(self, layer: Layer) -> str:
        """Returns the layer's path without the modules that wrap the whole model."""
        return self.name_from(self.trunk.path, layer)

    def name_from(self, module: ModulePath, layer: Layer) -> str:
        """Returns the layer's path, without the part that it shares with a module's."""
        around = layer.path[:-1]
        return "/".join([*around[len(common_path(module, around)) :], self.title(layer)])

    def owners(self, use: Use) -> list[Layer]:
        """Returns the layers that a kernel use's cost is attributed to."""
        return [self.leaves[place] for place in use.shares] or [self.by_path[(NO_LAYER,)]]

    def owners_of_problem(self, problem_id: str | None) -> list[Layer]:
        return [owner for use in self.uses_by_problem.get(problem_id, ()) for owner in self.owners(use)]

    def problems_of(self, layer: Layer) -> dict[str, float]:
        """Returns the time that each problem takes in a layer, by problem id, the costliest first."""
        times: dict[str, float] = collections.defaultdict(float)
        for number, share in layer.shares.items():
            if problem := self.uses[number].problem:
                times[problem.id] += self.use_times[number] * share
        return dict(sorted(times.items(), key=lambda entry: -entry[1]))

    @cached_property
    def homes(self) -> dict[int, Use]:
        """The kernel use that computes each node, by the node's index.

        This is the last use whose cost is attributed to the node, or else the first that names it. A copy that only
        prepares a matmul's input names the matmul's nodes too, so it ranks last.
        """
        paid_for = {place: use for use in self.uses for place in use.shares}
        ranked = sorted(self.uses, key=lambda use: any(paid_for[place] is not use for place in use.shares))
        return {place: use for use in reversed(ranked) for place in use.nodes} | paid_for

    @cached_property
    def trunk(self) -> Layer:
        """The outermost layer that branches. The layers above it only wrap the model."""
        layer = self.root
        while wrapped := [each for each in layer.children if each.nodes > _WRAPPER_SHARE * layer.nodes]:
            if wrapped[0].node:
                break
            layer = wrapped[0]
        return layer

    @cached_property
    def uses_by_problem(self) -> dict[str | None, list[Use]]:
        grouped: dict[str | None, list[Use]] = {}
        for use in self.uses:
            if use.problem:
                grouped.setdefault(use.problem.id, []).append(use)
        return grouped

    @cached_property
    def _attentions(self) -> dict[int, int]:
        """The number of fused attentions in the same module, by the index of each one's Softmax node."""
        owners = (
            place for use in self.uses if use.problem and use.problem.family == "attention" for place in use.shares
        )
        modules = {place: node.module for place in owners if (node := self.graph.nodes[place]).operator == "Softmax"}
        counts = collections.Counter(modules.values())
        return {place: counts[module] for place, module in modules.items()}

    def _add_nodes(self) -> list[Layer]:
        modules = {path[:length] for path in self.graph.modules for length in range(len(path) + 1)}
        leaves = []
        for place, node in enumerate(self.graph.nodes):
            module = self._module(self.graph.modules[node.module])
            path = (*module.path, (node.name.rpartition("/")[2] if module.path else node.name.lstrip("/")) or node.name)
            if path in modules or path in self.by_path or path[-1] in (NO_LAYER, ON_HOST):
                path = (*module.path, f"{path[-1]} #{place}")
            leaf = self.by_path[path] = Layer(path, module, node, place, nodes=0 if node.constant else 1)
            module.children.append(leaf)
            leaves.append(leaf)
        for layer in reversed(self.by_path.values()):
            if layer.parent:
                layer.parent.nodes += layer.nodes
        self._order_by_work(leaves)
        return leaves

    def _module(self, path: ModulePath) -> Layer:
        if path not in self.by_path:
            parent = self._module(path[:-1])
            self.by_path[path] = Layer(path, parent)
            parent.children.append(self.by_path[path])
        return self.by_path[path]

    def _order_by_work(self, leaves: list[Layer]) -> None:
        """Sorts modules by their first node that is not constant, since constants may come much earlier."""
        first = {leaf: (not leaf.nodes, leaf.place) for leaf in leaves}
        for layer in reversed(self.by_path.values()):
            if layer.children:
                layer.children.sort(key=first.__getitem__)
                first[layer] = first[layer.children[0]]

    def _add_costs(self, run: Run) -> None:
        costs = {}  # per use of each problem, since its uses share the cost of building it
        for row in kernels.kernel_summaries(run):
            count = len(self.uses_by_problem[row.problem.id])
            costs[row.problem.id] = sum(each.cost_s for each in row.problem.candidates) / count, row.tuning_s / count
        timed = kernels.kernel_sum_us(run) is not None
        for number, use in enumerate(self.uses):
            self.use_times.append(sum(run.launches[at].time_us or 0.0 for at in use.launches))
            build_s, tuning_s = costs[use.problem.id] if use.problem else (0.0, 0.0)
            parts = [(self.leaves[place], share) for place, share in use.shares.items()]
            for owner, share in parts or [(self._module((NO_LAYER,)), 1.0)]:
                layer: Layer | None = owner
                while layer:
                    if number not in layer.shares:
                        layer.launches += len(use.launches)
                    layer.shares[number] = layer.shares.get(number, 0.0) + share
                    layer.build_s += build_s * share
                    layer.tuning_s += tuning_s * share
                    if timed and use.launches:
                        layer.time_us = (layer.time_us or 0.0) + self.use_times[number] * share
                    layer = layer.parent

    def _add_host_times(self, run: Run) -> None:
        """Adds the host segments' times. A segment is timed whole, so it is not divided among its nodes."""
        leaves = {leaf.node.name: leaf for leaf in self.leaves if leaf.node and leaf.nodes} if run.segments else {}
        for number, segment in enumerate(run.segments, 1):
            if segment.engine is not Engine.ONNX_RUNTIME or segment.time_us is None:
                continue
            own = [leaves[name] for name in segment.nodes if name in leaves]
            around = reduce(common_path, [leaf.path[:-1] for leaf in own] or [()])
            owner = own[0] if len(own) == 1 else self._module((*around, ON_HOST))
            self.hosted.append(Hosted(number, segment, owner))
            for layer in (self.root, *owner.lineage()):
                layer.host_us = (layer.host_us or 0.0) + segment.time_us


_kept: collections.deque[tuple[object, LayerTree]] = collections.deque(maxlen=_KEPT_TREES)


def layer_tree(run: Run) -> LayerTree:
    """Returns the run's layer tree. Every view asks for it, so it is cached until the run changes."""
    state = (
        id(run.graph),
        [launch.time_us for launch in run.launches],
        [segment.time_us for segment in run.segments],
        [(id(problem), len(problem.candidates)) for problem in run.problems],
        # Candidates' costs change only during the run, and a finished run may have tens of thousands of them.
        sum(candidate.cost_s for _, candidate in run.candidates()) if run.state is RunState.RUNNING else None,
    )
    for known_state, tree in tuple(_kept):
        if tree.run is run and known_state == state:
            return tree
    tree = LayerTree(graph_of(run), run)
    _kept.append((state, tree))
    return tree
