"""Finds another program's executable, and describes how it exited."""

from __future__ import annotations

import os
import shutil
import signal
from pathlib import Path

from passlens.errors import CompilerError


def given_program(path: str, name: str, flag: str = "--compiler-path") -> str:
    """Returns the executable that `flag` names. That may also be a folder with `name` or `bin/name`.

    Symbolic links are not resolved, since a virtual environment's Python is one.
    """
    place = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    found = shutil.which(name, path=f"{place}{os.pathsep}{place / 'bin'}") if place.is_dir() else None
    if found := found or shutil.which(place.absolute()) or shutil.which(path):
        return str(Path(found).absolute())
    problem = f"has no {name}" if place.is_dir() else "cannot be run" if place.exists() else "does not exist"
    raise CompilerError(f"{path} {problem}. Give {flag} the path of {name}.")


def ending(status: int) -> str:
    """Describes a process's exit status, as the end of a sentence."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
