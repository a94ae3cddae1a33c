"""Which module a node belongs to, from the traces that exporters leave. None means that a trace does not tell."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

from passlens.profile.record.model_graph import ModulePath

_SCOPES, _NAMESPACE = "pkg.torch.onnx.name_scopes", "namespace"
_QUOTED = re.compile(r"'([^']*)'")
_BETWEEN_MODULES = re.compile(r"\.(?!\d+(?:\.|$))")  # a number is an index into the list before it
_OPERATOR = re.compile(r"(?:^|/)(?:node_)?([A-Za-z][A-Za-z0-9]*)[^/]*$")


def path_in_name(name: str) -> ModulePath | None:
    """`/encoder/layer.3/MatMul`, as TorchScript and TensorFlow write it. Of merged nodes' names, the first counts."""
    module, slash, _ = name.partition(";")[0].rpartition("/")
    return _split(module) if slash else None


@functools.lru_cache(maxsize=1024)
def _split(module: str) -> ModulePath:
    return tuple(filter(None, module.split("/")))


def path_of_weight(name: str) -> ModulePath | None:
    """`encoder.layer.3.dense.weight`. Made-up names, such as `onnx::MatMul_8` or `x.5`, tell nothing."""
    if "/" in name:
        return path_in_name(name)
    module, _, parameter = name.rpartition(".")
    if not module or "::" in name or parameter.isdecimal():
        return None
    return tuple(filter(None, _BETWEEN_MODULES.split(module)))


def path_in_metadata(metadata: Mapping[str, str]) -> ModulePath | None:
    """The dynamo exporter lists the full names of the modules around a node, and then that of its operation."""
    if _SCOPES in metadata:
        return _path_of_scopes(tuple(_QUOTED.findall(metadata[_SCOPES])[:-1]))
    if _NAMESPACE in metadata:
        return _path_of_scopes(tuple(scope.partition(": ")[0] for scope in metadata[_NAMESPACE].split("/")[:-1]))
    return None


@functools.lru_cache(maxsize=1024)
def _path_of_scopes(scopes: tuple[str, ...]) -> ModulePath:
    """As TorchScript names them: `layer2`, `layer2.0`, `layer2.0.conv1` is `layer2/layer2.0/conv1`."""
    names = (_BETWEEN_MODULES.split(scope)[-1] for scope in dict.fromkeys(scopes))
    return tuple(filter(None, names))


def operator_in_name(name: str) -> str:
    """Exporters name a node after its operator: `/fc1/MatMul_1`, `Conv_4`."""
    found = _OPERATOR.search(name)
    return found[1] if found else ""


def common_path(a: ModulePath, b: ModulePath) -> ModulePath:
    """Of the innermost module that holds both."""
    length = min(len(a), len(b))
    while a[:length] != b[:length]:
        length -= 1
    return a[:length]


def with_gaps_filled(paths: Sequence[ModulePath | None]) -> list[ModulePath]:
    """A node of no known module goes to the innermost that holds the known nodes before it and after it."""
    filled: list[ModulePath] = []
    before: ModulePath = ()
    for at, path in enumerate(paths):
        if path is not None:
            if gap := at - len(filled):
                filled += [common_path(before, path)] * gap
            filled.append(path)
            before = path
    return filled + [()] * (len(paths) - len(filled))
