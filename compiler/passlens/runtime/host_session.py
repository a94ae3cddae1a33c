"""Runs a host segment of a model with ONNX Runtime, on the CPU."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Mapping
from typing import Any

from passlens.errors import InputError, UnsupportedError
from passlens.profile.record import Segment


class HostRefusal(UnsupportedError):
    """ONNX Runtime cannot load a host segment. `nodes` says why Passlens could not compile each node."""

    def __init__(self, message: str, nodes: Mapping[str, str]) -> None:
        super().__init__(message)
        self.nodes = dict(nodes)


_sessions: weakref.WeakSet[HostSession] = weakref.WeakSet()


def _abandon_sessions() -> None:
    """Leaks all sessions in a forked child. It lacks their threads, so using or freeing one may hang."""
    for session in _sessions:
        session.is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


class HostSession:
    """An ONNX Runtime session for one host segment."""

    is_inherited = False  # whether it was made before this process was forked

    def __init__(self, model: bytes, segment: Segment, threads: int | None) -> None:
        self._nodes = nodes = segment.title
        try:
            import onnxruntime
        except ImportError:
            raise UnsupportedError(f"ONNX Runtime has to run {nodes}. Install it: pip install onnxruntime") from None

        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = threads or 0
        # Threads that spin after their work would take the cores from the next compiled segment.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Its further optimisations change results: they merge quantised operators and approximate functions.
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        try:
            self._session = onnxruntime.InferenceSession(
                model, settings, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors share no base class
            why = next(iter(segment.reasons.values()), "its shapes depend on the data")
            raise HostRefusal(
                f"Passlens cannot compile {nodes} ({why}), and ONNX Runtime refuses that too: {_one_line(error)}. "
                "Export the model without that, or profile the part before it with --until.",
                segment.reasons,
            ) from None
        self._outputs = [output.name for output in self._session.get_outputs()]
        _sessions.add(self)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self._session.run(None, dict(inputs)), strict=True))
        except Exception as error:
            raise InputError(
                f"ONNX Runtime cannot run {self._nodes} on these inputs: {_one_line(error)}. "
                "Give valid inputs (to a command, with --inputs)."
            ) from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400].removesuffix(".")
