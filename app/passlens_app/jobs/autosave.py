"""Saves runs without losing them or overwriting an earlier profile's finished runs."""

from __future__ import annotations

import datetime
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.record import Profile, RunState
from passlens.system.atomic_write import check_output, with_home
from passlens_app.files import file_name


@dataclass(frozen=True)
class SaveResult:
    """A message that says where runs were saved."""

    message: str
    failed: bool = False  # the requested path could not be written
    path: Path | None = None  # where they are, unless it failed


def has_finished_run(profile: Profile) -> bool:
    return any(run.state is RunState.FINISHED for run in profile.runs)


def holds_finished_run(path: Path) -> bool:
    """Returns whether a file may hold a finished run, as an unreadable one may.

    Raises Error if no profile may be written there.
    """
    check_output(path, file.KIND)
    try:
        return path.exists() and path.stat().st_size > 0 and has_finished_run(file.load(path))
    except ProfileError:
        return True


def keep(profile: Profile, destination: Path, complete: bool) -> SaveResult:
    """Saves a profile to its destination.

    Incomplete work goes beside the destination if it would replace finished runs. If writing fails, it uses `rescue`.
    """
    try:
        if complete or not holds_finished_run(destination):
            file.save(profile, destination)
            return SaveResult(f"Saved {destination}", path=destination)
        file.save(profile, beside := _unused(destination.parent, f"{destination.stem}.partial"))
        message = f"Not all runs finished, so {destination} keeps its earlier ones. Saved {beside}"
        return SaveResult(message, path=beside)
    except ProfileError as error:
        return SaveResult(f"{error} {rescue(profile)}", failed=True)


def rescue(profile: Profile) -> str:
    """Saves runs to the first fallback folder that has room. Returns a message that says where."""
    state = Path(os.environ.get("XDG_STATE_HOME") or with_home("~/.local/state"), "passlens")
    folders = [state, *map(Path, [os.environ.get("TMPDIR") or "/tmp", "/var/tmp", "/dev/shm"])]
    model = next((run.model_name for run in profile.runs if run.model_name), "runs")
    name = f"{file_name(model)[:40]}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    for folder in folders:
        try:
            if folder is state:
                folder.mkdir(parents=True, exist_ok=True)
            file.save(profile, path := _unused(folder, name))
        except (OSError, ProfileError):
            continue
        return f"The runs are saved in {path}"
    return f"The runs could not be saved in {', '.join(map(str, folders))} either."


def _unused(folder: Path, stem: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for each in stems if not os.path.lexists(path := folder / f"{each}{file.SUFFIX}"))
