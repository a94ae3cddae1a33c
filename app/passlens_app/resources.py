"""Locates the bundled data files."""

from __future__ import annotations

import importlib.resources
from pathlib import Path

ROOT = Path(str(importlib.resources.files("passlens_resources")))
ICONS = ROOT / "icons"
ICON = ICONS / "passlens.svg"


def samples() -> list[Path]:
    return sorted((ROOT / "samples").glob("*.onnx"))


def examples() -> list[Path]:
    return sorted((ROOT / "examples").glob("*.passlens"))


def fonts() -> list[Path]:
    return sorted((ROOT / "fonts").glob("*.[ot]tf"))
