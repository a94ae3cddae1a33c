"""Finds the HIP runtime library.

hip-python opens only `libamdhip64.so`, a link that distributions put into their development packages. Their runtime
packages have the library under its versioned name alone.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
from pathlib import Path

NAME = "libamdhip64.so"
_VERSIONS = range(10, 4, -1)


def is_worth_trying() -> bool:
    """Returns whether the machine may have both the runtime and a GPU."""
    if _in_rocm_folder():
        return True
    return os.access("/dev/kfd", os.F_OK) and bool(importlib.util.find_spec("rocm_sdk") or _on_library_path())


def find() -> str | None:
    """Returns a name or path that opens the library. It prefers the unversioned name, then the highest version."""
    return _in_rocm_folder() or _on_library_path()


def _names() -> list[str]:
    return [NAME, *(f"{NAME}.{version}" for version in _VERSIONS)]


def _in_rocm_folder() -> str | None:
    folder = Path(os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm", "lib")
    return next((str(folder / name) for name in _names() if os.access(folder / name, os.R_OK)), None)


def _on_library_path() -> str | None:
    for name in _names():
        try:
            ctypes.CDLL(name)
        except OSError as error:
            if str(error).startswith(f"{name}: cannot open"):
                continue
        return name  # even if it exists but fails to load, so that opening it reports why
    return None
