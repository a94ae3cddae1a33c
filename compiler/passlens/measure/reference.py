"""The independent answer: ONNX Runtime on the CPU, or `onnx.reference` for a model that it refuses."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array


class NoReference(Exception):
    """Neither reference can run the model on these inputs."""


def reference_outputs(model: ModelSource, inputs: Mapping[str, Array]) -> tuple[str, dict[str, Array]]:
    """The reference's name, and its outputs. ONNX Runtime runs the graph as it is written, with no rewrites."""
    try:
        session = _session(model, optimise=False)
        names = [output.name for output in session.get_outputs()]
        return "ONNX Runtime", dict(zip(names, session.run(None, dict(inputs)), strict=True))
    except Exception as refusal:  # its errors share no base class
        try:
            from onnx.reference import ReferenceEvaluator

            evaluator = ReferenceEvaluator(model if isinstance(model, onnx.ModelProto) else onnx.load(os.fspath(model)))
            with np.errstate(all="ignore"):
                outputs = evaluator.run(None, dict(inputs))
            return "onnx.reference", dict(zip(evaluator.output_names, map(np.asarray, outputs), strict=True))
        except Exception as error:
            raise NoReference(f"ONNX Runtime: {_one_line(refusal)}; onnx.reference: {_one_line(error)}") from None


class ReferenceRunner:
    """ONNX Runtime with all its optimisations, as a latency to compare with."""

    def __init__(self, model: ModelSource, inputs: Mapping[str, Array], threads: int) -> None:
        self._session, self._inputs = _session(model, optimise=True, threads=threads), dict(inputs)

    def time(self, count: int) -> list[float]:
        samples = []
        for _ in range(count):
            start = time.perf_counter()
            self._session.run(None, self._inputs)
            samples.append((time.perf_counter() - start) * 1e6)
        return samples


def _session(model: ModelSource, optimise: bool, threads: int = 0) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = threads
    if not optimise:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)
    return onnxruntime.InferenceSession(source, settings, providers=["CPUExecutionProvider"])


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
