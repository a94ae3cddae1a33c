"""Recognises a log's lines, and divides them among its compiles."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from passlens.compilers.log_text import Lines
from passlens.compilers.migraphx import nesting
from passlens.compilers.migraphx.compiles import Compile
from passlens.errors import ProfileError
from passlens.profile.record import Run, RunState

RECORDING = "MIGRAPHX_TIME_PASSES=1 MIGRAPHX_TRACE_BENCHMARKING=2 migraphx-driver perf model.onnx > run.log 2>&1"
MAX_COMPILES = 100
MAX_RECORDS = 200_000  # candidates and launches of one log
_MAX_KERNELS, _MAX_WAITING = 5_000, 64

_F = r"-?\d{1,15}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?"
_N = r"\d{1,9}"
_NAME = r"[a-z]\w{0,80}(?:::\w{1,80}){0,4}"
_PASS = re.compile(rf"({_NAME}): ({_F}) ?ms")
_PASS_AFTER_TEXT = re.compile(rf".*[\s\]|]{_PASS.pattern}")
_PIECE = re.compile(rf"\s*(?:({_NAME}):(?: |$)|({_F}) ?ms)")
_PIECES = re.compile(rf"(?:{_PIECE.pattern})+")
_ROW = re.compile(rf"(\S+): ({_F})ms(?: / ({_N}) = {_F}ms)?, {_F}%")
_DUMP = re.compile(r'(?:[\w.:]+:)?@\d+ = |\S+ = @param:|module: "|module \{|%\w+(?::\d+)? = |func\.func |return |\}')
_CHATTER = re.compile(
    r"(?:Compiling|Allocating params|Running performance report|Quantizing to \w+) ?\.\.\.|Batch size: |Percentiles \("
    r"|Total instructions time: |Overhead(?: time)?: "
)
_VERSION = r"\[ MIGraphX Version: (\S+) \]"
_KEYWORD = re.compile(
    r"MIGraphX Version|enchmark|olution|Problem:|Skipped|binary|Exception| time:|Reading|Summary|Rate"
)


def read_log(path: Path, title: str, progress: Callable[[float], None]) -> list[Run]:
    """One run for each compile in the log."""
    reader, lines = _Reader(), Lines(path, progress)
    try:
        for line in lines:
            reader.read(line)
    except OSError as error:
        raise ProfileError(f"Cannot open {path}: {error.strerror or error}. Check the path.") from error
    runs = reader.finish(title)
    if not runs and lines.damaged:
        raise ProfileError(f"{path} is damaged or cut short. Copy it again.")
    if not runs:
        raise ProfileError(
            f"{path} is not a Passlens profile, and holds no line of a MIGraphX log. "
            f"Record a profile with `passlens profile MODEL -o FILE.passlens`, or a log with\n  {RECORDING}"
        )
    if lines.damaged:
        runs[-1].state, runs[-1].error = RunState.CANCELLED, "the packed file is damaged or cut short"
    return runs


class _Reader:
    def __init__(self) -> None:
        self._now = Compile(MAX_RECORDS)
        self._done: list[Run] = []
        self._passed_over = 0
        self._waiting: list[str] = []  # passes whose names another thread's line has parted from their times
        self._stranger: tuple[str, float] | None = None  # has a pass's form, and an unfamiliar name
        rules: dict[str, Callable[..., object]] = {
            r"(?:[Bb]enchmarking|Prepared benchmark) solution: (.+)": self._solution,
            r"No binary(?: for solution: (.+))?$": lambda config: self._tuned().tuning.no_binary(config),
            rf"Benchmarking (\S+): ({_N}) configs": lambda op, count: self._tuned().tuning.begin(op, count),
            r"^Problem: (.*(?:gfx|\t| -\w+ |\{).*)": lambda key: self._tuned().tuning.describe(key),
            r"Fastest solution: (.+)": lambda config: self._tuned().tuning.fastest(config),
            rf"Skipped ({_N}) configs for (\S+)": lambda count, op: self._tuned().tuning.skipped(count, op),
            r"^Exception in (\S+): ?(.*)": lambda op, text: self._now.tuning.exception(op, text),
            rf"Running {_VERSION}: ?(.*)": self._open,
            rf"{_VERSION} Complete(?:\(({_F})s\))?: ?(.*)": self._close,
            rf"Compilation time: ({_F}) ?ms": self._stated,
            r"^Reading: (.+)": lambda name: setattr(self._now, "model", name),
            rf"^Total time: ({_F}) ?ms": self._latency,
            r"^Summary:$": lambda: None,
            rf"^Rate: {_F}(?: inferences)?/sec": lambda: setattr(self._now, "reporting", True),
        }
        self._rules = [(re.compile(pattern), action) for pattern, action in rules.items()]

    def read(self, line: str) -> None:
        # A pass's line is by far the commonest, so it is tried first.
        if (found := _PASS.fullmatch(line)) and nesting.is_pass(found[1]):
            understood = self._pass(found[1], float(found[2]))
        else:
            understood = bool(_DUMP.match(line) or self._statement(line) or self._figure(line) or _CHATTER.match(line))
        self._now.lines += 1
        self._now.not_understood += not understood

    def finish(self, title: str) -> list[Run]:
        self._next()
        for number, run in enumerate(self._done, 1):
            run.title = title if len(self._done) == 1 else f"{title} #{number}"
            run.source = f"MIGraphX log {run.title}, {run.source}"
            if self._passed_over:
                run.unknown[f"{self._passed_over:,} later compiles"] = f"a log opens with {MAX_COMPILES}; split it"
        return self._done

    def _next(self) -> None:
        if self._now.has_figures:
            if len(self._done) < MAX_COMPILES:
                self._done.append(self._now.to_run())
            else:
                self._passed_over += 1
            self._now, self._waiting, self._stranger = Compile(self._now.tuning.room), [], None

    def _tuned(self) -> Compile:
        """The compile that a pass's or the tuner's line belongs to: a new one, if the last is over."""
        if self._now.compiled:
            self._go_on()
        return self._now

    def _go_on(self) -> None:
        """One command can compile several times."""
        last = self._now
        opened, last.opened = last.opened and not last.closed, False
        last.closed = True
        self._next()
        if opened:
            self._now.opened, self._now.version, self._now.command = True, last.version, last.command

    def _statement(self, line: str) -> bool:
        if _KEYWORD.search(line):
            for pattern, action in self._rules:
                if found := pattern.search(line):
                    if found.start():
                        self._figure(line[: found.start()].strip())
                    return action(*found.groups()) is not False
        return False

    def _figure(self, line: str) -> bool:
        if line.endswith("%") and (row := _ROW.fullmatch(line)):
            return self._row(row[1], float(row[2]), int(row[3] or 1))
        if not line.endswith(("ms", ":")):
            return False
        if not _PIECES.fullmatch(line):
            found = _PASS_AFTER_TEXT.fullmatch(line)
            return bool(found and nesting.is_pass(found[1]) and self._pass(found[1], float(found[2])))
        understood = True
        for name, figure in _PIECE.findall(line):
            if name:
                self._waiting = [*self._waiting[-_MAX_WAITING:], name]
            elif self._waiting:
                understood &= self._pass(self._waiting.pop(), float(figure))
            else:
                understood &= self._now.tuning.time(float(figure))
        # Another program's heading must not take the time of a later line.
        if self._waiting and not nesting.is_pass(self._waiting[-1]):
            self._waiting.pop()
            return False
        return understood

    def _pass(self, name: str, milliseconds: float) -> bool:
        seconds, passes = max(milliseconds, 0) / 1e3, self._now.passes
        if not nesting.is_pass(name):
            # It counts as a pass only if it proves to stand between two clean-ups, as the pipeline's passes do.
            self._stranger = (name, seconds) if passes.top and passes.top[-1].name == nesting.CLEAN_UP else None
            return False
        if passes.kernels_built and name in nesting.FIRST_PASSES:
            opening = passes.take_next_compiles()
            self._go_on()
            self._now.passes.top = opening
        passes = self._tuned().passes
        if self._stranger and name == nesting.CLEAN_UP:
            passes.add(*self._stranger)
            self._now.not_understood -= 1
        self._stranger = None
        passes.add(name, seconds)
        return True

    def _solution(self, config: str) -> None:
        self._waiting.clear()
        self._tuned().tuning.solution(config)

    def _row(self, group: str, milliseconds: float, count: int) -> bool:
        now = self._now
        # Another program's line can have this form, so a report shows itself by a row that only MIGraphX has.
        if not (now.reporting or now.opened or "::" in group) or len(now.kernels) >= _MAX_KERNELS:
            return False
        now.reporting = True
        now.kernels[group.removeprefix("gpu::code_object::")] = max(milliseconds, 0), max(count, 1)
        return True

    def _latency(self, milliseconds: str) -> bool:
        now = self._now
        if ours := (now.opened or now.reporting) and not now.closed and now.latency_ms is None:
            now.latency_ms = max(float(milliseconds), 0)
        return ours

    def _stated(self, milliseconds: str) -> None:
        self._tuned().stated_s = max(float(milliseconds), 0) / 1e3

    def _open(self, version: str, command: str) -> None:
        self._next()
        self._now.opened, self._now.version, self._now.command = True, version, command

    def _close(self, version: str, seconds: str | None, command: str) -> None:
        if self._now.closed:
            self._next()
        now = self._now
        now.closed, now.version, now.command = True, version, now.command or command
        now.command_s = float(seconds) if seconds else None
