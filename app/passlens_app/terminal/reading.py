"""Opens runs with a progress bar, for logs that take a while."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rich.progress import Progress

from passlens.profile.record import Profile
from passlens_app.opening import open_runs
from passlens_app.terminal.text import console

_LONG_BYTES = 1 << 20


def read_runs(paths: Sequence[Path]) -> Profile:
    out = console(stderr=True)
    if not out.is_terminal or sum(path.stat().st_size for path in paths if path.is_file()) < _LONG_BYTES:
        return open_runs(paths)
    with Progress(console=out, transient=True) as bar:
        task = bar.add_task("Reading", total=1)
        return open_runs(paths, lambda fraction: bar.update(task, completed=fraction))
