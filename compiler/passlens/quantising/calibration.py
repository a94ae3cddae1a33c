"""Runs the float model on the calibration samples, and collects the range of each activation.

ONNX Runtime's calibrators give one range for a matmul's whole operand. Smoothing needs one for each channel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passlens.errors import InputError
from passlens.frontend.model_file import ModelFile, opset_of
from passlens.ir.types import Array
from passlens.quantising.float_graph import FloatGraph
from passlens.quantising.samples import Sample
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.session import Session

_REDUCTIONS = {"ReduceMin": np.minimum, "ReduceMax": np.maximum, "ReduceSumSquare": np.add}
_AXES_AS_INPUT = 18  # the first opset in which these reductions take their axes as an input


@dataclass(frozen=True)
class Activation:
    """What calibration saw of a tensor, for each channel or as a whole."""

    low: Array
    high: Array
    mean_square: Array
    spread: float  # the largest magnitude in any sample, divided by the mean of each sample's largest

    @property
    def largest(self) -> Array:
        return np.maximum(-self.low, self.high)


def session_for(model: ModelFile) -> Session:
    """Returns a session for many samples. It would copy unaligned weights for each, so they are aligned first."""
    copy = ModelCopy(model)
    copy.weights = {name: np.require(x, requirements=["C_CONTIGUOUS", "ALIGNED"]) for name, x in copy.weights.items()}
    return Session(copy)


def calibrate(
    graph: FloatGraph, by_channel: Mapping[str, bool], samples: Sequence[Sample], progress: Callable[[str], object]
) -> dict[str, Activation]:
    """Returns what the samples give each named tensor. `by_channel` says whether to keep its last axis."""
    opset = opset_of(graph.edited().proto) or 0
    probes = {name: _add_probes(graph, name, keeps, opset) for name, keeps in by_channel.items()}
    session = session_for(graph.edited(outputs=[probe for each in probes.values() for probe in each]))
    totals: dict[str, Array] = {}
    peaks = dict.fromkeys(probes, 0.0)  # the mean of each sample's largest magnitude
    for number, sample in enumerate(samples, 1):
        progress(f"calibrating: sample {number:,} of {len(samples):,}")
        outputs = session.run(sample).outputs
        for name, each in probes.items():
            peaks[name] += float(max(-outputs[each[0]].min(), outputs[each[1]].max())) / len(samples)
            for probe, combine in zip(each, (*_REDUCTIONS.values(), np.add), strict=True):
                value = outputs[probe].astype(np.float64)
                totals[probe] = combine(totals[probe], value) if probe in totals else value
    activations = {}
    for name, each in probes.items():
        low, high, squares, elements = (totals[probe] for probe in each)
        if np.isnan(squares).any() or not (np.isfinite(low) & np.isfinite(high)).all():
            raise InputError(
                f"On the calibration data, the tensor '{name}' is empty or holds NaN or infinity, so it has no range. "
                "Check that the data is scaled as the model expects."
            )
        spread = max(-low.min(), high.max()) / peaks[name] if peaks[name] else 1.0
        activations[name] = Activation(
            np.minimum(low, 0), np.maximum(high, 0), squares * squares.size / elements, spread
        )
    return activations


def _add_probes(graph: FloatGraph, tensor: str, by_channel: bool, opset: int) -> list[str]:
    """Adds nodes for a tensor's minimum, maximum, sum of squares and size. Returns the names of their results."""
    stem = graph.new_name(f"{tensor}_probe")

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        graph.add([helper.make_node(op_type, inputs, [f"{stem}_{op_type}"], **attributes)])
        return f"{stem}_{op_type}"

    rows = add("Cast", tensor, to=onnx.TensorProto.FLOAT)
    operands, axes = [add("Flatten", rows, axis=-1) if by_channel else rows], {}
    if by_channel and opset < _AXES_AS_INPUT:
        axes = {"axes": [0]}
    elif by_channel:
        operands.append(add("Constant", value=numpy_helper.from_array(np.zeros(1, np.int64))))
    return [*(add(reduction, *operands, keepdims=0, **axes) for reduction in _REDUCTIONS), add("Size", tensor)]
