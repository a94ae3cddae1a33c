"""Runs passes, and records each one's time, node counts, rewrites and IR snapshots."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from passlens.errors import Error
from passlens.ir.graph import Graph
from passlens.ir.text import LineCache, to_text
from passlens.options import Options
from passlens.passes.base import Context, Pass, Traits
from passlens.profile.record import Stage
from passlens.profile.recorder import Recorder
from passlens.system.gc_pause import no_collections


class PassManager:
    """A runner of passes that validates each changed graph and records a span for each pass."""

    def __init__(self, options: Options, traits: Traits, recorder: Recorder) -> None:
        self._options, self._traits, self._recorder = options, traits, recorder
        self._latest: tuple[Graph, str] | None = None
        self._line_cache: LineCache = {}

    def run(self, graph: Graph, stage: Stage, passes: Mapping[str, Pass]) -> Graph:
        for name, run_pass in passes.items():
            context = Context(self._options, self._traits)
            with self._recorder.span(name, stage) as span, no_collections():
                span.nodes_before, span.ir_before = len(graph.nodes), self.snapshot(graph)
                try:
                    if (result := run_pass(graph, context)) is not graph:
                        result.validate()
                except Error:
                    raise
                except Exception as error:
                    raise RuntimeError(f"The pass {name} failed: {error}") from error
                graph = result
                span.nodes_after, span.ir_after = len(graph.nodes), self.snapshot(graph)
                span.rewrites = dict(context.rewrites)
        return graph

    def snapshot(self, graph: Graph) -> str:
        """Records the graph's text, which is printed later, and returns its artifact id."""
        if self._latest is None or self._latest[0] is not graph:
            self._latest = (
                graph,
                self._recorder.defer_artifact(functools.partial(to_text, graph, origins=True, cache=self._line_cache)),
            )
        return self._latest[1]
