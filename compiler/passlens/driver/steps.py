"""The steps from an imported graph to a program that is ready to run. Each is recorded as a span."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from msgspec import Struct

from passlens.driver.device_setup import DeviceSetup
from passlens.driver.footprint import check_memory
from passlens.ir.graph import Graph
from passlens.ir.ops import Anchor
from passlens.ir.types import Shape
from passlens.kernels.naming import anchor_origins
from passlens.kernels.problems import KernelProblem, find_problems
from passlens.linking import weights
from passlens.linking.linker import LinkedProgramWithGraph, Linker
from passlens.linking.peak import live_at_peak
from passlens.linking.shared_weights import SharedWeights
from passlens.options import Mode, Options
from passlens.passes import manager, pipeline
from passlens.passes.memory.retype import with_stored_caches
from passlens.platforms import back_end_of
from passlens.profile.events import RunUpdated
from passlens.profile.record import Launch, Profile, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.compiled_program import CompiledProgram, Reading
from passlens.runtime.device import Device
from passlens.runtime.loader import Loader
from passlens.runtime.targets import Target
from passlens.tuning.bench import Bench
from passlens.tuning.build_limit import BuildLimit
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.caches import Caches
from passlens.tuning.candidates import TuningContext
from passlens.tuning.head_start import HeadStart
from passlens.tuning.layouts import WeightLayouts
from passlens.tuning.tuner import Tuner


class Shared(Struct):
    """The weights, loader and arena that the programs of a model's capacities share. The first program opens them."""

    weights: SharedWeights
    loader: Loader | None = None
    roomiest: CompiledProgram | None = None  # the one with the largest arena so far


class Services(Struct, frozen=True):
    """The helper processes, threads and caches that the steps of one compile share."""

    builders: BuilderPool
    bench: Bench | None
    caches: Caches
    open_device: Callable[[], Device | None]
    threads: ThreadPoolExecutor
    background: Sequence[Future[Any]]  # work that must finish before anything is timed, or the compile ends
    layouts: WeightLayouts | None
    while_waiting: Callable[[], None]  # work that was put off until the builders are busy
    reading_model: Reading
    shared: Shared | None = None
    head_start: HeadStart | None = None


