"""Saves a copy of an export, for `--save-onnx`."""

from __future__ import annotations

import filecmp
import shutil
from pathlib import Path

from passlens.system.atomic_write import FileKind, check_output, writing

MODEL = FileKind("ONNX model", rb"\x08.[\x12:]")  # an IR version, then a producer or the graph
WEIGHTS = FileKind("weights", b"")  # their name holds their hash, so a file of that name is an earlier copy


def check_destination(destination: Path) -> None:
    """Raises Error if the export may not be written there. Call it before the export."""
    check_output(destination, MODEL)


def save_export(model: Path, destination: Path) -> None:
    """Copies an export, with its file of weights if it has one. Each run of a sweep asks, and only the first copies."""
    for weights in model.parent.glob("*.data"):
        _copy(weights, destination.with_name(weights.name), WEIGHTS)
    _copy(model, destination, MODEL)


def _copy(original: Path, copy: Path, kind: FileKind) -> None:
    if not (copy.exists() and filecmp.cmp(original, copy, shallow=False)):
        with original.open("rb") as contents, writing(copy, kind) as stream:
            shutil.copyfileobj(contents, stream)
