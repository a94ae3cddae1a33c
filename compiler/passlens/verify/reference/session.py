"""Runs a model with an independent implementation: ONNX Runtime on the CPU, or `onnx.reference`."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from passlens.frontend.model_file import ModelSource, open_model
from passlens.ir.types import Array
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.workarounds import adjust

ONNX_RUNTIME, ONNX_REFERENCE = "ONNX Runtime", "onnx.reference"
_PROVIDERS = ["CPUExecutionProvider"]


class NoReference(Exception):
    """A reference cannot run the model on these inputs. The message names the reference and quotes its error."""


@dataclass(frozen=True)
class Answer:
    """The outputs that a reference has computed, with the reference's name."""

    reference: str
    outputs: dict[str, Array]


def reference_outputs(source: ModelSource, inputs: Mapping[str, Array]) -> tuple[str, dict[str, Array]]:
    """Returns the reference's name, and its outputs for the model as it is written."""
    model = ModelCopy(open_model(source))
    try:
        answer = Session(model).run(inputs)
    except NoReference:
        answer = by_onnx_reference(model, inputs)
    return answer.reference, answer.outputs


class Session:
    """An ONNX Runtime session with all graph optimisations turned off."""

    def __init__(self, model: ModelCopy) -> None:
        import onnxruntime

        self._weights, self._wrap = model.weights, onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
        self._check_files = model.check_files
        self._check_files()
        settings = _settings()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In its default order, ONNX Runtime converts all float16 weights to float32 before it uses the first.
        settings.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if model.needs_one_thread:
            settings.intra_op_num_threads = 1
        if model.folder:  # where the weights of subgraphs and Constant nodes may be
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.folder))
        with _refusal_of(ONNX_RUNTIME):
            proto = _without_equal_names(copy.deepcopy(model.proto))
            adjust(proto, model.opset)
            self._names = [output.name for output in proto.graph.output]
            self._bfloat16 = _bfloat16_outputs_as_float32(model, proto)
            self._session = _open(proto.SerializeToString(), settings)

    def run(self, inputs: Mapping[str, Array]) -> Answer:
        with _refusal_of(ONNX_RUNTIME):
            feeds = {name: self._feed(array) for name, array in {**inputs, **self._weights}.items()}
            outputs = dict(zip(self._names, self._interruptibly(feeds), strict=True))
        self._check_files()
        return Answer(ONNX_RUNTIME, outputs | {x: outputs[x].astype(ml_dtypes.bfloat16) for x in self._bfloat16})

    def _interruptibly(self, feeds: Mapping[str, Any]) -> Any:
        """Runs the session in another thread, since Python cannot act on Ctrl-C during a native call."""
        import onnxruntime

        options = onnxruntime.RunOptions()
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(self._session.run, None, feeds, options).result()
            finally:
                options.terminate = True

    def _feed(self, array: Array) -> Any:
        array = np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])
        if array.dtype != ml_dtypes.bfloat16:
            return array
        return self._wrap(array.view(np.uint16), onnx.TensorProto.BFLOAT16)


def by_onnx_reference(model: ModelCopy, inputs: Mapping[str, Array]) -> Answer:
    from onnx.reference import ReferenceEvaluator

    with _refusal_of(ONNX_REFERENCE), np.errstate(all="ignore"):
        evaluator = ReferenceEvaluator(model.proto)
        outputs = evaluator.run(None, {**inputs, **model.weights})
        return Answer(ONNX_REFERENCE, dict(zip(evaluator.output_names, map(np.asarray, outputs), strict=True)))


def _bfloat16_outputs_as_float32(model: ModelCopy, proto: onnx.ModelProto) -> list[str]:
    """Casts bfloat16 outputs to float32, since ONNX Runtime cannot return them to NumPy. Returns their names."""
    names = []
    inferred = {} if all(output.type.tensor_type.elem_type for output in proto.graph.output) else model.infer_types()
    for output in proto.graph.output:
        if (output.type.tensor_type.elem_type or inferred.get(output.name)) == onnx.TensorProto.BFLOAT16:
            names.append(output.name)
            output.CopyFrom(onnx.helper.make_empty_tensor_value_info(model.new_name()))
            proto.graph.node.append(onnx.helper.make_node("Cast", names[-1:], [output.name], to=onnx.TensorProto.FLOAT))
    return names


def _without_equal_names(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Clears repeated node names, which ONNX Runtime refuses. The first node keeps its name for error messages."""
    seen = set()
    for node in proto.graph.node:
        if node.name in seen:
            node.name = ""
        seen.add(node.name)
    return proto


class ReferenceRunner:
    """An ONNX Runtime session with all optimisations on, which gives a baseline latency."""

    def __init__(self, source: ModelSource, inputs: Mapping[str, Array], threads: int) -> None:
        self._inputs, settings = dict(inputs), _settings()
        settings.intra_op_num_threads = threads
        if isinstance(source, str | os.PathLike):
            # ONNX Runtime reads no .gz file and follows no link out of the model's folder. It then gets a copy.
            with contextlib.suppress(Exception):
                self._session = _open(os.fspath(source), settings)
                return
        with _refusal_of(ONNX_RUNTIME):
            self._session = _open(
                _without_equal_names(open_model(source).self_contained()).SerializeToString(), settings
            )

    def time(self, count: int) -> list[float]:
        samples = []
        with _refusal_of(ONNX_RUNTIME):
            for _ in range(count):
                start = time.perf_counter()
                self._session.run(None, self._inputs)
                samples.append((time.perf_counter() - start) * 1e6)
        return samples


def _settings() -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    return settings


def _open(model: str | bytes, settings: Any) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, settings, _PROVIDERS, enable_fallback=False)


@contextlib.contextmanager
def _refusal_of(reference: str) -> Iterator[None]:
    """Turns any error of a reference into NoReference."""
    try:
        yield
    except Exception as error:  # their errors share no other base class
        raise NoReference(f"{reference}: {' '.join(str(error).split())[:300]}") from None
