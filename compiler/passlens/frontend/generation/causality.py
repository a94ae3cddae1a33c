"""Evaluates a decoder's masks and RoPE for a call of two tokens, to see how one token can affect the other."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from passlens.frontend.generation.graphs import MASK_CACHE
from passlens.frontend.generation.signature import Signature
from passlens.frontend.statics import StaticValues
from passlens.ir import build, ops
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.graph import Graph, GraphBuilder, Node
from passlens.ir.sensitivity import upstream
from passlens.ir.types import Array
from passlens.runtime.generation.decoder import BATCH, NEW_MASK, PAST, STARTS, Role

_SCORE = -1000.0  # it overflows when added to the least float16, as real scores can
WAVES = (ops.Pointwise(ops.Fn.SIN), ops.Pointwise(ops.Fn.COS))


class PairProbe:
    """A decoder's graph for a call of two tokens, with each matmul of data taken as a constant."""

    def __init__(self, graph: Graph, signature: Signature, sizes: Mapping[str, int]) -> None:
        self._graph, self._signature, self._sizes = graph, signature, sizes
        self._sources = StaticValues().sources

    def looks_ahead(self, growing: Iterable[str]) -> bool:
        """Returns whether the first token attends to the second, in one of the caches with these names."""
        writes = {self._graph.outputs[name] for name in growing}

        def reads_cache(softmax: Node) -> bool:
            matmuls = (node for node in upstream([softmax], _before_matmul) if isinstance(node.op, ops.Contraction))
            return not writes.isdisjoint(upstream((x for node in matmuls for x in node.inputs), _before_matmul))

        second = self._sizes[PAST] + 1
        softmaxes = (x for x in self._graph.nodes if isinstance(x.op, ops.Softmax) and x.shape[-2:-1] == (2,))
        weights = self._evaluate([x for x in softmaxes if x.shape[-1] > second and reads_cache(x)], second - 1, second)
        return any((each[..., 0, second] > 0).any() for each in weights)

    def padding_gives_nan(self) -> bool:
        """Returns whether an attention's weights are NaN for a first token that is padding, and so sees no key."""
        graph = self._graph
        softmaxes = [node for node in graph.nodes if isinstance(node.op, ops.Softmax)]
        reached = upstream(softmaxes, lambda x: [user for user in graph.users[x] if _before_matmul(user)])
        weights = [x for x in reached if any(isinstance(user.op, ops.Contraction) for user in graph.users[x])]
        weights = [x for x in weights if x.dtype.is_float and MASK_CACHE in self._sources(x)]
        return any(np.isnan(each).any() for each in self._evaluate(weights, 0, 0, is_padded=True))

    def steady_positions(self, limit: int) -> int | None:
        """Returns the longest text whose end does not change RoPE for earlier tokens, as it does with LongRoPE.

        Returns None if that holds for all texts within the limit.
        """
        name = next((name for name, x in self._signature.supplied.items() if x.role is Role.POSITIONS), None)
        waves = [node for node in self._graph.nodes if node.op in WAVES and self._sources(node) == {name}]
        alone = self._evaluate(waves, 1, 1)

        def changes(last: int) -> bool:
            # Only the second token's half of the values may differ from those for two equal positions.
            return any(2 * (a != b).sum() > a.size for a, b in zip(alone, self._evaluate(waves, 1, last), strict=True))

        return bisect.bisect_left(range(limit), True, key=changes) if changes(limit - 1) else None

    def _evaluate(self, wanted: Sequence[Node], first: int, last: int, is_padded: bool = False) -> list[Array]:
        """Returns these values when the two tokens have these positions. Inputs from the caller are all ones."""
        starts = np.full(self._sizes[BATCH], self._sizes[PAST])
        supplied = {name: x for name, x in self._signature.supplied.items() if not x.role.is_mask}
        positions = np.broadcast_to([first, last], (len(starts), 2))
        known = {name: x.value(self._sizes, starts, positions) for name, x in supplied.items()} | {STARTS: starts}
        known[NEW_MASK] = np.broadcast_to([not is_padded, 1], positions.shape)
        matmuls = (node for node in self._graph.nodes if isinstance(node.op, ops.Contraction))
        skipped = {node for node in matmuls if not self._sources(node) <= known.keys()}
        score = _SCORE if is_padded else 0
        needed, new = upstream(wanted, lambda node: () if node in skipped else node.inputs), dict[Node, Node]()
        for node in (node for node in self._graph.nodes if node in needed):
            if isinstance(node.op, ops.Input) and node.op.label in known:
                new[node] = build.constant(known[node.op.label], node.dtype)
            elif isinstance(node.op, ops.Input) or node in skipped:
                new[node] = build.full(node.shape, score if node in skipped and node.dtype.is_float else 1, node.dtype)
            else:
                new[node] = node.with_inputs(new[operand] for operand in node.inputs)
        graph = GraphBuilder().finish({}, {str(number): new[node] for number, node in enumerate(wanted)})
        return list(evaluate_graph(graph, {}).values())


def _before_matmul(node: Node) -> Sequence[Node]:
    return () if isinstance(node.op, ops.Contraction) else node.inputs
