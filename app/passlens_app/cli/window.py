"""`passlens [FILE]`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer


def is_file_argument(word: str, commands: Sequence[str]) -> bool:
    """Whether a first argument names a file for the window. A misspelt command is left to be reported as one."""
    return word not in commands and not word.startswith("-") and (Path(word).exists() or "." in word or "/" in word)


def window(path: Annotated[Path | None, typer.Argument(metavar="[FILE]")] = None) -> None:
    """Open the window, on a model or a profile."""
