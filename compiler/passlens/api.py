"""`passlens.compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlens.driver.compile import compile_model
from passlens.errors import InputError
from passlens.options import Options
from passlens.profile.events import RunEnded
from passlens.profile.record import RunState
from passlens.profile.recorder import Recorder
from passlens.system.resource_errors import explaining_resource_errors

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelSource
    from passlens.runtime.program import Program


def compile(
    model: ModelSource,
    target: str = "auto",
    mode: str | int = "balanced",
    precision: str = "native",
    input_dims: Mapping[str, Sequence[int]] | None = None,
    dim_params: Mapping[str, int] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    **more: Any,
) -> Program:
    """Compiles an ONNX model, given as a path or an `onnx.ModelProto`.

    `input_dims` gives whole inputs their shapes, and `dim_params` gives symbolic dimensions their sizes. `inputs` are
    example arrays: they give their shapes too, and a model of several segments is first compiled for them. Further
    keywords are the other fields of `passlens.options.Options`. Raises `passlens.Error` for anything a user can mend.
    """
    sizes = {"input_dims": input_dims, "dim_params": dim_params}
    options = Options.from_keywords({"target": target, "mode": mode, "precision": precision, **sizes, **more})
    example = example_values(inputs or {})
    options = options.with_shapes_of(example)
    recorder = Recorder(options)
    with explaining_resource_errors():
        program = compile_model(model, options, recorder, example=example)
    recorder.emit(RunEnded(RunState.FINISHED))
    return program


def example_values(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors as arrays. A sequence is a list of arrays, and stays one."""
    import numpy as np

    if not isinstance(inputs, Mapping):
        raise InputError(f"Inputs are a dict of arrays by name, not {type(inputs).__name__}.")

    def is_tensor(value: Any) -> bool:
        is_sequence = isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
        return not (is_sequence or value is None or isinstance(value, dict))

    try:
        return {name: np.asarray(value) if is_tensor(value) else value for name, value in inputs.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"One of the example inputs is no array: {error}") from None
