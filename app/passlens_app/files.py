"""Writes a report's file whole or not at all, and makes file names from a model's names."""

from __future__ import annotations

import re
from pathlib import Path

from passlens.errors import ProfileError
from passlens.profile.file import replacing


def write_file(path: Path, data: bytes | str) -> None:
    try:
        with replacing(path) as stream:
            stream.write(data.encode(errors="replace") if isinstance(data, str) else data)
    except OSError as error:
        raise ProfileError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def file_name(text: str) -> str:
    """A name with no folder, suffix or option in it."""
    return re.sub(r"\W+", "-", re.sub(r"\.(onnx(\.gz)?|passlens)\b", "", text)).strip("-")[:80] or "passlens"
