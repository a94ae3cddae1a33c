"""Writes reports and lists, and makes file names from a model's names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from passlens.system import atomic_write
from passlens.system.atomic_write import FileKind

_TEXT = rb"(\xef\xbb\xbf)?\s*"
_HTML = FileKind("HTML page", rb"(?i)" + _TEXT + rb"<(!doctype html|html)")
TUNE_LIST = FileKind("quick-tune list", _TEXT + rb'\{.*"lists"\s*:')
REPORT_KINDS = {
    ".png": FileKind("PNG picture", rb"\x89PNG"),
    ".svg": FileKind("SVG picture", _TEXT + rb"(<[?!][^>]*>\s*)*<svg"),
    ".pdf": FileKind("PDF document", rb"%PDF"),
    ".html": _HTML,
    ".htm": _HTML,
    ".json": FileKind("trace", _TEXT + rb'\{\s*"traceEvents"'),
    ".csv": FileKind("CSV table", rb"[^\0-\x1f,{]*,[^\0-\x1f]*\r?\n"),
}


def check_report(path: Path, inputs: Iterable[Path]) -> None:
    """Raises Error if a report may not be written to this path."""
    atomic_write.check_output(path, REPORT_KINDS[path.suffix.lower()], inputs)


def write_file(path: Path, data: bytes | str) -> None:
    """Writes a file atomically. It overwrites only an existing file of the same kind."""
    contents = data.encode(errors="replace") if isinstance(data, str) else data
    kind = next(kind for kind in (*REPORT_KINDS.values(), TUNE_LIST) if kind.matches(contents))
    with atomic_write.writing(path, kind) as stream:
        stream.write(contents)


def file_name(text: str) -> str:
    """Turns text into a safe file name that has no folder or suffix and cannot be read as a flag."""
    return re.sub(r"\W+", "-", re.sub(r"\.(onnx(\.gz)?|pt2|passlens)\b|^hf:", "", text)).strip("-")[:80] or "passlens"
