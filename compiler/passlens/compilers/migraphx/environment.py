"""Sets up the environment for a cold MIGraphX compile, by its own driver or as ONNX Runtime's provider."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

_CACHES = ("MIGRAPHX_PROBLEM_CACHE", "MIGRAPHX_BINARY_CACHE")
_GPU_OPTIONS = "MIGRAPHX_GPU_OPTIONS"
# That variable holds a JSON object in which quotes are optional, so no JSON parser reads it.
_STRING = r'"(?:[^"\\]|\\.)*"'
_CACHE_OPTION = re.compile(
    rf'(?<=[{{,])\s*"?\w*cache\w*"?\s*:\s*(?:{_STRING}|[\[{{](?:{_STRING}|[^"\]}}])*[\]}}]|[^,}}]*)\s*,?'
)


def without_caches(inherited: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Returns the environment with the caches of MIGraphX, of its kernel compiler and of MIOpen off or empty."""
    environment = {name: value for name, value in inherited.items() if name not in _CACHES}
    if options := environment.get(_GPU_OPTIONS):
        environment[_GPU_OPTIONS] = re.sub(r",\s*\}\s*$", "}", _CACHE_OPTION.sub("", options))
    empty = str(folder)
    return environment | {"AMD_COMGR_CACHE": "0", "MIOPEN_USER_DB_PATH": empty, "MIOPEN_CUSTOM_CACHE_DIR": empty}
