"""The quick-tune lists: for each architecture, kernel family and size class, the few configs that balanced tries."""

from __future__ import annotations

import functools
import importlib.resources
import json
from collections.abc import Mapping, Sequence

from passlens.kernels.architecture import Architecture
from passlens.options import Options

TuneList = Mapping[str, Mapping[str, Sequence[str]]]  # configs by family and size class

# The list of a GPU that has none of its own. Its tiles fit the smallest shared memory.
_FALLBACK = "sm_80"


@functools.cache
def shipped_list(name: str) -> TuneList:
    folder = importlib.resources.files("passlens_resources") / "tune_lists"
    file = folder / f"{name}.json"
    lists: TuneList = json.loads((file if file.is_file() else folder / f"{_FALLBACK}.json").read_text())["lists"]
    return lists


def quick_configs(arch: Architecture, family: str, size_class: str, options: Options) -> Sequence[str]:
    return shipped_list(arch.name).get(family, {}).get(size_class, ())
