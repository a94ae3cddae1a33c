"""Passlens: an ONNX compiler for GPUs and CPUs that records where its time goes.

Names load on first use, so that reading a profile imports no part of the compiler.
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

# ONNX Runtime's builds would report each model that is verified to their maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {"compile": "passlens.api", "load": "passlens.runtime.saved.reader", "Program": "passlens.runtime.program"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name == "backend":
        return importlib.import_module("passlens.backend")
    raise AttributeError(f"module 'passlens' has no attribute {name!r}")
