"""`passlens [FILE]`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from passlens.errors import Error, OptionError
from passlens.pytorch.source import PREFIX
from passlens.system.atomic_write import check_output
from passlens_app.charts.headless import start_qt
from passlens_app.cli.report import Dark, RunName, choose_run, named, recorded
from passlens_app.desktop import check_qt, has_display
from passlens_app.files import REPORT_KINDS


def is_file_argument(word: str, commands: Sequence[str]) -> bool:
    """Returns whether the first argument names a file for the window, rather than a possibly misspelt command."""
    is_path = Path(word).exists() or "." in word or "/" in word or word.startswith(PREFIX)
    return word not in commands and not word.startswith("-") and is_path


def window(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="A model, or profiles and logs.", show_default=False),
    ] = None,
    screenshot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Save a screenshot of the window on a profile. Needs no display."),
    ] = None,
    view: Annotated[str, typer.Option(metavar="NAME", help="The view in the screenshot.")] = "kernels",
    size: Annotated[str, typer.Option(metavar="WIDTHxHEIGHT", help="The size of the screenshot.")] = "1280x720",
    run: RunName = None,
    dark: Dark = False,
) -> None:
    """Open the window, on a model, or on profiles and logs."""
    for path in paths or ():
        if not path.exists() and not str(path).startswith(PREFIX):
            raise Error(f"Cannot open {path}: No such file or directory. Check the path.")
    if screenshot:
        _take_picture(paths or [], screenshot, view, size, run, dark)
        return
    if not has_display():
        raise Error(
            "There is no display for the window. Use `passlens sweep` and `passlens show`, or connect with ssh -X."
        )
    if problem := check_qt():
        raise Error(problem)
    from passlens_app.reports import writing
    from passlens_app.window import application  # Qt is loaded only for the window

    sys.exit(application.run_window(writing, paths or []))


def _take_picture(paths: list[Path], picture: Path, view: str, size: str, run: str | None, dark: bool) -> None:
    if not paths:
        raise OptionError("--screenshot needs a profile: passlens window FILE.passlens --screenshot FILE.png")
    if not (sides := re.fullmatch(r"(\d{3,4})x(\d{3,4})", size)):
        raise OptionError(f"--size '{size}' is not understood. Write it as --size 1920x1080.")
    check_output(picture, REPORT_KINDS[".svg" if picture.suffix.lower() == ".svg" else ".png"], paths)
    profile = recorded(paths)
    start_qt()
    from passlens_app.charts import pictures
    from passlens_app.reports import writing
    from passlens_app.window import application, event_errors

    pose = choose_run(profile, run), (int(sides[1]), int(sides[2])), "dark" if dark else "light"
    with event_errors.raised_after(), closing(application.screenshot_window(writing, profile, *pose)) as posed:
        posed.show_view(named("view", view, posed.views).title)
        application.settle()
        pictures.save(picture, posed.size(), pictures.of_widget(posed), scale=1)


COMMANDS = (window,)
