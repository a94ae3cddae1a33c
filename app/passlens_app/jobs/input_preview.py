"""Prints, as JSON, a summary of the inputs that a job would run on. The window runs it as a process of its own."""

from __future__ import annotations

import sys

from passlens.errors import Error
from passlens.frontend.describe import describe
from passlens.frontend.dims import bind_dims
from passlens.frontend.generation.plan import plan_generation
from passlens.frontend.model_file import open_model
from passlens.inputs.given import given_inputs
from passlens.inputs.summary import summarise_inputs
from passlens.inputs.text import counts_for, make_text
from passlens.ir.types import TensorType
from passlens.profile import codec
from passlens.profile.record import InputSummary
from passlens.system.resource_errors import explaining_resource_errors
from passlens.verify.example import compiled_part, make_example
from passlens_app.jobs.job import Job
from passlens_app.jobs.torch_models import onnx_path


def preview_inputs(job: Job) -> list[InputSummary]:
    """Makes the job's inputs as its run will, and summarises them. Generated values are seeded, so they repeat."""
    given = given_inputs(job.checks.inputs_file, job.checks.input_values)
    options = job.options.with_shapes_of(given)
    model = open_model(compiled_part(onnx_path(job), options.until))
    if options.kv_cache:
        plan = plan_generation(model, options)
        step = {name: TensorType(dtype, plan.shapes[name]) for name, dtype in plan.decoder.dtypes.items()}
        text = make_text(model, plan.decoder, step, given, *counts_for(plan.decoder, step, given, *job.checks.tokens))
        return summarise_inputs(text.call(0, text.prompt_tokens), given)
    shapes = bind_dims(describe(model).inputs, options.input_dims, options.dim_params)
    return summarise_inputs(make_example(model, {}, given, shapes).inputs, given)


if __name__ == "__main__":
    try:
        with explaining_resource_errors():
            print(codec.to_json(preview_inputs(Job.from_line(sys.argv[1]))).decode())
    except Error as error:
        sys.exit(f"error: {error}")
