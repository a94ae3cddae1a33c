"""Reads saved logs of other compilers as runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from passlens.compilers import log_text
from passlens.compilers.log_runs import MAX_COMPILES, Runs
from passlens.compilers.migraphx import reader as migraphx
from passlens.compilers.tensorrt import exports
from passlens.compilers.tensorrt import reader as tensorrt
from passlens.compilers.tensorrt.builds import Build
from passlens.compilers.tensorrt.engine import Engine
from passlens.errors import ProfileError
from passlens.profile.record import Run, RunState

MAX_EXPORT_CHARACTERS = 64_000_000


@dataclass
class Log:
    """What one file holds."""

    title: str
    migraphx: Runs | None = None
    builds: list[Build] = field(default_factory=list)  # TensorRT's, which an export may still add to
    builds_passed_over: int = 0
    export: Engine | None = None
    exports_added: list[str] = field(default_factory=list)
    damaged: bool = False

    def runs(self) -> list[Run]:
        built = Runs("TensorRT export" if self.export else "TensorRT log", MAX_COMPILES, self.builds_passed_over)
        for build in self.builds:
            extent = [] if self.export else [f"{build.lines:,} lines"]
            built.add(build.to_run(), *extent, *(f"with {title}" for title in self.exports_added))
        runs = [*(self.migraphx.titled(self.title) if self.migraphx else []), *built.titled(self.title)]
        if runs and self.damaged:
            runs[-1].state, runs[-1].error = RunState.CANCELLED, "the packed file is damaged or cut short"
        return runs


def read_log(path: Path, title: str, progress: Callable[[float], None]) -> Log:
    saved = log_text.SavedFile(path, progress)
    try:
        blocks = log_text.decoded(saved)
        head = next(blocks, "")
        blocks = itertools.chain([head], blocks)
        log = _read_export(path, title, blocks) if exports.is_export(log_text.visible(head)) else _read(title, blocks)
    except OSError as error:
        raise ProfileError(f"Cannot open {path}: {error.strerror or error}. Check the path.") from error
    log.damaged = saved.damaged
    if log.migraphx or log.builds:
        return log
    if saved.damaged:
        raise ProfileError(f"{path} is damaged or cut short. Copy it again.")
    raise ProfileError(
        f"{path} is not a Passlens profile, and holds no line of a MIGraphX or TensorRT log. "
        "Record a profile with `passlens profile MODEL -o FILE.passlens`, or a log with one of\n"
        f"  {migraphx.RECORDING}\n  {tensorrt.RECORDING}"
    )


def join_exports(logs: Iterable[Log]) -> None:
    """Adds each of trtexec's exports to the TensorRT log or export that it belongs to: the nearest before it.

    Exports that are named before any log go to the first. One that names other layers stays a run of its own.
    """
    logs = [log for log in logs if log.builds]
    host = next((log for log in logs if log.export is None), None)
    for log in logs:
        if log.export and host and host.builds[-1].engine.absorb(log.export):
            host.exports_added.append(log.title)
            log.builds = []
        else:
            host = log


def _read(title: str, blocks: Iterator[str]) -> Log:
    amd, nvidia = migraphx.Reader(), tensorrt.Reader()
    in_tensorrt = False
    for line in log_text.lines(blocks):
        if tensorrt.is_tensorrt(line):
            in_tensorrt = True
            nvidia.read(line)
            continue
        amd.read(line)
        if in_tensorrt:  # only the first line of a message has its prefix
            nvidia.read(line)
    builds = nvidia.finish()
    return Log(title, amd.finish(), builds, nvidia.passed_over)


def _read_export(path: Path, title: str, blocks: Iterator[str]) -> Log:
    parts, size = [], 0
    for block in blocks:
        parts.append(log_text.visible(block))
        size += len(block)
        if size > MAX_EXPORT_CHARACTERS:
            raise ProfileError(
                f"{path} is over {MAX_EXPORT_CHARACTERS // 10**6} MB, the limit for an export of trtexec. "
                "Export the layers without --profilingVerbosity=detailed."
            )
    build = Build(0)
    try:
        build.engine = exports.read_export("".join(parts))
    except (ValueError, RecursionError) as error:
        raise ProfileError(
            f"{path} begins as an export of trtexec does, but is cut short, damaged or something else: {error}. "
            "Export it again."
        ) from None
    return Log(title, builds=[build] if build.has_figures else [], export=build.engine)
