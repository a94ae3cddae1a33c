"""Predicts which nodes will be compiled and which run on the host, without compiling.

ONNX Runtime runs every part in Passlens's place, to find the shapes between them.
"""

from __future__ import annotations

from dataclasses import dataclass

from passlens.errors import InputError, UnsupportedError
from passlens.frontend.describe import describe
from passlens.frontend.dims import GivenSizes
from passlens.frontend.generation.dimensions import describe_kv_cache
from passlens.frontend.generation.plan import plan_generation
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.parts import until
from passlens.frontend.ranges.plan import plan_ranges
from passlens.inputs.example import example_inputs
from passlens.ir.types import Shape
from passlens.options import Options
from passlens.profile.record import Engine, ModelInfo, Segment
from passlens.profile.text.ranges import describe_ranges
from passlens.runtime.generation.wording import describe_decoder
from passlens.runtime.segments import Values
from passlens.segments.admission import check_operators, noting_faults, whole_graph
from passlens.segments.model_padding import ModelPadding
from passlens.segments.part import Part, shapes_of
from passlens.segments.planner import plan_segments

_CAN_GENERATE = "This is a decoder with a KV cache. With --kv-cache N it generates, and needs no counts of tokens."


@dataclass
class Preview:
    """What is known of a model before it is compiled."""

    info: ModelInfo
    shapes: dict[str, Shape] | None = None
    segments: list[Segment] | None = None  # empty for a model that is compiled whole; None if unknown
    remark: str | None = None  # says what could not be determined
    refusal: UnsupportedError | None = None


def preview_model(source: ModelSource, options: Options, given: Values | None) -> Preview:
    """Describes a model and plans its segments.

    Missing dimensions give a remark if the options name no dimensions at all, and an error otherwise.
    """
    model, options = until(open_model(source), options.until), options.with_shapes_of(given or {})
    found = Preview(info := describe(model))
    info.kv_cache = describe_kv_cache(model)
    if options.kv_cache:
        return _of_decoder(found, model, options)
    sizes = GivenSizes.of(info.inputs, options.input_dims, options.dim_params)
    plan = plan_ranges(model, sizes) if sizes.ranges else None
    ranges = plan.record() if plan else None
    try:
        found.shapes = plan.shapes if plan else sizes.shapes()
    except InputError as error:
        if options.input_dims or options.dim_params:
            raise
        found.remark = str(error)
    try:
        with noting_faults(info, model, options):
            check_operators(info, options.fallback)
            if found.shapes is not None:
                found.segments = []
                if not whole_graph(model, found.shapes, options.fallback):
                    padding = ModelPadding(model, plan.sizes if plan else sizes, options.data_bound)
                    found.segments, failure = _segments(model, padding, given or {}, options)
                    found.remark = failure and f"The last segment may be cut further when it first runs. {failure}"
                    found.shapes, ranges = padding.shapes, padding.record()
    except UnsupportedError as error:
        found.refusal = error
    if ranges:
        found.remark = " ".join(filter(None, [found.remark, describe_ranges(ranges, "On a CPU, inputs are padded to")]))
    if info.kv_cache:
        found.remark = " ".join(filter(None, [found.remark, _CAN_GENERATE]))
    return found


def _of_decoder(found: Preview, model: ModelFile, options: Options) -> Preview:
    """Completes the preview of a model that is to generate with a KV cache."""
    try:
        with noting_faults(found.info, model, options):
            plan = plan_generation(model, options)
    except UnsupportedError as error:
        found.refusal = error
    else:
        found.segments, found.remark = [], " ".join([describe_decoder(plan.decoder), *plan.warnings])
    return found


def _segments(
    model: ModelFile, padding: ModelPadding, given: Values, options: Options
) -> tuple[list[Segment], str | None]:
    """Returns the segments, and the error if the example inputs failed before the last one."""
    inner: dict[Part, list[Segment]] = {}

    def compute(part: Part, inputs: Values) -> Values:
        if part.record.engine is Engine.PASSLENS:
            specialisation, own = part.specialisation(inputs)
            if not padding.pad(part).padded and not whole_graph(specialisation, shapes_of(own)):
                nested = ModelPadding.at(specialisation, shapes_of(own), options.data_bound)
                inner[part] = [each.within(part.record) for each in _segments(specialisation, nested, own, options)[0]]
            if part.is_last:
                return dict.fromkeys(part.outputs)
        return part.on_the_host().session().run(inputs)

    is_real = all(value.name in given for value in model.inputs)
    plan = plan_segments(model, example_inputs(model, padding.shapes, given), compute, is_real, padding.varying_inputs)
    if plan.failure:
        padding.give_up(plan.failure)
    return [segment for part in plan.parts for segment in inner.get(part) or [part.record]], plan.failure
