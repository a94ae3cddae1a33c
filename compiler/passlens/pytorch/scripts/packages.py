"""Tells which packages a Python has. It imports none of them, since that would take seconds."""

from __future__ import annotations

import importlib.metadata
import importlib.util


class Server:
    def versions(self, names: list[str]) -> dict[str, str]:
        """Returns the version of each of these packages that can be imported."""
        return {name: _version(name) for name in names if importlib.util.find_spec(name)}


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # a source tree on the path
        return "of unknown version"
