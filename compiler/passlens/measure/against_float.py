"""Records a quantised run's error against its float model, which is the error that counts when choosing a form."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from passlens.errors import Error, ModelError
from passlens.frontend.float_model import digest_of, float_model_of, origin_of
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.parts import until
from passlens.ir.types import Array
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Stage
from passlens.profile.record.setting import Quantised
from passlens.profile.recorder import Recorder
from passlens.verify.float_error import pooled_error
from passlens.verify.reference.session import NoReference, reference_outputs

Tensors = Mapping[str, Array]


def float_model_for(model: ModelFile, given: str | None) -> ModelFile | None:
    """Opens the `given` float model, or else the one that the model's file names, if that is found."""
    return open_model(given) if given else float_model_of(model)


def record_float_error(
    source: ModelSource, given: str | None, inputs: Tensors, outputs: Tensors, recorder: Recorder
) -> None:
    """Compares a run's outputs with those of the `given` float model, or else of the one that its file names."""
    info = recorder.run.model
    if info is None or not (given or info.quantised):
        return
    with recorder.span("compare_with_float", Stage.MEASURE, MEASURE_LANE):
        recorder.progress("comparing with the float model")
        model = open_model(source)
        try:
            original = float_model_for(model, given)
        except Error as error:
            recorder.warn(f"The error against the float model is unknown. {error}")
            return
        if original is None:
            return
        noted = origin_of(model)
        origin = Quantised(noted.form if noted else None, original.name, digest_of(original)[0])
        if noted and noted.float_sha256 == origin.float_sha256:
            origin = noted  # a PyTorch model has another name than its export
        try:
            origin.error = _error(until(original, recorder.run.options.get("until")), inputs, outputs)
        except (Error, NoReference) as error:
            recorder.warn(f"The error against the float model {origin.float_name} is unknown: {error}")
    recorder.emit(RunUpdated(model=dataclasses.replace(info, quantised=origin)))


def _error(original: ModelFile, inputs: Tensors, outputs: Tensors) -> float:
    names = [{value.name for value in values} for values in (original.inputs, original.proto.graph.output)]
    if names != [inputs.keys(), outputs.keys()]:
        raise ModelError("the two models have other inputs or outputs.")
    error = pooled_error([(outputs, reference_outputs(original, inputs)[1])])
    if error == math.inf:
        raise ModelError("their outputs have other shapes, or NaN or infinity in other places.")
    return error
