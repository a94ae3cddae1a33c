"""Finds and names the layers of a model for the views, and says what the compiler did with each node."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from passlens.profile.analysis import kernels
from passlens.profile.analysis.attribution import Use, Work, work_of
from passlens.profile.analysis.layers import NO_LAYER, ON_HOST, Hosted, Layer, LayerTree, layer_tree
from passlens.profile.analysis.node_status import NodeStatuses, Status
from passlens.profile.analysis.repeated_blocks import grouped_blocks
from passlens.profile.record import Run
from passlens.profile.record.model_graph import ModulePath
from passlens.profile.text import units
from passlens_app.presentation.selection import Selection

OTHER_NODES = "(other nodes)"
_MOST_LOOSE = 3  # beside modules, more uninteresting nodes than this are collected under one row
_MOST_NAMED = 3
_STATUS_WORDS = {Status.FUSED: "fused", Status.FOLDED: "folded", Status.CONSTANT: "constant"}
_FIRST_ROWS = 14  # modules start open while the tree's rows or the graph's boxes number at most this


class Layers:
    """A tree of layers, with the look-ups that the views need."""

    def __init__(self, tree: LayerTree) -> None:
        self.tree, self.run = tree, tree.run
        self.labels = kernels.problem_labels(tree.run) if tree.run else {}

    @staticmethod
    def of(run: Run) -> Layers:
        return _layers_of(layer_tree(run))

    @functools.cached_property
    def statuses(self) -> NodeStatuses:
        return NodeStatuses(self.tree)

    @property
    def grouped_root(self) -> Layer:
        return grouped_blocks(self.tree)

    @functools.cached_property
    def has_repeats(self) -> bool:
        return any(len(layer.repeats) > 1 for layer in self.grouped_root.walk())

    @functools.cached_property
    def _grouped_by_path(self) -> dict[ModulePath, Layer]:
        """The grouped layers, indexed by their own paths and by the path of each repeated block in them."""
        return {each.path: layer for layer in self.grouped_root.walk() for each in (layer, *layer.repeats)}

    def find(self, path: ModulePath | None) -> Layer | None:
        if not path:
            return None
        found = self.tree.by_path.get(path) or self._grouped_by_path.get(path)
        if found is None and path[-1] == OTHER_NODES:
            parent = self.find(path[:-1]) if len(path) > 1 else self.tree.root
            return parent and self.other_nodes(parent)
        return found

    def comes_last(self, layer: Layer) -> bool:
        """Returns whether a layer is listed after the modules: it has no cost or, before a compile, is a node."""
        return not layer.has_cost if self.tree.root.has_cost else layer.node is not None

    def other_nodes(self, parent: Layer) -> Layer | None:
        """Returns one row for a module's trailing nodes, if there are enough to push other modules out of view."""
        if not any(child.children for child in parent.children):
            return None
        loose = [child for child in parent.children if child.node and self.comes_last(child)]
        if len(loose) <= _MOST_LOOSE:
            return None
        return Layer((*parent.path, OTHER_NODES), parent, children=loose, nodes=sum(each.nodes for each in loose))

    def rows_down_to(self, layer: Layer, grouped: bool) -> list[ModulePath]:
        """Returns the paths of the tree's rows, from the top level down to the row that shows this layer."""
        row = self.as_listed(layer, grouped)
        paths = [row.path[:length] for length in range(1, len(row.path) + 1)]
        others = self.find((*row.path[:-1], OTHER_NODES)) if row.node and self.comes_last(row) else None
        return [*paths[:-1], others.path, row.path] if others else paths

    def as_listed(self, layer: Layer, grouped: bool) -> Layer:
        """Returns the layer whose row shows this one."""
        if layer.name == OTHER_NODES and not layer.node:
            return layer
        if grouped:
            return self._grouped_by_path[layer.path]
        return layer.repeats[0] if layer.repeats else layer

    def completed(self, selection: Selection) -> Selection:
        """Adds the selected layer's costliest problem to a selection, for the other views to show."""
        layer = self.find(selection.layer)
        if layer is None:
            return selection
        use = None if layer.has_cost else self.statuses.of(self._first_node(layer).place).use
        host = use.problem.id if use and use.problem else None
        return selection._replace(problem=next(iter(self.tree.problems_of(layer)), host))

    def problem_keys(self, selection: Selection) -> list[Selection]:
        """Returns keys for the selected problem and for every problem of the selected layer."""
        layer = self.find(selection.layer)
        return [
            Selection(problem=each) for each in (selection.problem, *(self.tree.problems_of(layer) if layer else ()))
        ]

    def first_open(self, grouped: bool) -> list[Layer]:
        """Returns the modules that start open: those that wrap the model, then the largest while there is room."""
        opened = [self.as_listed(layer, grouped) for layer in self.tree.trunk.lineage()]
        closed = [
            child
            for parent in (self.grouped_root if grouped else self.tree.root, *opened)
            for child in parent.children
            if child.nodes and child not in opened
        ]
        while modules := [layer for layer in closed if any(not child.node for child in layer.children)]:
            largest = max(modules, key=lambda layer: layer.nodes)
            inside = [child for child in largest.children if child.nodes]
            is_one_of_many = largest.name[-1:].isdigit()
            if is_one_of_many or len(closed) + len(inside) > _FIRST_ROWS:
                break
            opened.append(largest)
            closed = [layer for layer in closed if layer is not largest] + inside
        return opened

    def search(self, text: str) -> set[ModulePath]:
        """Returns the layers whose path, node, operator or kernel contains the text, and the modules around them."""
        found: set[ModulePath] = set()
        text = text.casefold()
        for leaf, words in zip(self.tree.leaves, self._words, strict=True):
            layer: Layer | None = leaf if text in words else None
            while layer and layer.path not in found:
                found.add(layer.path)
                layer = layer.parent
        return found

    @functools.cached_property
    def _words(self) -> list[str]:
        """The text that a filter searches, for each node."""
        names = {place: self.kernel_name(use) for use in self.tree.uses for place in use.shares}
        title = self.tree.title
        return [
            "\n".join([leaf.full_name, node.name, node.operator, title(leaf), names.get(leaf.place, "")]).casefold()
            for leaf, node in zip(self.tree.leaves, self.tree.graph.nodes, strict=True)
        ]

    def words_of(self, layer: Layer) -> str:
        """Returns the text that a filter searches for a layer, including all of its repeated blocks."""
        members = (layer, *layer.repeats)
        return "\n".join([self._words[each.place] if each.node else each.full_name.casefold() for each in members])

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """The names of each problem's layers and nodes, in the form of `Row.aliases`."""
        return {
            problem_id: "\n".join(
                [self._words[place] for use in uses for place in use.nodes]
                + [name.casefold() for name in self.names_of_problem(problem_id)]
            )
            for problem_id, uses in self.tree.uses_by_problem.items()
            if problem_id
        }

    def sole_use(self, layer: Layer) -> int | None:
        """Returns a key for the kernel use that computes all of a layer, or None if there is no single one."""
        if len(layer.shares) > 2:  # a copy may prepare its input
            return None
        homes = self.tree.homes
        # A view at a module's edge is often read through by the next kernel.
        working = (each for each in layer.walk() if each.node and work_of(each.node.operator) is not Work.VIEW)
        uses = {id(homes[each.place]) for each in (layer, *working) if each.nodes and each.place in homes}
        return uses.pop() if len(uses) == 1 else None

    def nodes_in(self, layer: Layer) -> list[Layer]:
        """Returns the nodes in a layer, including all of its repeated blocks."""
        return [each for member in layer.repeats or (layer,) for each in (member, *member.walk()) if each.node]

    def hosted_in(self, layer: Layer) -> list[Hosted]:
        """Returns the host segments whose time is attributed to a layer or to any of its repeated blocks."""
        return [each for each in self.tree.hosted if each.layer in (layer, *layer.repeats)]

    def stands_for(self, layer: Layer) -> list[Layer]:
        """Returns the layers that a row sums: repeated blocks, the nodes of host segments, or the layer itself."""
        if layer.name == OTHER_NODES and not layer.node:
            return [member for node in layer.children for member in node.repeats or [node]]
        if layer.name != ON_HOST:
            return list(layer.repeats or [layer])
        names = {name for each in self.hosted_in(layer) for name in each.segment.nodes}
        return [leaf for leaf in self.tree.leaves if leaf.node and leaf.nodes and leaf.node.name in names]

    def names_of_problem(self, problem_id: str) -> list[str]:
        """Returns the names of the layers that a problem's cost is attributed to, with repeated blocks grouped."""
        return self._names([owner for owner in self.tree.owners_of_problem(problem_id) if owner.node])

    def layers_in_brief(self, problem_id: str) -> str:
        """Returns the names of a problem's first few layers, in one line."""
        return units.first_few(self.names_of_problem(problem_id), _MOST_NAMED)

    def names_fused_into(self, problem_id: str) -> list[str]:
        """Returns the names of the other layers that are fused into a problem's kernel."""
        uses = self.tree.uses_by_problem.get(problem_id, ())
        fused = [self.tree.leaves[place] for use in uses for place in use.nodes if self.tree.homes[place] is use]
        own = set(self.names_of_problem(problem_id))
        return [name for name in self._names(fused) if name not in own]

    def _names(self, leaves: Sequence[Layer]) -> list[str]:
        """Returns display names. A node takes its module's name, unless that module contains other modules."""
        rows = dict.fromkeys(self._grouped_by_path[leaf.path] for leaf in leaves)
        named = (self._innermost.get(row.path[:-1], row) for row in rows)
        return list(dict.fromkeys(map(self.tree.short_name, named)))

    @functools.cached_property
    def _innermost(self) -> dict[ModulePath, Layer]:
        modules = (layer for layer in self.grouped_root.walk() if not layer.node and layer.path != self.tree.trunk.path)
        return {layer.path: layer for layer in modules if all(child.node for child in layer.children)}

    def last_node(self, layer: Layer) -> str:
        """Returns the name of the last node that runs in a layer, or in the first of its repeated blocks."""
        first = self.as_listed(layer, grouped=False)
        return self.tree.graph.nodes[max(each.place for each in (first, *first.walk()) if each.nodes)].name

    def _first_node(self, layer: Layer) -> Layer:
        """Returns a layer's first node. Constants are listed last, so it is one that runs, if any does."""
        return self._first_node(layer.children[0]) if layer.children else layer

    def kernel_name(self, use: Use) -> str:
        if use.problem:
            return self.labels[use.problem.id]
        return self.run.launches[use.launches.start].name if self.run else ""

    def status_word(self, layer: Layer) -> str:
        """Returns why a node has no cost, in one word: fused, folded or constant."""
        return _STATUS_WORDS.get(self.statuses.of(layer.place).status, "") if layer.node else ""

    def where_it_went(self, layer: Layer) -> str:
        """Names a node's kernel, or says why it has none. A module with no cost gets its first node's answer."""
        if layer.path == (NO_LAYER,):
            return "kernels that name no node"
        if layer.name == ON_HOST:
            count = sum(len(each.segment.nodes) for each in self.hosted_in(layer))
            return f"{units.counted(count, 'node')}, timed together"
        if not layer.node:
            return "" if layer.has_cost or layer.name == OTHER_NODES else self.where_it_went(self._first_node(layer))
        status, use = self.statuses.of(layer.place)
        if status is Status.CONSTANT:
            return "computed while compiling"
        if status is Status.HOSTED:
            return "on the host"
        if use is None:
            return "optimised away" if status is Status.FOLDED else ""
        if status is Status.ANCHOR:
            return self.kernel_name(use)
        owner = self.tree.owners(use)[0]
        module = (layer.repeats[0] if layer.repeats else layer).path[:-1]
        return f"{'fused' if status is Status.FUSED else 'folded'} into {self.tree.name_from(module, owner)}"


_layers_of = functools.lru_cache(maxsize=8)(Layers)