def optimise(graph: Graph, target: Target, options: Options, recorder: Recorder) -> Graph:
    """Runs the mode's passes. Afterwards every computation is part of a fused kernel."""
    passes = manager.PassManager(options, back_end_of(target.arch).traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    return with_stored_caches(graph)


def for_other_shapes(options: Options, shapes: Mapping[str, Shape]) -> Options:
    """Returns the options with which a model that has been compiled is compiled again, for other shapes."""
    # A problem's id holds its shapes, so only the pins of whole families still apply.
    pins = {name: config for name, config in options.pins.items() if name in set(Anchor)}
    return dataclasses.replace(options, input_dims=shapes, dim_params={}, until=None, pins=pins)


def build_part(
    graph: Graph, target: Target, options: Options, services: Services, recorder: Recorder, share: float
) -> CompiledProgram:
    """Builds one of a model's fused graphs, with its share of the tuning budget and without the others' pins."""
    known = {*Anchor, *(problem.id for problem in _problems_of(graph, services))} if options.pins else set()
    options = dataclasses.replace(
        options,
        pins={name: config for name, config in options.pins.items() if name in known},
        tuning_budget=options.tuning_budget and options.tuning_budget * share,
    )
    program = build_program(graph, target, options, services, recorder)
    program.profile = Profile([dataclasses.replace(recorder.run)], recorder.profile.artifacts)  # with its own launches
    return program


def build_program(
    graph: Graph, target: Target, options: Options, services: Services, recorder: Recorder
) -> CompiledProgram:
    """Builds and tunes a fused graph's kernels, links them, and loads the program on the device."""
    with recorder.span("lower", Stage.BACK_END):
        check_memory(graph, target)
        problems = _problems_of(graph, services)
        constants, weight_bytes = weights.constants_of(graph), weights.weight_bytes(graph)
        build_limit = BuildLimit(problems, target.arch, options)
        context = TuningContext(target, options, services.caches, recorder, weight_bytes, build_limit, services.layouts)
        shared = services.shared
        tuner = Tuner(problems, context, services.builders, services.bench, services.head_start)
        linker = Linker(graph, target.arch, shared.weights if shared else None)
        device_setup = DeviceSetup(
            services.open_device, linker.weights, services.threads, services.bench, shared.loader if shared else None
        )
        device_setup.plan(shared.weights.add(constants) if shared else constants, context, services.builders)

    try:
        with contextlib.closing(tuner):
            _tune(tuner, options, services, device_setup, recorder)
        if tuner.wants_trials and (loader := device_setup.loader()):
            with recorder.span("try_in_model", Stage.BENCHMARK):
                tuner.try_in_model(linker, loader)
        with recorder.span("select_kernels" if target.compile_only else "load_kernels", Stage.BACK_END):
            loader = device_setup.loader()
            winners = tuner.select(loader.resources if loader else None)
            recorder.emit(RunUpdated(cache=tuner.cache_state))
        with recorder.span("plan_memory", Stage.BACK_END):
            linked = linker.link(winners)
            launches = _launches(linked, problems)
            recorder.emit(RunUpdated(launches=launches, arena_bytes=linked.arena_bytes, weight_bytes=weight_bytes))
        if loader is None:
            return CompiledProgram(linked, recorder.profile, None, services.reading_model)
        with recorder.span("upload_weights", Stage.BACK_END):
            loader.upload(linked.weights, services.threads)
        with recorder.span("capture_graph", Stage.BACK_END):
            beside = shared.roomiest if shared else None
            program = CompiledProgram(linked, recorder.profile, loader, services.reading_model, beside)
        if shared:
            is_roomier = beside is None or linked.arena_bytes > beside.linked.arena_bytes
            shared.loader, shared.roomiest = loader, program if is_roomier else beside
        return program
    except BaseException:
        device_setup.abandon()
        raise


def _problems_of(graph: Graph, services: Services) -> Sequence[KernelProblem]:
    found = services.head_start.problems.get(graph) if services.head_start else None
    return found or find_problems(graph)


def _tune(tuner: Tuner, options: Options, services: Services, device_setup: DeviceSetup, recorder: Recorder) -> None:
    budget = None if options.mode is Mode.EAGER else options.tuning_budget
    if services.caches.persistent:
        with recorder.span("read_caches", Stage.BACK_END):
            device_setup.start()
            tuner.read_caches()
    with recorder.span("compile_kernels", Stage.BUILD):
        tuner.build(budget is not None or tuner.stops_early, services.while_waiting, device_setup.start)
        for work in services.background:
            work.result()
        if budget is not None:
            device_setup.loader()  # wait, so that the budget is not spent while converters use the device
        elif tuner.stops_early:
            tuner.search()
    if tuner.is_decided:
        return
    if budget is not None:
        with recorder.span("tune_within_budget", Stage.BENCHMARK if services.bench else Stage.BUILD):
            tuner.spend(budget)
    elif services.bench:
        with recorder.span("benchmark_kernels", Stage.BENCHMARK):
            tuner.benchmark()


def _launches(linked: LinkedProgramWithGraph, problems: Sequence[KernelProblem]) -> list[Launch]:
    """Returns the profile's record of each launch, in order."""
    problem_ids = {node: problem.id for problem in problems for node in problem.nodes}
    launches = [
        Launch(linked.steps[number].binary.name, problem_ids[x], list(x.origin or ()), anchors=anchor_origins(x))
        for x, numbers in linked.step_numbers.items()
        for number in numbers
    ]
    for number, live in live_at_peak(linked).items():
        launches[number].live = live
    return launches
