"""`passlens [FILE]`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from passlens.errors import Error, OptionError
from passlens_app.desktop import check_qt, has_display


def is_file_argument(word: str, commands: Sequence[str]) -> bool:
    """Whether a first argument names a file for the window. A misspelt command is left to be reported as one."""
    return word not in commands and not word.startswith("-") and (Path(word).exists() or "." in word or "/" in word)


def window(
    path: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A model or a profile.", show_default=False)
    ] = None,
    screenshot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Save a picture of the window on a profile; needs no display."),
    ] = None,
    view: Annotated[str, typer.Option(metavar="NAME", help="The view in that picture.")] = "kernels",
) -> None:
    """Open the window, on a model or a profile."""
    if path and not path.exists():
        raise Error(f"Cannot open {path}: No such file or directory. Check the path.")
    if screenshot:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    elif not has_display():
        raise Error(
            "There is no display for the window. Use `passlens sweep` and `passlens show`, or connect with ssh -X."
        )
    if problem := check_qt():
        raise Error(problem)
    from passlens_app.window import application  # Qt is loaded only for the window

    if screenshot is None:
        sys.exit(application.run_window(path))
    if path is None:
        raise OptionError("--screenshot needs a profile: passlens window FILE.passlens --screenshot FILE.png")
    application.screenshot(path, screenshot, view)


COMMANDS = (window,)
