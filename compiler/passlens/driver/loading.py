"""The steps from a model's file to its graph. Each is recorded as a span."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from passlens.architecture import Platform
from passlens.errors import UnsupportedError
from passlens.frontend.describe import describe
from passlens.frontend.dims import GivenSizes
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.outline import outline
from passlens.frontend.parts import until
from passlens.ir.graph import Graph
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import ModelInfo, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target
from passlens.segments.admission import check_operators, noting_faults, whole_graph

if TYPE_CHECKING:
    from passlens.frontend.generation.plan import GenerationPlan
    from passlens.frontend.ranges.plan import RangePlan


class Loaded(NamedTuple):
    """A model that has been read and imported."""

    model: ModelFile
    info: ModelInfo
    graph: Graph | None  # None if the model needs segments, or has been padded
    plan: RangePlan | None  # set if a dimension has a range, and the model needs no segments
    sizes: GivenSizes
    generation: GenerationPlan | None = None  # set in place of a graph, for a decoder with a KV cache


def load(source: ModelSource, options: Options, recorder: Recorder, target: Future[Target] | None = None) -> Loaded:
    """Reads and imports a model. It waits for the target only to choose the capacities of ranges."""
    with recorder.span("read_file", Stage.LOAD):
        model = until(open_model(source), options.until)
        info = describe(model)
        recorder.emit(RunUpdated(model=info))
        recorder.defer(lambda: RunUpdated(graph=outline(model, recorder.value_shapes)))
    with (
        recorder.span("import_onnx", Stage.LOAD, nodes_before=info.nodes) as span,
        model.reading(),
        recording_faults(info, model, options, recorder),
    ):
        check_operators(info, options.fallback)
        sizes = GivenSizes.of(info.inputs, options.input_dims, options.dim_params)
        if options.kv_cache:
            generation = _plan_generation(model, options, recorder)
            span.nodes_after = len(generation.padded[0].graph.nodes)
            return Loaded(model, info, None, None, sizes, generation)
        plan = _plan(model, sizes, options, target) if sizes.ranges else None
        shapes = plan.shapes if plan else sizes.shapes()
        recorder.emit(RunUpdated(shapes={name: list(sizes) for name, sizes in shapes.items()}))
        if plan and plan.padded:
            span.nodes_after = len(plan.padded[0].graph.nodes)
            return Loaded(model, info, None, plan, sizes)
        graph = whole_graph(model, shapes, options.fallback, recorder.value_shapes)
        if graph is None:
            model.open_weight_files()
        span.nodes_after = len(graph.nodes) if graph else None
    return Loaded(model, info, graph, plan if graph else None, plan.sizes if plan else sizes)


def _plan_generation(model: ModelFile, options: Options, recorder: Recorder) -> GenerationPlan:
    from passlens.frontend.generation.plan import plan_generation  # imported late, as the ranges' plan is

    plan = plan_generation(model, options)
    recorder.emit(RunUpdated(shapes={name: list(sizes) for name, sizes in plan.shapes.items()}))
    for warning in plan.warnings:
        recorder.warn(warning)
    return plan


def _plan(model: ModelFile, sizes: GivenSizes, options: Options, target: Future[Target] | None) -> RangePlan:
    from passlens.frontend.ranges.plan import plan_ranges  # imported late, to keep it out of other compiles' time

    on_gpu = target is not None and target.result().arch.platform in (Platform.CUDA, Platform.HIP)
    plan = plan_ranges(model, sizes, on_gpu)
    if not plan.padded and not options.fallback:
        import_graph(model, plan.shapes)  # a model that is not valid at all has its own error
        raise UnsupportedError(
            f"{model.name} cannot be padded. {plan.ranges.unpadded} Give one size, or leave out --no-fallback."
        )
    return plan


@contextlib.contextmanager
def recording_faults(info: ModelInfo, model: ModelFile, options: Options, recorder: Recorder) -> Iterator[None]:
    """Reports the nodes at fault to the profile, if the block refuses the model."""
    try:
        with noting_faults(info, model, options):
            yield
    except UnsupportedError:
        recorder.emit(RunUpdated(model=info))
        raise
