"""Finds a compiler by the name that `--compiler` takes. Each compiler is imported only when it is chosen."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING

from passlens.errors import OptionError

if TYPE_CHECKING:
    from passlens.compilers.base import Compiler
    from passlens.pytorch.source import TorchSource

PASSLENS, MIGRAPHX, ONNX_RUNTIME, TORCH = NAMES = "passlens", "migraphx", "onnxruntime", "torch"
NEEDS_PYTORCH_MODEL = "torch.compile cannot read ONNX. Give the PyTorch model, as a .pt2 file or hf:NAME."


def parse_name(text: str) -> str:
    """Checks `NAME` or `onnxruntime:PROVIDER`, and returns its canonical form."""
    name, _, provider = text.strip().lower().partition(":")
    if name == "tensorrt":
        raise OptionError("Passlens does not run TensorRT. Open a log of trtexec with `passlens show run.log`.")
    if name not in NAMES or (provider and name != ONNX_RUNTIME):
        raise OptionError(
            f"There is no compiler '{text}'. Use passlens, torch, migraphx, onnxruntime or onnxruntime:PROVIDER."
        )
    provider = provider.removesuffix("executionprovider")
    return name if provider in ("", "cpu") else f"{name}:{provider}"


def family(name: str) -> str:
    """Returns the name without its provider, as a run records it."""
    return name.partition(":")[0]


def likely_owner(path: str) -> str:
    """Guesses from a file's name whether `--compiler-path` is meant for MIGraphX or for ONNX Runtime."""
    return MIGRAPHX if MIGRAPHX in PurePath(path).name.lower() else ONNX_RUNTIME


def compiler_named(name: str, path: str | None = None, source: TorchSource | None = None) -> Compiler:
    """Returns the compiler of this name. `path` names migraphx-driver, or the Python that has ONNX Runtime or PyTorch.

    torch.compile also needs the `source` of which the model is the ONNX export.
    """
    name, _, provider = parse_name(name).partition(":")
    if name == MIGRAPHX:
        from passlens.compilers.migraphx.live import MIGraphX

        return MIGraphX(path)
    if name == ONNX_RUNTIME:
        from passlens.compilers.onnx_runtime.live import OnnxRuntime

        return OnnxRuntime(provider or "cpu", path)
    if name == TORCH:
        from passlens.compilers.torch.live import Loader, TorchCompile

        return TorchCompile(path, Loader.of(source) if source else None)
    from passlens.compilers.own import Passlens

    return Passlens()
