"""Max mode's first round: it tries variants of the model, each with one pass added or skipped, and keeps the faster.

Timing single kernels cannot show whether two should be fused. Each variant is tuned as balanced mode would tune it, and
only the best graph gets the full search.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from passlens.codegen.artifacts import Executable
from passlens.driver.steps import Services
from passlens.errors import CompileError, DeviceError
from passlens.ir.graph import Graph
from passlens.ir.ops import Anchor
from passlens.kernels.problems import KernelProblem, find_problems
from passlens.linking.linker import Linker
from passlens.linking.weights import weight_bytes
from passlens.options import Mode, Options
from passlens.passes import pipeline
from passlens.passes.base import Context
from passlens.passes.manager import PassManager
from passlens.passes.memory.retype import with_stored_caches
from passlens.platforms import back_end_of
from passlens.profile.events import RunUpdated
from passlens.profile.record import Stage, Variant
from passlens.profile.recorder import Recorder
from passlens.runtime.loader import LoadedProgram, Loader
from passlens.runtime.targets import Target
from passlens.tuning import ab_timing
from passlens.tuning.build_limit import BuildLimit
from passlens.tuning.candidates import TuningContext
from passlens.tuning.tuner import Tuner

_LEAST_GAIN = 0.01  # a share of the latency; two loads of the same program differ by up to this much


def choose(graph: Graph, target: Target, options: Options, services: Services, recorder: Recorder) -> Options:
    """Returns the options with the passes to add and to skip for the best variant, or for the pinned one."""
    if not _times_steadily(target):
        return options
    if pinned := options.pins.keys() - set(Anchor):
        return _with_problems(pinned, graph, target, options, recorder)
    if options.mode is not Mode.MAX or options.tuning_budget is not None or services.bench is None:
        return options
    with recorder.span("try_variants", Stage.BENCHMARK):
        return _Search(graph, target, services, recorder).run(options)


def _times_steadily(target: Target) -> bool:
    """Returns whether timing can tell variants apart. A CPU's speed drifts by more than they differ."""
    return not back_end_of(target.arch).shares_host_cores


def _changed(options: Options, names: Sequence[str]) -> Options:
    """Returns the options with each named pass switched: an extra pass is added, and any other is skipped."""
    added = [name for name in names if name in pipeline.EXTRA]
    skipped = [name for name in names if name not in added]
    return dataclasses.replace(
        options, add_passes=(*options.add_passes, *added), skip_passes=(*options.skip_passes, *skipped)
    )


def _passes_to_try(options: Options) -> list[str]:
    return [name for name in pipeline.WORTH_TRYING if name not in (*options.add_passes, *options.skip_passes)]


class _Fused(Struct, frozen=True):
    """A variant's graph after all passes, with its problems."""

    options: Options
    graph: Graph
    problems: list[KernelProblem]
    before: dict[str, Graph]  # the graph at the place of each pass worth trying, whether or not that ran
    changed_by: set[str]

    @classmethod
    def of(cls, graph: Graph, target: Target, options: Options, recorder: Recorder) -> _Fused:
        return cls._continued({next(iter(pipeline.REQUIRED)): graph}, set(), target, options, recorder)

    def switched(self, name: str, target: Target, recorder: Recorder) -> _Fused:
        """Returns the variant with a pass added or skipped. No pass runs again unless that changes the graph."""
        options, graph = _changed(self.options, [name]), self.before[name]
        if name in pipeline.EXTRA:
            run = next(passes[name] for passes in pipeline.STAGES.values() if name in passes)
            makes_a_difference = run(graph, Context(options, back_end_of(target.arch).traits)) is not graph
        else:
            makes_a_difference = name in self.changed_by
        if not makes_a_difference:
            return replace(self, options=options)
        earlier = dict(itertools.takewhile(lambda item: item[0] != name, self.before.items()))
        return self._continued(earlier | {name: graph}, self.changed_by & earlier.keys(), target, options, recorder)

    @classmethod
    def _continued(
        cls, before: dict[str, Graph], changed_by: set[str], target: Target, options: Options, recorder: Recorder
    ) -> _Fused:
        """Runs the passes from the last one in `before` on."""
        first, graph = before.popitem()
        manager = PassManager(options, back_end_of(target.arch).traits, recorder.aside())
        places = (
            (stage, name, listed) for stage, listed in pipeline.stages(options) for name in pipeline.STAGES[stage]
        )
        for stage, name, listed in itertools.dropwhile(lambda place: place[1] != first, places):
            if name in pipeline.WORTH_TRYING:
                before[name] = graph
            if name in listed and (result := manager.run(graph, stage, {name: listed[name]})) is not graph:
                graph = result
                changed_by.add(name)
        graph = with_stored_caches(graph)
        return cls(options, graph, find_problems(graph), before, changed_by)

    @property
    def uses(self) -> dict[str, int]:
        return {problem.id: len(problem.nodes) for problem in self.problems}


