"""Evaluates the indices that a decoder computes from its positions, to check where it writes and what it looks up."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence

import numpy as np

from passlens.frontend.generation.causality import WAVES
from passlens.frontend.generation.graphs import MASK_CACHE
from passlens.frontend.generation.signature import Signature
from passlens.frontend.ranges.capacities import PaddedModel
from passlens.frontend.statics import StaticValues
from passlens.ir import ops, views
from passlens.ir.caches import Append
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import GraphBuilder, Node
from passlens.ir.sensitivity import upstream
from passlens.ir.types import Array
from passlens.runtime.generation.decoder import BATCH, NEW_MASK, PAST, STARTS, TOKENS


class StepProbe:
    """The indices of a step's padded graph, at its largest batch."""

    def __init__(self, step: PaddedModel, signature: Signature, batch: int) -> None:
        self._step, self._signature = step, signature
        self._sizes = {**step.capacity.largest, BATCH: batch}
        self._pasts: list[int] = step.capacity.dimensions[PAST].tolist()
        self._sources = StaticValues().sources
        self._known = {*signature.supplied, STARTS, NEW_MASK, MASK_CACHE, step.capacity.lengths_input}

    def misplaced_write(self, ragged: bool) -> Node | None:
        """Returns a write that does not put each row's new tokens right after its cached ones, if there is one."""
        writes = {node: node.inputs[2] for node in self._step.graph.nodes if isinstance(node.op, Append)}
        if from_data := [node for node, starts in writes.items() if not self._sources(starts) <= self._known]:
            return from_data[0]
        for past in (self._pasts[0], self._pasts[len(self._pasts) // 2], self._pasts[-1]):
            rows = np.maximum(past - np.arange(self._sizes[BATCH]) * ragged, 0)
            for node, starts in self._evaluate(writes, past, rows).items():
                if (starts.reshape(len(starts), -1) != (rows[:, None] if ragged else past)).any():
                    return node
        return None

    def most_tokens(self) -> int | None:
        """Returns how many tokens a text can have before a position lies beyond a table, or None if none does."""
        gathers = self._position_gathers()

        def overruns(past: int) -> bool:
            found = self._evaluate(gathers, past, np.full(self._sizes[BATCH], past))
            return any(x.max() >= node.inputs[0].shape[_axis(node)] for node, x in found.items())

        if not overruns(self._pasts[-1]):
            return None
        return self._pasts[bisect.bisect_left(self._pasts, True, key=overruns)]

    def positions_count_padding(self) -> bool:
        """Returns whether padding before a text changes the absolute positions that the model gives its tokens.

        Positions that only multiply are taken for RoPE, which does not depend on where the text starts.
        """
        graph = self._step.graph
        found = {node: node for node in graph.nodes if node.op in WAVES and self._sources(node) <= self._known}

        def users(node: Node) -> Sequence[Node]:
            return graph.users[node] if self._sources(node) <= self._known else ()

        def is_absolute(node: Node) -> bool:
            mixed = (x for x in upstream([node], users) if not self._sources(x) <= self._known)
            return any(x.op == ops.Pointwise(ops.Fn.ADD) or isinstance(x.op, views.Concat) for x in mixed)

        absolute = {node: x for node, x in (found | self._position_gathers()).items() if is_absolute(node)}
        if not absolute or len(self._pasts) < 2:
            return False
        alone, padded = (
            self._evaluate(absolute, past, np.full(self._sizes[BATCH], past), past - self._pasts[0])
            for past in self._pasts[:2]
        )
        return not all(np.array_equal(alone[node], padded[node]) for node in absolute)

    def _position_gathers(self) -> dict[Node, Node]:
        """Returns the gathers that look up each new token's position in a table, with their indices."""
        most = self._sizes[BATCH] * self._sizes[TOKENS]
        gathers = {}
        for node in (node for node in self._step.graph.nodes if isinstance(node.op, views.Take)):
            table, indices = node.inputs[0], views.under_views(node.inputs[1])
            looked_up = min(indices.type.size, node.shape[_axis(node)])  # the indices may repeat along a table's row
            if not self._sources(table) and self._sources(indices) <= self._known and looked_up <= most:
                gathers[node] = indices
        return gathers

    def _evaluate(self, wanted: Mapping[Node, Node], past: int, starts: Array, padding: int = 0) -> dict[Node, Array]:
        """Returns the wanted values after `past` cached tokens, the first of which may be padding."""
        capacity, sizes = self._step.capacity, {**self._sizes, PAST: past}
        point, positions = capacity.point_at(sizes), starts[:, None] - padding + np.arange(sizes[TOKENS])
        assert point is not None
        ports = {name: node for name, node in self._step.graph.inputs.items() if name in self._known}
        feeds = {name: np.ones(node.shape, node.dtype.numpy) for name, node in ports.items()}
        if padding:
            feeds[MASK_CACHE][:, :padding] = 0
        feeds |= {
            name: x.value(sizes, starts, positions) for name, x in self._signature.supplied.items() if name in ports
        }
        feeds |= {STARTS: starts, capacity.lengths_input: np.array([each.at(point) for each in capacity.lengths])}
        graph = GraphBuilder().finish(ports, {str(number): node for number, node in enumerate(wanted.values())})
        return dict(zip(wanted, evaluate_graph(graph, feeds).values(), strict=True))


def _axis(gather: Node) -> int:
    assert isinstance(gather.op, views.Take)
    return gather.op.axis
