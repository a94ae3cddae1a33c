"""Reads quick-tune lists: the few configs that balanced mode tries, by architecture, kernel family and size class."""

from __future__ import annotations

import functools
import importlib.resources
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from passlens.architecture import Architecture
from passlens.errors import OptionError
from passlens.options import Options
from passlens.platforms import back_end_of
from passlens.profile import codec

TuneList = Mapping[str, Mapping[str, Sequence[str]]]  # configs by family and size class

# A GPU without a list of its own uses this one, whose tiles fit the smallest shared memory.
_FALLBACK = "sm_80"
_EVERY_SIZE = "any"
_FOLDER = importlib.resources.files("passlens_resources") / "tune_lists"
_FORM = '{"version": 1, "lists": {"matmul": {"any": ["v1:..."]}}}'


@functools.cache
def shipped_list(name: str) -> TuneList:
    """Returns the list that comes with Passlens for an architecture."""
    file = _FOLDER / f"{name}.json"
    lists: TuneList = json.loads((file if file.is_file() else _FOLDER / f"{_FALLBACK}.json").read_text())["lists"]
    return lists


def read_list(path: str, arch: Architecture) -> TuneList:
    """Reads a user's list, and checks every entry."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot open the quick-tune list {path}: {error.strerror}. Check the path.") from error
    try:
        return _parse(data, arch)
    except OptionError as error:
        raise OptionError(f"The quick-tune list {path} cannot be used. {error}") from error


def quick_configs(arch: Architecture, family: str, size_class: str, options: Options) -> Sequence[str]:
    """Returns the configs for a kernel, from the user's list if the options name one."""
    lists = read_list(options.tune_list, arch) if options.tune_list else shipped_list(arch.kin or arch.name)
    classes = lists.get(family, {})
    return classes.get(size_class, classes.get(_EVERY_SIZE, ()))[: options.tune_list_length]


@functools.lru_cache(maxsize=4)
def _parse(data: bytes, arch: Architecture) -> TuneList:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"It is not JSON ({error}). Write it as {_FORM}, or with `passlens tune-list`.") from error
    if isinstance(document, dict) and document.get("version", 1) != 1:
        found = json.dumps(document["version"])
        raise OptionError(f"Its version is {found}, and this Passlens reads only the number 1. Write it as {_FORM}.")
    try:
        lists = codec.decode(dict[str, dict[str, list[str]]], document["lists"])
    except (codec.DecodeError, KeyError, TypeError) as error:
        raise OptionError(f"It does not hold lists of configs by family and size. Write it as {_FORM}.") from error

    types = {str(family): space.config_type for family, space in back_end_of(arch).spaces.items()}
    for family, classes in lists.items():
        if family not in types:
            raise OptionError(f"'{family}' is not a kernel family. Use {', '.join(types)}.")
        for size_class, configs in classes.items():
            if size_class not in (known := _size_classes(family)):
                raise OptionError(f"'{size_class}' is not a size class of {family}. Use {', '.join(sorted(known))}.")
            try:
                for config in configs:
                    types[family].parse(config)
            except OptionError as error:
                raise OptionError(f"In {family}, {size_class}, for {arch.name}: {error}") from error
    return lists


def _size_classes(family: str) -> set[str]:
    names = (file.name.removesuffix(".json") for file in _FOLDER.iterdir() if file.name.endswith(".json"))
    return {_EVERY_SIZE, *(size_class for name in names for size_class in shipped_list(name).get(family, {}))}
