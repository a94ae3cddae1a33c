"""Records a run's errors by layer, after it has been timed."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Stage
from passlens.profile.record.precision import NO_LAYER_ERRORS
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.verify.example import compiled_part, make_example
from passlens.verify.layer_errors import measure_layer_errors
from passlens.verify.reference.session import NoReference


def record_layer_errors(
    model: ModelSource, program: Program, options: Options, inputs: Mapping[str, Array], recorder: Recorder
) -> None:
    """Measures the errors on the inputs that the run was verified on, or warns that it cannot."""
    with recorder.span("measure_layer_errors", Stage.MEASURE, MEASURE_LANE):
        recorder.progress("measuring the errors by layer")
        example = make_example(compiled_part(model, options.until), program.inputs, inputs, recorder.run.shapes)
        try:
            with example.model.reading():
                errors = measure_layer_errors(program, example, options.precision)
        except NoReference as error:
            recorder.warn(f"{NO_LAYER_ERRORS} No reference can run this model on these inputs ({error}).")
            return
    if errors.tensors:
        recorder.emit(RunUpdated(layer_errors=errors))
    else:
        recorder.warn(f"{NO_LAYER_ERRORS} No kernel's result is a float tensor of the model.")
