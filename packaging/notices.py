"""Gathers the licence of everything in the tree into one text."""

from __future__ import annotations

import importlib.metadata
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tree import SITE

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_COMMON_LICENCES = Path("/usr/share/common-licenses")
_PREFACE = """\
Passlens is under the MIT licence. This installer also holds the software below, each under its own terms.

Qt and PySide6 are used under the LGPL 3.0, unchanged, as shared libraries that you may replace. They are in
{site}/PySide6, and the Qt Project publishes their source.

The Triton wheel carries NVIDIA's ptxas, nvdisasm, CUPTI and libdevice, which are under NVIDIA's CUDA Toolkit licence,
and AMD's device libraries. Triton and Zig contain LLVM, under the Apache License 2.0 with LLVM exceptions.
"""


def gather(tree: Path) -> str:
    """Returns the text of all notices. Call it before the tree is pruned, while the packages' records are there."""
    common = _section(
        "Licences that the packages above refer to",
        (_COMMON_LICENCES / name for name in ("Apache-2.0", "LGPL-3", "GPL-3")),
    )
    return "\n".join([_PREFACE.format(site=SITE), *_conda_packages(tree), *_wheels(tree), common])


def _conda_packages(tree: Path) -> Iterator[str]:
    for path in sorted((tree / "python/conda-meta").glob("*.json")):
        record = json.loads(path.read_text())
        texts = Path(record["extracted_package_dir"], "info/licenses").rglob("*")
        yield _section(f"{record['name']} {record['version']}: {record.get('license')}", texts)


def _wheels(tree: Path) -> Iterator[str]:
    for wheel in sorted(
        importlib.metadata.distributions(path=[str(tree / SITE)]), key=lambda wheel: wheel.name.lower()
    ):
        stated = wheel.metadata.get("License-Expression") or wheel.metadata.get("License") or "see below"
        names = (name for name in wheel.files or () if _LICENCE_FILE.search(str(name)))
        texts = (Path(name.locate()) for name in names if name.suffix not in (".py", ".pyc", ".h"))
        yield _section(f"{wheel.name} {wheel.version}: {stated.splitlines()[0]}", texts)


def _section(title: str, paths: Iterable[Path]) -> str:
    texts = {path.read_text(errors="replace").strip(): path.name for path in sorted(paths) if path.is_file()}
    return "\n".join(["=" * 100, title, "=" * 100, *(f"\n[{name}]\n\n{text}\n" for text, name in texts.items())])
