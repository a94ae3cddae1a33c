"""Compares an ONNX export with PyTorch's own results, so that an exporter's fault is not blamed on a compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from passlens.frontend.element_types import element_type
from passlens.frontend.model_file import ModelFile, open_model
from passlens.ir.types import Array, DType
from passlens.options import Precision
from passlens.verify.compare import compare, default_limit
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.session import NoReference, Session
from passlens.verify.reference.upcasting import upcast

# Both sides round in their own ways, and an exporter may fold a norm into weights. A fault is far larger than that.
_LEAST_LIMIT = 1e-3


@dataclass(frozen=True)
class Agreement:
    """How far an export is from PyTorch."""

    error: float | None = None  # the largest relative L2 error of any output; None if it has no such measure
    mismatch: str | None = None  # the first difference beyond the limit
    unchecked: str | None = None  # why nothing could be compared


def check_export(path: Path, cases: Sequence[Mapping[str, Any]] | None) -> Agreement:
    """Runs the export on ONNX Runtime for each case that the exporter's script has saved."""
    if cases is None:
        return Agreement(unchecked="PyTorch's own result changes between calls, as with random numbers")
    model = open_model(path)
    try:
        session = _session(model)
    except NoReference as refusal:
        return Agreement(unchecked=f"no reference can run it ({refusal})")
    types = [_element_type(tensor.data_type) for tensor in model.proto.graph.initializer]
    types += [_element_type(value.type.tensor_type.elem_type) for value in (*model.inputs, *model.proto.graph.output)]
    limit = max(default_limit(Precision.NATIVE, types), _LEAST_LIMIT)
    errors, mismatch = [], None
    for case in cases:
        where = ", ".join(f"{name} {size}" for name, size in case["sizes"].items()) or "its one size"
        inputs, expected = _arrays(model, case["file"])
        try:
            checks = compare(session.run(inputs).outputs, expected, limit, small=False)
        except NoReference as refusal:
            return Agreement(mismatch=f"at {where}, it does not run ({refusal})")
        errors += [check.relative_l2 for check in checks]
        if failed := next((check for check in checks if not check.passed), None):
            mismatch = mismatch or f"at {where}, '{failed.name}' {failed.problem}"
    return Agreement(None if None in errors else max(filter(None, errors), default=0.0), mismatch)


def _session(model: ModelFile) -> Session:
    """Opens the model on ONNX Runtime. It is computed in float32 if ONNX Runtime has no kernels for its types."""
    try:
        return Session(ModelCopy(model))
    except NoReference:
        upcast(in_float32 := ModelCopy(model), to_double=False)
        return Session(in_float32)


def _arrays(model: ModelFile, file: str) -> tuple[dict[str, Array], dict[str, Array]]:
    """Returns a case's inputs and outputs by name, in the types that the export declares."""
    with np.load(file) as archive:

        def named(values: Sequence[onnx.ValueInfoProto], start: int) -> dict[str, Array]:
            return {
                value.name: archive[f"arr_{at}"].astype(_element_type(value.type.tensor_type.elem_type).numpy)
                for at, value in enumerate(values, start)
            }

        return named(model.inputs, 0), named(model.proto.graph.output, len(model.inputs))


def _element_type(code: int) -> DType:
    return element_type(code, "A tensor of the export")
