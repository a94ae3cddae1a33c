"""Exports a PyTorch model to ONNX in the user's Python, and checks the export."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from passlens.errors import Error, ModelError
from passlens.profile.record import BEFORE_LANE, Export, ModelInfo, Span, Stage
from passlens.profile.record.setting import DIMENSIONS_KEY
from passlens.profile.recorder import Recorder
from passlens.pytorch.python import find_python
from passlens.pytorch.source import TorchSource
from passlens.system import temporary
from passlens.system.script_process import ScriptProcess

LARGEST_FILE = 1 << 30  # well under protobuf's limit; larger weights get a file of their own


@dataclass
class ExportedModel:
    """The ONNX file that was made from a PyTorch model, and how that went."""

    source: TorchSource
    path: str
    record: Export
    spans: list[Span]
    warnings: list[str]
    mismatch: str | None = None  # where the export differs from PyTorch's result

    def described(self, info: ModelInfo) -> ModelInfo:
        """Returns the ONNX file's description under the name and the path of the PyTorch model."""
        return dataclasses.replace(info, name=self.source.name, path=str(self.source), export=self.record)

    def check(self, tolerance: float | None = None) -> str | None:
        """Raises ModelError if the export differs from PyTorch. Returns a warning instead if `tolerance` allows it."""
        if self.mismatch is None:
            return None
        error = self.record.error
        fault = f"PyTorch's ONNX export of {self.source.name} differs from PyTorch's own result: {self.mismatch}."
        if error is not None and tolerance is not None and error <= tolerance:
            return fault
        accept = "" if error is None else ", or accept the error with --tolerance"
        raise ModelError(f"{fault} Nothing was compiled yet, so the exporter is at fault. Try another PyTorch{accept}.")


class _Exporter(ScriptProcess):
    def __init__(self, python: str, scratch: Path) -> None:
        # PyTorch leaves folders among the temporary files.
        super().__init__(python, "passlens.pytorch.scripts.exporter", scratch, os.environ | {"TMPDIR": str(scratch)})

    def failure(self, message: str) -> Error:
        return ModelError(message)


def export(source: TorchSource, torch_python: str | None, folder: Path, recorder: Recorder) -> ExportedModel:
    """Writes the model's export into `folder`. Loading, exporting and checking each become a span of `recorder`."""
    recorder.progress("looking for PyTorch")
    python = find_python(torch_python, (*source.packages, "onnxscript"))
    path = folder / f"{source.stem}.onnx"

    @contextlib.contextmanager
    def step(name: str, activity: str) -> Iterator[Span]:
        recorder.progress(activity)
        with recorder.span(name, Stage.LOAD, BEFORE_LANE) as span:
            yield span

    recorder.restart_clock()
    with (
        temporary.folder() as scratch,
        contextlib.closing(_Exporter(python.path, scratch)) as process,
    ):
        with step("loading in PyTorch", f"loading {source.name} in PyTorch"):
            loaded = process.call("load", location=source.location, is_program=source.is_program)
        with step("export to ONNX", "exporting to ONNX: tracing") as exporting:
            process.call("trace")
            recorder.progress("exporting to ONNX: converting")
            process.call("convert", path=str(path), dimensions_key=DIMENSIONS_KEY, largest_file=LARGEST_FILE)
        with step("checking the export", "checking the export against PyTorch"):
            from passlens.pytorch.check import check_export

            cases = process.call("results", folder=str(scratch))
            process.close()  # its copy of the weights is no longer needed
            agreement = check_export(path, cases)
    warnings = loaded["warnings"]
    if agreement.unchecked:
        warnings.append(f"The ONNX export was not checked against PyTorch, since {agreement.unchecked}.")
    sizes = [] if agreement.unchecked else [case["sizes"] for case in cases]
    record = Export(exporting.seconds, loaded["versions"], agreement.error, sizes)
    return ExportedModel(source, str(path), record, recorder.run.spans, warnings, agreement.mismatch)
