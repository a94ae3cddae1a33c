"""The independent answer: ONNX Runtime on the CPU, or `onnx.reference` for a model that it refuses."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from passlens.frontend.model_file import ModelSource, open_model
from passlens.ir.types import Array
from passlens.measure.adjustments import adjust, needs_adjusting

_PROVIDERS = ["CPUExecutionProvider"]


class NoReference(Exception):
    """Neither reference can run the model on these inputs."""


def reference_outputs(model: ModelSource, inputs: Mapping[str, Array]) -> tuple[str, dict[str, Array]]:
    """The reference's name, and its outputs. ONNX Runtime runs the graph as it is written, with no rewrites."""
    try:
        session = _session(_adjusted(model), optimise=False)
        names = [output.name for output in session.get_outputs()]
        return "ONNX Runtime", dict(zip(names, session.run(None, dict(inputs)), strict=True))
    except Exception as refusal:  # its errors share no base class
        try:
            from onnx.reference import ReferenceEvaluator

            evaluator = ReferenceEvaluator(_whole(model))
            with np.errstate(all="ignore"):
                outputs = evaluator.run(None, dict(inputs))
            return "onnx.reference", dict(zip(evaluator.output_names, map(np.asarray, outputs), strict=True))
        except Exception as error:
            raise NoReference(f"ONNX Runtime: {_one_line(refusal)}; onnx.reference: {_one_line(error)}") from None


def reference_values(model: ModelSource, inputs: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """The outputs, and these values from inside the graph."""
    proto = _whole(model)
    extra = set(names) - {value.name for value in proto.graph.output}
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(extra)))
    return reference_outputs(proto, inputs)[1]


def float64_outputs(model: ModelSource, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs with float64 wherever the main graph has float32."""
    proto, single, double = _whole(model), onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    graph = proto.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == single:
            attribute.i = double
        elif attribute.name in ("value_float", "value_floats"):
            value = np.asarray(onnx.helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(value)))
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == single:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(float), tensor.name))
    for declared in (*graph.input, *graph.output, *graph.value_info):
        if declared.type.tensor_type.elem_type == single:
            declared.type.tensor_type.elem_type = double
    return reference_outputs(
        proto, {name: x.astype(float) if x.dtype == np.float32 else x for name, x in inputs.items()}
    )[1]


def _adjusted(model: ModelSource) -> ModelSource:
    opened = open_model(model)
    if not needs_adjusting(opened.proto):
        return model
    proto = _whole(model)
    adjust(proto, opened.opset)
    return proto


def _whole(model: ModelSource) -> onnx.ModelProto:
    proto = open_model(model).whole()
    for node in proto.graph.node:
        node.name = ""  # ONNX Runtime refuses two nodes of one name
    return proto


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
    if not isinstance(model, onnx.ModelProto):
        # It reads no .gz file, and follows no link out of the model's folder; a copy in memory then serves.
        with contextlib.suppress(Exception):
            return onnxruntime.InferenceSession(os.fspath(model), settings, providers=_PROVIDERS, enable_fallback=False)
        model = _whole(model)
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, _PROVIDERS, enable_fallback=False)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
