"""Decides whether a model is compiled whole, cut into segments, or refused. A refusal lists all nodes at fault."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping

from passlens.errors import Error, LimitError, UnsupportedError
from passlens.frontend.call import TensorList
from passlens.frontend.dims import bind_dims
from passlens.frontend.dry_run import import_reachable
from passlens.frontend.importer import import_values, refuse_unsupported
from passlens.frontend.model_file import ModelFile
from passlens.frontend.operators import UNSUPPORTED_REASONS
from passlens.ir.graph import Graph
from passlens.ir.types import Shape
from passlens.options import Options
from passlens.profile.record import ModelInfo
from passlens.runtime.host_session import HostRefusal

_NO_ENGINE = "neither Passlens nor ONNX Runtime has this operator"


def check_operators(info: ModelInfo, fallback: bool) -> None:
    """Raises UnsupportedError that names every operator that cannot run. It needs no input shapes."""
    lacking = {name: nodes for name, nodes in info.unsupported.items() if not (fallback and name in _host_operators())}
    for name, nodes in lacking.items():
        why = _NO_ENGINE if fallback else UNSUPPORTED_REASONS.get(name, "Passlens does not have this operator")
        info.at_fault |= dict.fromkeys(nodes, why)
    refuse_unsupported(dataclasses.replace(info, unsupported=lacking), with_fallback=fallback)


def whole_graph(
    model: ModelFile, shapes: Mapping[str, Shape], fallback: bool = True, value_shapes: dict[str, Shape] | None = None
) -> Graph | None:
    """Imports the model as one graph. Returns None if it needs segments and `fallback` allows them.

    The shape of each of the model's tensors is added to `value_shapes`.
    """
    try:
        graph, values = import_values(model, shapes)
    except UnsupportedError as error:
        if fallback and not isinstance(error, LimitError):
            return None
        raise
    if value_shapes is not None:
        value_shapes |= {name: node.shape for name, node in values.items() if not isinstance(node.op, TensorList)}
    return graph


@contextlib.contextmanager
def noting_faults(info: ModelInfo, model: ModelFile, options: Options) -> Iterator[None]:
    """Adds all unsupported nodes to `info.at_fault` if the block refuses the model.

    The error itself names only the first.
    """
    try:
        yield
    except HostRefusal as error:
        info.at_fault |= error.nodes
        raise
    except UnsupportedError as error:
        if not options.fallback and not isinstance(error, LimitError):
            with contextlib.suppress(Error):  # the sizes may be missing
                shapes = bind_dims(info.inputs, options.input_dims, options.dim_params)
                info.at_fault = import_reachable(model, shapes, {})[1] | info.at_fault
        raise


@functools.cache
def _host_operators() -> frozenset[str]:
    """Returns the operators that ONNX Runtime knows. It may still lack a kernel for a node's types."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return frozenset(f"{schema.domain}.{schema.name}".removeprefix(".") for schema in get_all_operator_schema())