def _with_problems(ids: set[str], graph: Graph, target: Target, options: Options, recorder: Recorder) -> Options:
    """Returns the options of the variant that has these problem ids.

    Pins from a max run name the problems of the variant that it kept.
    """

    def problems_with(names: Sequence[str]) -> dict[str, int]:
        return functools.reduce(lambda fused, name: fused.switched(name, target, recorder), names, as_it_is).uses

    with recorder.span("find_pinned_variant", Stage.OPTIMISE):
        as_it_is = _Fused.of(graph, target, options, recorder)
        plain = as_it_is.uses
        if ids <= plain.keys():
            return options
        names = [name for name in _passes_to_try(options) if problems_with([name]) != plain]
        subsets = (subset for size in range(len(names)) for subset in itertools.combinations(names, size + 1))
        return _changed(options, next((subset for subset in subsets if ids <= problems_with(subset).keys()), ()))


class _Search:
    """A greedy search: it switches one pass at a time, and keeps the change if A/B timing shows a gain."""

    def __init__(self, graph: Graph, target: Target, services: Services, recorder: Recorder) -> None:
        self._graph, self._target, self._services, self._recorder = graph, target, services, recorder
        self._executables: dict[str, Executable] = {}  # by problem, for all variants
        self._tried: list[Variant] = []
        self._best: LoadedProgram | None = None

    def run(self, options: Options) -> Options:
        caches, best = self._services.caches, _Fused.of(self._graph, self._target, options, self._recorder)
        graph_key = best.uses, _passes_to_try(options)
        kept = caches.variant(graph_key, self._target)
        if kept is None:
            try:
                kept = self._try_each(best)
            finally:
                if self._best:
                    self._best.loader.close()
            caches.remember_variant(graph_key, self._target, kept)
        else:
            for name in kept:
                self._report(
                    Variant(name, name in pipeline.EXTRA, True, reason="an earlier run on this device kept it")
                )
        return _changed(options, kept)

    def _try_each(self, best: _Fused) -> list[str]:
        for name in _passes_to_try(best.options):
            other = best.switched(name, self._target, self._recorder)
            if other.uses == best.uses:
                continue
            variant = Variant(name, is_added=name in pipeline.EXTRA)
            try:
                self._tune(best, other, variant.label)
                self._best = self._best or self._load(best, "as it is")
                if self._compare(variant, self._best, self._load(other, variant.label)):
                    best = other
            except (CompileError, DeviceError) as error:
                variant.reason = str(error).rstrip(".")
            self._report(variant)
        return [variant.name for variant in self._tried if variant.kept]

    def _compare(self, variant: Variant, best: LoadedProgram, other: LoadedProgram) -> bool:
        """A/B times a variant against the best so far, closes the loser, and returns whether the variant is kept."""
        loser = other
        try:
            result = ab_timing.compare(best, other)
            variant.before_us, variant.after_us = result.before_us, result.after_us
            if result.is_faster and result.after_us < (1 - _LEAST_GAIN) * result.before_us:
                variant.reason = ab_timing.disagreement(best, other)
                variant.kept = variant.reason is None
            if variant.kept:
                loser, self._best = best, other
        finally:
            loser.loader.close()
        return variant.kept

    def _load(self, fused: _Fused, label: str) -> LoadedProgram:
        services = self._services
        with self._recorder.span(f"the model {label}", Stage.BENCHMARK), contextlib.ExitStack() as cleanup:
            device = services.open_device()
            assert device
            loader = cleanup.enter_context(contextlib.closing(Loader(device)))
            executables = {node: self._executables[each.id] for each in fused.problems for node in each.nodes}
            linked = Linker(fused.graph, self._target.arch).link(executables)
            loader.upload(linked.weights, services.threads)
            loaded = loader.load(linked)
            ab_timing.fill_inputs(loaded)
            cleanup.pop_all()
        return loaded

    def _tune(self, best: _Fused, fused: _Fused, label: str) -> None:
        """Tunes the new problems of both graphs in balanced mode. Together, they wait only once for a slow build."""
        services, options = self._services, dataclasses.replace(fused.options, mode=Mode.BALANCED)
        by_id = {problem.id: problem for problem in (*best.problems, *fused.problems)}
        problems = [problem for problem in by_id.values() if problem.id not in self._executables]
        recorder, build_limit = self._recorder.aside(), BuildLimit(fused.problems, self._target.arch, options)
        context = TuningContext(
            self._target, options, services.caches, recorder, weight_bytes(fused.graph), build_limit
        )
        with (
            self._recorder.span(f"the kernels {label}", Stage.BENCHMARK),
            contextlib.closing(Tuner(problems, context, services.builders, services.bench)) as tuner,
        ):
            tuner.build(False, services.while_waiting)
            tuner.benchmark()
        winners = tuner.select(None)
        self._executables |= {problem.id: winners[problem.nodes[0]] for problem in problems}

    def _report(self, variant: Variant) -> None:
        self._tried.append(variant)
        self._recorder.emit(RunUpdated(variants=list(self._tried)))
