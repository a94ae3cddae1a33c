"""Finds a node's module from the names and metadata that exporters write. None means that the source does not say."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

from passlens.profile.record.model_graph import ModulePath

_SCOPES, _NAMESPACE = "pkg.torch.onnx.name_scopes", "namespace"
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"  # PyTorch's scope for a node that its passes added
_QUOTED = re.compile(r"'([^']*)'")
_BETWEEN_MODULES = re.compile(r"\.(?!\d+(?:\.|$))")  # a number is an index into the list before it
_OPERATOR = re.compile(r"(?:^|/)(?:node_)?([A-Za-z][A-Za-z0-9]*)[^/]*$")


def path_in_name(name: str) -> ModulePath | None:
    """Returns the module path in a node name such as `/encoder/layer.3/MatMul` (TorchScript, TensorFlow).

    If the name joins those of several merged nodes, the first counts.
    """
    module, slash, _ = name.partition(";")[0].rpartition("/")
    return _split(module) if slash else None


@functools.lru_cache(maxsize=1024)
def _split(module: str) -> ModulePath:
    return tuple(filter(None, module.split("/")))


def path_of_weight(name: str) -> ModulePath | None:
    """Returns the module path in a weight's name, such as `encoder.layer.3.dense.weight`.

    Generated names, such as `onnx::MatMul_8` or `x.5`, have none.
    """
    if "/" in name:
        return path_in_name(name)
    module, _, parameter = name.rpartition(".")
    if not module or "::" in name or parameter.isdecimal():
        return None
    return tuple(filter(None, _BETWEEN_MODULES.split(module)))


def path_in_metadata(metadata: Mapping[str, str]) -> ModulePath | None:
    """Returns the module path in the dynamo exporter's metadata.

    That lists the full names of the modules around a node, followed by the name of its operation.
    """
    if _SCOPES in metadata:
        scopes = _QUOTED.findall(metadata[_SCOPES])
    elif _NAMESPACE in metadata:
        scopes = [scope.partition(": ")[0] for scope in metadata[_NAMESPACE].split("/")]
    else:
        return None
    return None if _NO_MODULE in scopes else path_of_scopes(tuple(scopes[:-1]))


@functools.lru_cache(maxsize=1024)
def path_of_scopes(scopes: tuple[str, ...]) -> ModulePath:
    """Converts scopes to TorchScript's form: `layer2`, `layer2.0`, `layer2.0.conv1` is `layer2/layer2.0/conv1`."""
    names = (_BETWEEN_MODULES.split(scope)[-1] for scope in dict.fromkeys(scopes))
    return tuple(filter(None, names))


def operator_in_name(name: str) -> str:
    """Returns the operator that an exporter has named a node after, as in `/fc1/MatMul_1` or `Conv_4`."""
    found = _OPERATOR.search(name)
    return found[1] if found else ""


def common_path(a: ModulePath, b: ModulePath) -> ModulePath:
    """Returns the path of the innermost module that contains both paths."""
    length = min(len(a), len(b))
    while a[:length] != b[:length]:
        length -= 1
    return a[:length]


def with_gaps_filled(paths: Sequence[ModulePath | None]) -> list[ModulePath]:
    """Replaces each unknown path with the innermost module that contains the known nodes before and after it."""
    filled: list[ModulePath] = []
    before: ModulePath = ()
    for at, path in enumerate(paths):
        if path is not None:
            if gap := at - len(filled):
                filled += [common_path(before, path)] * gap
            filled.append(path)
            before = path
    return filled + [()] * (len(paths) - len(filled))
