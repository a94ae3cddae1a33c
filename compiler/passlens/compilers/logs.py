"""Reads saved logs of other compilers as runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from passlens.compilers import log_text
from passlens.compilers.log_runs import MAX_COMPILES, Runs
from passlens.compilers.migraphx import reader as migraphx
from passlens.compilers.onnx_runtime import saved as onnx_runtime
from passlens.compilers.tensorrt import exports
from passlens.compilers.tensorrt import reader as tensorrt
from passlens.compilers.tensorrt.builds import Build
from passlens.compilers.tensorrt.prefixes import is_marked
from passlens.compilers.torch import profiler, records
from passlens.compilers.torch import saved as torch
from passlens.compilers.torch.trace import Texts
from passlens.errors import ProfileError
from passlens.profile.record import Run, RunState

MAX_EXPORT_CHARACTERS = 64_000_000


@dataclass
class Log:
    """The contents of one log file or trtexec export."""

    title: str
    finished: list[Runs] = field(default_factory=list)  # MIGraphX's and ONNX Runtime's
    builds: list[Build] = field(default_factory=list)  # TensorRT's, which an export may still add to
    builds_dropped: int = 0
    is_export: bool = False
    exports_added: list[str] = field(default_factory=list)
    recordings: list[torch.Recording] = field(default_factory=list)  # PyTorch's, which a profiler's file may add to
    texts: Texts = field(default_factory=Texts)
    damaged: bool = False

    def runs(self) -> list[Run]:
        built = Runs("TensorRT export" if self.is_export else "TensorRT log", MAX_COMPILES, self.builds_dropped)
        for build in self.builds:
            extent = [] if self.is_export else [f"{build.lines:,} lines"]
            built.add(build.to_run(), *extent, *(f"with {title}" for title in self.exports_added))
        runs = [
            run for found in (*self.finished, built, torch.runs_of(self.recordings)) for run in found.titled(self.title)
        ]
        if runs and self.damaged:
            runs[-1].state, runs[-1].error = RunState.CANCELLED, "the compressed file is damaged or cut short"
        return runs


def read_log(path: Path, title: str, progress: Callable[[float], None]) -> Log:
    """Reads a log, a trace, a profiler's file or a trtexec export. Raises ProfileError if the file is none of these."""
    saved = log_text.SavedFile(path, progress)
    try:
        blocks = log_text.decoded(saved)
        head = next(blocks, "")
        blocks = itertools.chain([head], blocks)
        if records.is_trace(head):
            log = _read_traces(path, title, [blocks])
        elif profiler.is_profile(head):
            log = Log(title, recordings=[torch.read_profile(path, blocks)])
        elif onnx_runtime.is_profile(log_text.visible(head)):
            log = _read_profile(path, title, blocks)
        elif exports.is_export(log_text.visible(head)):
            log = _read_export(path, title, blocks)
        else:
            log = _read(title, blocks)
    except OSError as error:
        raise ProfileError(f"Cannot open {path}: {error.strerror or error}. Check the path.") from error
    log.damaged = saved.damaged
    if any(log.finished) or log.builds or log.recordings:
        return log
    if saved.damaged:
        raise ProfileError(f"{path} is damaged or cut short. Copy it again.")
    raise ProfileError(
        f"{path} is not a Passlens profile, and holds no line of a MIGraphX, TensorRT, ONNX Runtime or PyTorch log. "
        "Record a profile with `passlens profile MODEL -o FILE.passlens`, or a log with one of\n"
        f"  {migraphx.RECORDING}\n  {tensorrt.RECORDING}\n  {onnx_runtime.RECORDING}\n  {torch.RECORDING}"
    )


