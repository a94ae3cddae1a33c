"""Opens the files that hold runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from passlens.profile import file
from passlens.profile.record import Profile


def is_model(path: Path) -> bool:
    """Whether a file is to be compiled, rather than opened as runs."""
    return path.suffix.lower() != file.SUFFIX


def open_runs(paths: Sequence[Path], progress: Callable[[float], None] | None = None) -> Profile:
    """The runs of all these files as one profile. `progress` gets the fraction that has been read."""
    first, *others = map(file.load, paths)
    for other in others:
        first.runs += other.runs
        first.artifacts.update(other.artifacts)
    return first
