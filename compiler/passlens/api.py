"""`passlens.compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlens.driver.compile import compile_model
from passlens.options import Options
from passlens.profile.events import RunEnded
from passlens.profile.record import RunState
from passlens.profile.recorder import Recorder
from passlens.shortages import explaining_shortages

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
    **more: Any,
) -> Program:
    """Compiles an ONNX model, given as a path or an `onnx.ModelProto`.

    `input_dims` gives whole inputs their shapes, and `dim_params` gives symbolic dimensions their sizes. Further
    keywords are the other fields of `passlens.options.Options`. Raises `passlens.Error` for anything a user can mend.
    """
    sizes = {"input_dims": input_dims, "dim_params": dim_params}
    options = Options.from_keywords({"target": target, "mode": mode, "precision": precision, **sizes, **more})
    recorder = Recorder(options)
    with explaining_shortages():
        program = compile_model(model, options, recorder)
    recorder.emit(RunEnded(RunState.FINISHED))
    return program
