"""Compiles a model for ranges of sizes: one padded program for each capacity, or else a program for each size."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from passlens.driver import steps
from passlens.driver.footprint import check_memory
from passlens.frontend.model_file import ModelFile
from passlens.frontend.ranges.capacities import PaddedModel
from passlens.frontend.ranges.plan import RangePlan
from passlens.kernels.counts import Counts
from passlens.kernels.padded_counts import at_lengths
from passlens.kernels.problems import find_problems
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.linking.shared_weights import SharedWeights
from passlens.options import Mode, Options
from passlens.platforms import back_end_of
from passlens.profile.events import ProblemFound, RunUpdated
from passlens.profile.record import CAPACITY_LANE, Problem, Stage
from passlens.profile.recorder import Recorder
from passlens.profile.text.ranges import first_sizes_text
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.dlpack import Borrowed
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import Binding, RangedProgram, bind
from passlens.runtime.ranges import Capacity, Shapes
from passlens.runtime.targets import Target
from passlens.tuning.candidates import BuildContext
from passlens.tuning.head_start import HeadStart
from passlens.tuning.layouts import WeightLayouts
from passlens.tuning.plan import check_pins


@dataclasses.dataclass(frozen=True)
class ExactCompiler:
    """Compiles the model at run time, for a size that no padded program takes."""

    model: ModelFile
    options: Options
    compile_model: Callable[..., Program]

    def __call__(self, shapes: Shapes, inputs: Mapping[str, Any]) -> Program:
        options = steps.for_other_shapes(self.options, shapes)
        example = {name: value for name, value in inputs.items() if not isinstance(value, Borrowed)}
        return self.compile_model(self.model, options, Recorder(options), example=example)


def unpadded_program(plan: RangePlan, first: Program, compiler: ExactCompiler, recorder: Recorder) -> RangedProgram:
    """Wraps the program for one size as one that compiles any other size in the ranges when it meets it."""
    recorder.emit(RunUpdated(ranges=plan.record()))
    return RangedProgram(plan.ranges, [], first, recorder.profile, compiler)


def build_capacities(
    padded: Sequence[PaddedModel],
    target: Target,
    options: Options,
    services: steps.Services,
    recorder: Recorder,
    share: float = 1.0,
) -> Iterator[tuple[Capacity, CompiledProgram]]:
    """Compiles each capacity. The largest goes first, so it chooses the weights' layouts and allocates the arena.

    `share` is their part of the tuning budget. Max mode tries no variants, since a variant may rewrite weights that the
    capacities could otherwise share.
    """
    services = replace(services, layouts=services.layouts or WeightLayouts(), shared=steps.Shared(SharedWeights()))

    def span(each: PaddedModel) -> contextlib.AbstractContextManager[object]:
        largest = first_sizes_text(each.capacity.largest)
        return recorder.span(f"capacity {largest}", Stage.BACK_END, CAPACITY_LANE)

    with contextlib.closing(HeadStart(services.builders)) as head_start:
        services, fused = replace(services, head_start=head_start), {}
        for number, each in enumerate(padded if _builds_side_by_side(target, options, services) else ()):
            with span(each):
                fused[number] = graph = steps.optimise(each.graph, target, options, recorder)
                with recorder.span("lower", Stage.BACK_END):
                    check_memory(graph, target)
                    head_start.start(graph, BuildContext(target, options, services.caches, recorder))
        for number, each in enumerate(padded):
            with span(each):
                graph = fused.pop(number) if fused else steps.optimise(each.graph, target, options, recorder)
                program = steps.build_part(graph, target, options, services, recorder, share / len(padded))
            yield each.capacity, program


def _builds_side_by_side(target: Target, options: Options, services: steps.Services) -> bool:
    """Returns whether the kernels of all capacities are built at once.

    Other modes keep the builders busy anyway, and a warm cache needs none. Where weights are packed, a capacity's
    configs depend on the winners of the one before.
    """
    packs_weights = back_end_of(target.arch).packs_weights
    return options.mode is Mode.EAGER and not packs_weights and not services.caches.expects_hits


def padded_program(
    plan: RangePlan, compiler: ExactCompiler, target: Target, services: steps.Services, recorder: Recorder
) -> RangedProgram:
    """Compiles the program for ranges whose sizes are padded."""
    profiled = next(at for at, each in enumerate(plan.padded) if each.capacity.point_of(plan.shapes) is not None)
    padded = build_and_record(plan.padded, profiled, target, compiler.options, services, recorder)
    recorder.emit(RunUpdated(ranges=plan.record()))
    first = bind(padded, plan.shapes)
    assert first
    for problem in counted_at(first, list(recorder.run.problems)):
        recorder.emit(ProblemFound(problem))
    return RangedProgram(plan.ranges, padded, first, recorder.profile, compiler)


def counted_at(binding: Binding, problems: Iterable[Problem]) -> Iterator[Problem]:
    """Yields those of the problems that a padded program has, with the operations and bytes that one size needs."""
    linked, lengths = binding.program.linked, [x.at(binding.point) for x in binding.capacity.lengths]
    assert isinstance(linked, LinkedProgramWithGraph)
    kernels = {each.id: each for each in find_problems(linked.graph)}
    for problem in (problem for problem in problems if problem.id in kernels):
        counts = at_lengths(kernels[problem.id], Counts(problem.flops or 0, problem.bytes or 0), lengths)
        yield dataclasses.replace(problem, flops=counts.flops, bytes=counts.bytes)


def build_and_record(
    models: Sequence[PaddedModel],
    profiled: int,
    target: Target,
    options: Options,
    services: steps.Services,
    recorder: Recorder,
) -> list[tuple[Capacity, CompiledProgram]]:
    """Compiles each capacity, and records the launches of the one with the number `profiled`."""
    padded, uses, caches = [], [], []
    with contextlib.ExitStack() as undo:
        for capacity, program in build_capacities(models, target, options, services, recorder):
            padded.append((capacity, undo.enter_context(program)))
            problems = {launch.problem for launch in recorder.run.launches}
            uses.append({problem.id: problem.uses for problem in recorder.run.problems if problem.id in problems})
            caches.append(recorder.run.cache)
        check_pins({problem.id for problem in recorder.run.problems}, options)
        undo.pop_all()
    for problem in list(recorder.run.problems):  # the profile counts the uses in the inference that it times
        if (count := uses[profiled].get(problem.id, 0)) != problem.uses:
            recorder.emit(ProblemFound(dataclasses.replace(problem, uses=count)))
    weights = {weight for _, program in padded for weight in program.linked.weights}
    recorder.emit(
        RunUpdated(
            launches=padded[profiled][1].profile.runs[0].launches,
            arena_bytes=max(program.linked.arena_bytes for _, program in padded),
            weight_bytes=sum(weight.size for weight in weights),
            cache=_cache_state(caches),
        )
    )
    return padded


def _cache_state(states: Sequence[str]) -> str:
    """Joins the capacities' states. In an empty cache, the later ones find the kernels that they share."""
    if "warm" not in states:
        return states[0]
    return "warm" if len(set(states)) == 1 else "partly warm"