def read_trace_folder(folder: Path, title: str, progress: Callable[[float], None]) -> Log:
    """Reads the traces in a TORCH_TRACE folder, with any files of torch.profiler that lie beside them."""
    paths = torch.traces_in(folder)
    saved = [log_text.SavedFile(path, partial(_of_all, progress, at, len(paths))) for at, path in enumerate(paths)]
    try:
        log = _read_traces(folder, title, map(log_text.decoded, saved))
        for path in sorted(folder.glob("*.json*")):
            blocks = log_text.decoded(log_text.SavedFile(path, lambda _: None))
            if path.is_file() and profiler.is_profile(head := next(blocks, "")):
                timed = torch.read_profile(path, itertools.chain([head], blocks))
                if not any(each.absorb(timed) for each in log.recordings):
                    log.recordings.append(timed)
    except OSError as error:
        raise ProfileError(f"Cannot open {error.filename}: {error.strerror or error}. Check the path.") from error
    log.damaged = any(each.damaged for each in saved)
    return log


def _of_all(progress: Callable[[float], None], number: int, count: int, fraction: float) -> None:
    progress((number + fraction) / count)


def join_exports(logs: Sequence[Log]) -> None:
    """Adds each of trtexec's exports to the TensorRT log or export that it belongs to: the nearest before it.

    Exports that are named before any log go to the first. One that is of another run stays a run of its own. A file of
    torch.profiler joins the trace of the same process.
    """
    traced = [each for log in logs for each in log.recordings if each.process]
    for log in logs:
        log.recordings = [each for each in log.recordings if not any(owner.absorb(each) for owner in traced)]
    logs = [log for log in logs if log.builds]
    owner = next((log for log in logs if not log.is_export), None)
    for log in logs:
        if log.is_export and owner and owner.builds[-1].absorb(log.builds[0]):
            owner.exports_added.append(log.title)
            log.builds = []
        else:
            owner = log


def _read(title: str, blocks: Iterator[str]) -> Log:
    """Offers each line to all readers, since a log may mix tools, as when ONNX Runtime runs another as its provider."""
    amd, nvidia, runtime = migraphx.Reader(), tensorrt.Reader(), onnx_runtime.LogReader()
    for line, following in itertools.pairwise(itertools.chain(log_text.lines(blocks), [""])):
        if is_marked(line):
            if not nvidia.read(line, is_last=not following):
                nvidia.pass_over(line)
        elif not (amd.read(line) or nvidia.read(line, is_last=not following) or runtime.read(line)):
            for reader in (amd, nvidia, runtime):
                reader.pass_over(line)
    builds = nvidia.finish()
    return Log(title, [runtime.finish(), amd.finish()], builds, nvidia.dropped)


def _read_traces(path: Path, title: str, traces: Iterable[Iterator[str]]) -> Log:
    log = Log(title)
    log.recordings = torch.read_traces(traces, log.texts)
    if not log.recordings:
        raise ProfileError(
            f"{path} is from TORCH_TRACE, but holds no compile. Call the compiled function while tracing."
        )
    return log


def _read_profile(path: Path, title: str, blocks: Iterator[str]) -> Log:
    if runs := onnx_runtime.read_profile(map(log_text.visible, blocks)):
        return Log(title, [runs])
    raise ProfileError(f"{path} looks like an ONNX Runtime profile, but has no complete event. Record it again.")


def _read_export(path: Path, title: str, blocks: Iterator[str]) -> Log:
    parts, size = [], 0
    for block in blocks:
        parts.append(log_text.visible(block))
        size += len(block)
        if size > MAX_EXPORT_CHARACTERS:
            raise ProfileError(
                f"{path} is over {MAX_EXPORT_CHARACTERS // 10**6} MB, the limit for a trtexec export. "
                "Export the layers without --profilingVerbosity=detailed."
            )
    try:
        build = exports.read_export("".join(parts))
    except (ValueError, RecursionError) as error:
        raise ProfileError(
            f"{path} looks like a trtexec export, but is cut short, damaged or in another format: {error}. "
            "Export it again."
        ) from None
    return Log(title, builds=[build] if build.has_begun else [], is_export=True)
