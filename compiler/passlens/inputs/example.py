"""Completes a model's inputs: it keeps the given ones, and generates the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from passlens.errors import UnsupportedError
from passlens.frontend.describe import tensor_info
from passlens.frontend.dry_run import import_reachable
from passlens.frontend.importer import input_node
from passlens.frontend.model_file import ModelFile
from passlens.inputs.consistent import consistent_inputs
from passlens.inputs.generated import generate_inputs
from passlens.inputs.given import as_arrays
from passlens.ir.graph import Graph
from passlens.ir.types import Shape, TensorType
from passlens.runtime.input_checks import checked_inputs

_WORDS = np.array(["the", "quick", "brown", "fox"], object)


def example_inputs(
    model: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Any], graph: Graph | None = None
) -> dict[str, Any]:
    """Returns a value for each input. Sequences, maps and optionals are never generated.

    `graph` is the model's IR, if the whole model can be imported.
    """
    given = as_arrays(given, [tensor_info(value) for value in model.inputs], shapes)
    types = input_types(model, shapes)
    numeric = {name: tensor for name, tensor in types.items() if tensor and name in given}
    settled = (
        consistent_inputs(model, shapes, given) | dict(given) | checked_inputs({x: given[x] for x in numeric}, numeric)
    )
    if graph is None:
        graph, _ = import_reachable(model, shapes, _flags(model, shapes, settled))
    texts = [value.name for value in model.inputs if value.type.tensor_type.elem_type == onnx.TensorProto.STRING]
    return generate_inputs(graph) | {name: np.resize(_WORDS, shapes[name]) for name in texts} | settled


def input_types(model: ModelFile, shapes: Mapping[str, Shape]) -> dict[str, TensorType | None]:
    """Returns each input's type. It is None for strings, sequences and other types that only the host can hold."""
    types: dict[str, TensorType | None] = dict.fromkeys(value.name for value in model.inputs)
    for value in model.inputs:
        with contextlib.suppress(UnsupportedError):
            types[value.name] = input_node(value, shapes.get(value.name, ())).type
    return types


def _flags(model: ModelFile, shapes: Mapping[str, Shape], settled: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of the scalar boolean inputs. They select the If branches that read the other inputs."""
    flags = [value.name for value in model.inputs if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL]
    return {name: settled.get(name, np.ones(shapes[name], bool)) for name in flags if shapes[name] in ((), (1,))}
