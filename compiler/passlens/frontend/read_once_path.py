"""A model's path that is read only once. This module is light, so that a cold compile can time onnx's import."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from passlens.system.open_files import reading

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelFile


class ReadOncePath(os.PathLike[str]):
    """`open_model` gives the same model for it every time, so a compile and its reference get the same weights."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self.model: ModelFile | None = None

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._path

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Raises FileChanged if the block may have read weights that were overwritten."""
        return reading(lambda: self.model.files if self.model else ())
