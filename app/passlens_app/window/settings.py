"""The settings that the window keeps between starts."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QSettings

from passlens.pytorch.source import is_there

T = TypeVar("T")
_LIST_LENGTH = 8


class Settings:
    """A store of JSON values by key. Without a QSettings, they last only as long as the window."""

    def __init__(self, store: QSettings | None = None) -> None:
        self._store = store
        self._texts = {key: str(store.value(key)) for key in store.allKeys()} if store else {}

    @classmethod
    def of_user(cls) -> Settings:
        return cls(QSettings("passlens", "window"))

    def get(self, key: str, default: T) -> T:
        """Returns a stored value, or the default if it is missing or damaged."""
        try:
            value = json.loads(self._texts[key])
        except (KeyError, ValueError):
            return default
        return value if isinstance(value, type(default)) else default

    def set(self, key: str, value: object) -> None:
        self._texts[key] = json.dumps(value)
        if self._store:
            self._store.setValue(key, self._texts[key])

    def listed(self, key: str) -> list[str]:
        return [str(entry) for entry in self.get(key, list[object]())]

    def remember(self, key: str, entry: str) -> None:
        """Puts an entry first in a short list."""
        self.set(key, list(dict.fromkeys([entry, *self.listed(key)]))[:_LIST_LENGTH])

    def torch_flags(self) -> list[str]:
        """Returns the flag for the Python that the Options dialog names for PyTorch, if it names one."""
        python = self.get("torch_python", "").strip()
        return [f"--torch-python={python}"] if python else []

    def recent_files(self) -> list[Path]:
        return [path for path in map(Path, self.listed("recent")) if is_there(path)]
