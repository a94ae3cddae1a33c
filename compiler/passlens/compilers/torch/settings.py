"""Says how torch.compile is set up for a run: its options in each mode, its device and its environment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from passlens.errors import OptionError, TargetError
from passlens.options import Mode, Options
from passlens.system.atomic_write import with_home

TRACE_FOLDER = "trace"
_PREFIXES = ("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE_")
_THREADS = "TORCHINDUCTOR_COMPILE_THREADS"
_CACHES = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE")


class Setting(NamedTuple):
    name: str  # in PyTorch's words
    options: dict[str, Any] | None  # Inductor's, or None to leave Inductor out


# Freezing treats the weights as constants, as every other compiler does. Passlens captures the CUDA graph itself.
SETTINGS = {
    Mode.EAGER: Setting("backend eager, without Inductor", None),
    Mode.BALANCED: Setting("default, with freezing", {}),
    Mode.MAX: Setting(
        "max-autotune-no-cudagraphs, with freezing", {"max_autotune": True, "coordinate_descent_tuning": True}
    ),
}
_FIXED = {
    "TORCHINDUCTOR_FREEZING": "1",  # as an option it would come too late for Dynamo
    "INDUCTOR_PROVENANCE": "1",  # names the nodes that each kernel computes
    **{f"TORCHINDUCTOR_{cache}_REMOTE_CACHE": "0" for cache in _CACHES},
}


def environment(options: Options, folder: Path) -> dict[str, str]:
    """Returns the environment of a traced compile. It is cold, unless the options name a cache."""
    cache = with_home(options.cache).absolute() / "torch" if options.cache else folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"Cannot use {options.cache} as a cache: {error.strerror}. Choose another folder.") from None
    own = {
        "TORCH_TRACE": str(folder / TRACE_FOLDER),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "TMPDIR": str(cache),  # Inductor keeps its precompiled C++ headers there, whatever its cache's folder is
    }
    if options.jobs:
        own[_THREADS] = str(options.jobs)
    return {**os.environ, **_FIXED, **own}


def has_kernels(options: Options) -> bool:
    """Returns whether the cache that the options name has been used before."""
    return bool(options.cache and any((with_home(options.cache) / "torch").glob("inductor/*")))


def users_variables(options: Options) -> list[str]:
    """Returns the names of the user's environment variables that steer torch.compile."""
    replaced = (*_FIXED, "TORCHINDUCTOR_CACHE_DIR", *([_THREADS] if options.jobs else []))
    return sorted(name for name in os.environ if name.startswith(_PREFIXES) and name not in replaced)


def platform_for(target: str, gpu: str | None, version: str) -> str:
    """Returns cpu, cuda or hip. `gpu` is the platform of the GPU that PyTorch can use."""
    platform = (gpu or "cpu") if target == "auto" else target.partition(":")[0]
    if platform not in ("cpu", gpu):
        usable = f"cpu and {gpu}" if gpu else "only the cpu"
        raise TargetError(
            f"torch.compile cannot run on {target}: PyTorch {version} has {usable} here. "
            "Choose another --target, or another --torch-python."
        )
    return platform
