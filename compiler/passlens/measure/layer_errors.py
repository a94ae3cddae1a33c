"""Records a run's errors by layer, after it has been timed."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.parts import until
from passlens.ir.types import Array
from passlens.measure.against_float import float_model_for
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Run, Stage
from passlens.profile.record.precision import NO_LAYER_ERRORS
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.verify.example import compiled_part, make_example
from passlens.verify.layer_errors import measure_layer_errors
from passlens.verify.reference.session import NoReference


def record_layer_errors(
    model: ModelSource,
    program: Program,
    options: Options,
    checks: Checks,
    inputs: Mapping[str, Array],
    recorder: Recorder,
) -> None:
    """Measures the errors on the inputs that the run was verified on, or warns that it cannot."""
    with recorder.span("measure_layer_errors", Stage.MEASURE, MEASURE_LANE):
        recorder.progress("measuring the errors by layer")
        example = make_example(compiled_part(model, options.until), program.inputs, inputs, recorder.run.shapes)
        try:
            with example.model.reading():
                errors = measure_layer_errors(
                    program, example, options.precision, _float_model(model, options, checks, recorder.run)
                )
        except NoReference as error:
            recorder.warn(f"{NO_LAYER_ERRORS} No reference can run this model on these inputs ({error}).")
            return
    if errors.tensors:
        recorder.emit(RunUpdated(layer_errors=errors))
    else:
        recorder.warn(f"{NO_LAYER_ERRORS} No kernel's result is a float tensor of the model.")


def _float_model(model: ModelSource, options: Options, checks: Checks, run: Run) -> ModelFile | None:
    """Returns a quantised model's float model, if the run's outputs could be compared with that one's."""
    if not (run.model and run.model.quantised and run.model.quantised.error is not None):
        return None
    original = float_model_for(open_model(model), checks.float_model)
    return until(original, options.until) if original else None
