"""Locates the bundled data files."""

from __future__ import annotations

import importlib.resources
from pathlib import Path

ROOT = Path(str(importlib.resources.files("passlens_resources")))
ICONS = ROOT / "icons"
ICON = ICONS / "passlens.svg"
# A wheel holds a copy of the manual. In a checkout, it lies beside the folder of this package.
MANUAL = (ROOT / "manual" if (ROOT / "manual").is_dir() else ROOT.parents[1]) / "docs"


def samples() -> list[Path]:
    return sorted((ROOT / "samples").glob("*.onnx"))


def examples() -> list[Path]:
    return sorted((ROOT / "examples").glob("*.passlens"))


def fonts() -> list[Path]:
    return sorted((ROOT / "fonts").glob("*.[ot]tf"))
