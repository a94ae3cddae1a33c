"""Passlens: an ONNX compiler for GPUs and CPUs that records where its time goes.

`compile` turns a model into a `Program`, and `load` reads a saved one. Both raise `Error` for bad input.
`passlens.backend` implements ONNX's backend interface.

These names are imported on first use, so that reading a profile imports no part of the compiler.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from passlens.errors import Error
from passlens.version import __version__

if TYPE_CHECKING:
    from passlens.api import compile
    from passlens.runtime.program import Program
    from passlens.runtime.saved.reader import load

__all__ = ["Error", "Program", "__version__", "compile", "load"]

# Turn off ONNX Runtime's telemetry, which would report each verified model. It reads this variable on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {"compile": "passlens.api", "load": "passlens.runtime.saved.reader", "Program": "passlens.runtime.program"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name == "backend":
        return importlib.import_module("passlens.backend")
    raise AttributeError(f"module 'passlens' has no attribute {name!r}")
