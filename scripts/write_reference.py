"""Writes the tables of docs/reference/passes.md and configs.md from `passlens.descriptions`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from passlens.descriptions.configs import FIELD_TABLES
from passlens.descriptions.passes import EXTRA_PASSES, OPTIONAL_PASSES, PASSES
from passlens.descriptions.spans import BUILD_STEPS, COMPILE_SPANS, MEASURE_SPANS
from passlens.passes.pipeline import STAGES

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"


def _table(heading: str, entries: Mapping[str, str]) -> str:
    rows = (f"{name} | {text}" for name, text in entries.items())
    return "\n".join([f"{heading} | Description", "---|---", *rows])


def _names(heading: str, entries: Mapping[str, str]) -> str:
    return _table(heading, {f"`{name}`": text for name, text in entries.items()})


def _passes(names: Iterable[str]) -> str:
    marks = dict.fromkeys(OPTIONAL_PASSES, " (optional)") | dict.fromkeys(EXTRA_PASSES, " (extra)")
    return _table("Pass", {f"`{name}`{marks.get(name, '')}": PASSES[name] for name in names})


def pages() -> dict[Path, str]:
    """Returns each page as it should be: its own text, with the current tables between its markers."""
    tables = {
        "passes": "\n\n".join(f"### {stage.capitalize()}\n\n{_passes(names)}" for stage, names in STAGES.items()),
        "compile spans": _names("Span", COMPILE_SPANS),
        "measure spans": _names("Span", MEASURE_SPANS),
        "build steps": _names("Step", BUILD_STEPS),
        "fields": "\n\n".join(f"## {title}\n\n{_names('Field', fields)}" for title, fields in FIELD_TABLES.items()),
    }

    def filled(marked: re.Match[str]) -> str:
        return f"<!--{marked[1]}-->\n{tables[marked[1]]}\n<!--end-->"

    return {
        page: re.sub(r"<!--(.+?)-->.*?<!--end-->", filled, page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for page in (REFERENCE / "passes.md", REFERENCE / "configs.md")
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
