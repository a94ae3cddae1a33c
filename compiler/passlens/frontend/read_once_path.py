"""A model path whose file is read only once.

This module does not import onnx, so that a cold compile can time that import.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from passlens.system.open_files import reading

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelFile


class ReadOncePath(os.PathLike[str]):
    """A path for which `open_model` returns the same model every time.

    A compile and its reference then get the same weights, even if the file is replaced in between.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self.model: ModelFile | None = None

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._path

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context manager that raises FileChanged if its block may have read overwritten weights."""
        return reading(lambda: self.model.files if self.model else ())
