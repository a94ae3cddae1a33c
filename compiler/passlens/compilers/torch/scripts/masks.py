"""Keeps transformers from making an attention mask that hides nothing.

Some versions make one whenever a model is compiled. Attention then cannot use its fastest kernel, with no warning.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

_MAKER = re.compile(r"create_\w+_mask")


@contextlib.contextmanager
def without_needless_masks(module: Any) -> Iterator[None]:
    """Watches an uncompiled call of the module. A mask that it neither was given nor made is never made afterwards."""
    files = {sys.modules[type(each).__module__] for each in module.modules()}
    makers = {
        (file, name): maker
        for file in files
        if file.__name__.startswith("transformers.")
        for name, maker in vars(file).items()
        if _MAKER.fullmatch(name)
    }
    is_needed: dict[tuple[Any, str], bool] = {}

    def watched(key: tuple[Any, str]) -> Any:
        def make(*arguments: Any, **keywords: Any) -> Any:
            mask = makers[key](*arguments, **keywords)
            is_given = bool(arguments) or keywords.get("attention_mask") is not None
            is_needed[key] = is_needed.get(key, False) or is_given or mask is not None
            return mask

        return make

    for key in makers:
        setattr(*key, watched(key))
    yield
    for key, maker in makers.items():
        setattr(*key, maker if is_needed.get(key, True) else lambda **_: None)
