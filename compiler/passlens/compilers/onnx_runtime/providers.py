"""What Passlens knows of ONNX Runtime's execution providers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from passlens.compilers.migraphx.environment import without_caches
from passlens.options import Precision

CPU = "CPUExecutionProvider"
HOST_TIMES = "ONNX Runtime times a node on the host. On a GPU that may be the time to launch it, not to run it."
_TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
_TENSORRT_CACHES = ("ORT_TENSORRT_ENGINE_CACHE_ENABLE", "ORT_TENSORRT_TIMING_CACHE_ENABLE")


@dataclass(frozen=True)
class Provider:
    """The traits of one execution provider."""

    platform: str | None = None  # Passlens's name for its platform, if known
    compiles: bool = True  # whether it compiles nodes of its own, which cannot be saved in a graph
    precisions: Mapping[Precision, Mapping[str, str]] = field(default_factory=dict)  # the options that ask for each
    fallback: str | None = None  # the provider that takes the nodes it leaves, before the CPU does

    def environment(self, precision: Precision, folder: Path) -> dict[str, str]:
        """Returns the environment variables for a cold compile in this precision."""
        environment = dict(os.environ)
        if self.platform == "hip":
            return without_caches(environment, folder) | {"ORT_MIGRAPHX_MODEL_CACHE_PATH": str(folder)}
        if self.platform == "cuda":
            for name in (_TF32_OVERRIDE, *_TENSORRT_CACHES):
                environment.pop(name, None)
            # TensorRT uses tf32 by default, and its provider has no option to turn that off.
            if precision is Precision.NATIVE or precision not in self.precisions:
                environment[_TF32_OVERRIDE] = "0"
        return environment


_PROVIDERS = {
    "cpu": Provider("cpu", False),
    "cuda": Provider("cuda", False, {Precision.NATIVE: {"use_tf32": "0"}, Precision.TF32: {}}),
    "rocm": Provider("hip", False),
    "tensorrt": Provider(
        "cuda", True, {Precision.TF32: {}, Precision.FP16: {"trt_fp16_enable": "True"}}, "CUDAExecutionProvider"
    ),
    "migraphx": Provider("hip", True, {Precision.FP16: {"migraphx_fp16_enable": "1"}}),
}


def short_name(provider: str) -> str:
    """Returns a provider's name as `--compiler` takes it."""
    return provider.removesuffix("ExecutionProvider").lower()


def traits_of(provider: str) -> Provider:
    """Returns a provider's traits, or the defaults if it is unknown."""
    return _PROVIDERS.get(short_name(provider), Provider())
