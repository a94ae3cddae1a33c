"""From the name that `--compiler` takes to a compiler. Each is imported only when it is chosen."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING

from passlens.errors import OptionError

if TYPE_CHECKING:
    from passlens.compilers.base import Compiler

PASSLENS, MIGRAPHX, ONNX_RUNTIME = NAMES = "passlens", "migraphx", "onnxruntime"


def parse_name(text: str) -> str:
    """The canonical form of `NAME` or `onnxruntime:PROVIDER`."""
    name, _, provider = text.strip().lower().partition(":")
    if name == "tensorrt":
        raise OptionError("Passlens does not run TensorRT. Open a log of trtexec with `passlens show run.log`.")
    if name not in NAMES or (provider and name != ONNX_RUNTIME):
        raise OptionError(
            f"There is no compiler '{text}'. Use passlens, migraphx, onnxruntime or onnxruntime:PROVIDER."
        )
    provider = provider.removesuffix("executionprovider")
    return name if provider in ("", "cpu") else f"{name}:{provider}"


def family(name: str) -> str:
    """The name without its provider, as a run records it."""
    return name.partition(":")[0]


def likely_owner(path: str) -> str:
    """Which of the two compilers that take a path this one is meant for, by the file's name."""
    return MIGRAPHX if MIGRAPHX in PurePath(path).name.lower() else ONNX_RUNTIME


def compiler_named(name: str, path: str | None = None) -> Compiler:
    """`path` is that of migraphx-driver, or of the Python that has ONNX Runtime."""
    name, _, provider = parse_name(name).partition(":")
    if name == MIGRAPHX:
        from passlens.compilers.migraphx.live import MIGraphX

        return MIGraphX(path)
    if name == ONNX_RUNTIME:
        from passlens.compilers.onnx_runtime.live import OnnxRuntime

        return OnnxRuntime(provider or "cpu", path)
    from passlens.compilers.own import Passlens

    return Passlens()
