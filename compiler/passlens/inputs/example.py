"""A whole set of inputs for a model: the given ones, and generated ones for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from passlens.frontend.model_file import ModelFile
from passlens.frontend.trial import reachable
from passlens.inputs.agreeing import agreeing_inputs
from passlens.inputs.generated import generate_inputs
from passlens.ir.graph import Graph
from passlens.ir.types import Shape

_WORDS = np.array(["the", "quick", "brown", "fox"], object)


def example_inputs(
    model: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Any], graph: Graph | None = None
) -> dict[str, Any]:
    """`graph` is the model's, if it can be imported whole. Sequences, maps and optionals are never generated."""
    settled = agreeing_inputs(model, shapes) | dict(given)
    if graph is None:
        graph, _ = reachable(model, shapes, _flags(model, shapes, settled))
    texts = [value.name for value in model.inputs if value.type.tensor_type.elem_type == onnx.TensorProto.STRING]
    return generate_inputs(graph) | {name: np.resize(_WORDS, shapes[name]) for name in texts} | settled


def _flags(model: ModelFile, shapes: Mapping[str, Shape], settled: Mapping[str, Any]) -> dict[str, Any]:
    """The single truth values, as they will be. Knowing them shows what the branch that is taken does with the rest."""
    flags = [value.name for value in model.inputs if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL]
    return {name: settled.get(name, np.ones(shapes[name], bool)) for name in flags if shapes[name] in ((), (1,))}
