"""Implements `passlens.compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlens.driver.compile import compile_model
from passlens.errors import InputError
from passlens.measure.checks import Checks
from passlens.measure.keep_float32 import with_kept_nodes
from passlens.options import Options
from passlens.profile.events import RunEnded
from passlens.profile.record import RunState
from passlens.profile.recorder import Recorder
from passlens.profile.text.ranges import range_warning
from passlens.pytorch import store
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.source import TorchSource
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
    dim_params: Mapping[str, int | str] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    torch_python: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    **more: Any,
) -> Program:
    """Compiles a model, and returns a `Program` that runs it in this process.

    Args:
        model: The path of an ONNX file, an `onnx.ModelProto`, "hf:NAME" for a transformers model, or the path of a
            .pt2 file from torch.export. A .pt2 can hold code, which runs when it is loaded.
        target: "auto" (an AMD GPU, else an NVIDIA GPU, else the CPU), "hip", "cuda", "cpu", "interpreter", or an
            architecture such as "cuda:sm_90". A program for an architecture that this machine lacks can be saved, but
            not run.
        mode: How long to tune. "eager" times nothing, "balanced" tries a few configs for each kernel, and "max" tries
            all of them. An integer from 0 to 100 selects the nearest mode.
        precision: The type in which float32 matmul operands are multiplied: "native", "tf32", "fp16" or "bf16".
        input_dims: The shapes of inputs by name, such as `{"x": [1, 3, 224, 224]}`.
        dim_params: The sizes of symbolic dimensions by name, such as `{"batch": 8}`. With a range, such as
            `{"sequence": "1..512"}`, the program takes every size in it. A name ties one dimension to another.
        inputs: Example arrays by name. They give the input shapes too, and a model of several segments is first
            compiled for them.
        torch_python: The Python that exports a PyTorch model to ONNX. By default one that has PyTorch is found.
        tolerance: The limit on the error that `keep_float32=["auto"]` has to meet. By default it is the precision's.
        **more: Further options: `cache`, `tuning_budget`, `tune_list`, `tune_list_length`, `pins`, `skip_passes`,
            `add_passes`, `jobs`, `threads`, `opt_level`, `deterministic`, `exhaustive`, `data_bound`, `kv_cache`,
            `keep_float32`, `until` and `fallback`. `passlens profile --help` describes their flags.

    Raises:
        passlens.Error: The model, an option or the machine is at fault. The message gives the cause and the remedy.
    """
    sizes = {"input_dims": input_dims, "dim_params": dim_params}
    options = Options.from_keywords({"target": target, "mode": mode, "precision": precision, **sizes, **more})
    example = example_values(inputs or {})
    options = options.with_shapes_of(example)
    with explaining_resource_errors():
        if source := TorchSource.of(model):
            model = _exported(source, torch_python)
        recorder = Recorder(options)
        options = with_kept_nodes(model, options, recorder, example, Checks(tolerance=tolerance))
        for remark in recorder.run.warnings:  # so far, only those about `keep_float32`
            warnings.warn(remark, stacklevel=2)
        program = compile_model(model, options, recorder, example=example)
    recorder.emit(RunEnded(RunState.FINISHED))
    if (ranges := recorder.run.ranges) and (warning := range_warning(ranges)):
        warnings.warn(warning, stacklevel=2)
    return program


def _exported(source: TorchSource, torch_python: str | os.PathLike[str] | None) -> str:
    """Returns the path of a PyTorch model's export, which later compiles in this process reuse."""
    exported = store.exported(source, TorchOptions(os.fspath(torch_python or "") or None), lambda _: None)
    exported.check()
    for warning in exported.warnings:
        warnings.warn(warning, stacklevel=3)
    return exported.path


def example_values(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the example inputs with each tensor as a NumPy array. Sequences, maps and typed values are unchanged."""
    import numpy as np

    from passlens.inputs.given import Typed

    if not isinstance(inputs, Mapping):
        raise InputError(f"Inputs are a dict of arrays by name, not {type(inputs).__name__}.")

    def is_tensor(value: Any) -> bool:
        is_sequence = isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
        return not (is_sequence or value is None or isinstance(value, dict | Typed))

    try:
        return {name: np.asarray(value) if is_tensor(value) else value for name, value in inputs.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"One of the example inputs is not an array: {error}") from None
