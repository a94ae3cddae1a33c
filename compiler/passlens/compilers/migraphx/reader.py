"""Recognises the lines that MIGraphX prints, and divides them among its compiles."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable

from passlens.compilers.log_runs import MAX_COMPILES, MAX_RECORDS, Runs
from passlens.compilers.log_text import last_stamp, without_prefix
from passlens.compilers.migraphx import nesting
from passlens.compilers.migraphx.command import MODEL
from passlens.compilers.migraphx.compiles import Compile
from passlens.compilers.unread import Unread
from passlens.profile.record import Verdict

RECORDING = "MIGRAPHX_TIME_PASSES=1 MIGRAPHX_TRACE_BENCHMARKING=2 migraphx-driver perf model.onnx > run.log 2>&1"
_MAX_WAITING, _MAX_NAMES = 64, 1000

_F = r"-?\d{1,15}(?:\.\d{1,20})?(?:e-\d{1,3}|e\+?0?\d)?"
_N = r"\d{1,9}"
_NAME = r"[a-z]\w{0,80}(?:::\w{1,80}){0,4}"
_PASS = re.compile(rf"({_NAME}): ({_F}) ?ms")
_PASS_AFTER_TEXT = re.compile(rf".*[\s\]|]{_PASS.pattern}")
_PIECE = re.compile(rf"\s*(?:({_NAME}):(?: |$)|({_F}) ?ms)")
_PIECES = re.compile(rf"(?:{_PIECE.pattern})+")
_ROW = re.compile(rf"([^\s<]+(?:<.*>)?): ({_F})ms(?: / ({_N}) = {_F}ms)?, {_F}%")
_DUMP = re.compile(r'(?:[\w.:]+:)?@\d+ = |\S+ = @param:|module: "|module \{|%\w+(?::\d+)? = |func\.func |return |\}')
_TIMED = re.compile(rf"\S+ = ([\w:@]+)(.*?)(?: # (.*))?: ({_F})ms, {_F}%")
_INPUT = re.compile(r"(?!scratch |output )([^\s#]+) = @param:\1 -> \w+, \{(\d{1,15}(?:, \d{1,15})*)\}")
_IGNORED = re.compile(
    r"Percentiles \(|Total instructions time: |Overhead(?: time)?: |[ar]tol: |Dump: |Aborted\b|USAGE:"
    r"|\S*migraphx-driver \w+ <|For more information try |(?:Ref|Target) data is all zeros|terminate called recursively"
)
_VERSION = r"\[ MIGraphX Version: (\S+?)\.? \]"
_PROVIDER = re.compile(r"Model Compile: (Begin|Complete)")  # as ONNX Runtime logs it
_KEYWORD = re.compile(
    r"MIGraphX|MIGRAPHX_|enchmark|olution|Problem:|Skipped|binary|Exception| time:|Reading|Summary|Rate|Batch|\.\.\.$"
    r"|terminate|what\(\)|[Ee]rror|FAILED|rms_tol|Max diff|ismatch|Non finite|fault"
)


class Reader:
    """Reads a MIGraphX log line by line. `now` is the compile that is being read."""

    def __init__(self) -> None:
        self.now = Compile(MAX_RECORDS)
        self.last_line = ""
        self._runs = Runs("MIGraphX log", MAX_COMPILES)
        self._waiting: list[str] = []  # passes whose name and time were separated by another thread's output
        self._unknown_pass: tuple[str, float] | None = None  # a line in a pass's form, with an unfamiliar name
        self._batch = 1  # the batch size of the report whose rate comes next
        self._in_main_module = True
        self._error_goes_on = False
        self._last_never_ended = False  # the provider's previous compile has no end line
        rules: dict[str, Callable[..., object]] = {
            r"Exception benchmarking \S+ solution (\{.*?\}|.+?): (.*)": self._launch_failed,
            r"(?:[Bb]enchmarking|Prepared benchmark|Precise) solution: (.+)": self._solution,
            rf"(?:Coarse|Precise) time: ({_F}) ?ms": lambda time: self.now.tuning.time(float(time)),
            r"Benchmark failed(?:: (.*))?$": lambda text: self.now.tuning.benchmark_failed(text),
            r"No binary(?: for solution: (.+))?$": lambda config: self._compiling().tuning.no_binary(config),
            rf"Benchmarking (\S+): ({_N}) configs": lambda op, count: self._compiling().tuning.begin(op, count),
            r"^Problem: (.*(?:gfx|\t| -\w+ |\{).*)": lambda key: self._compiling().tuning.describe(key),
            r"Fastest solution: (.+)": lambda config: self._compiling().tuning.fastest(config),
            rf"Skipped ({_N}) configs for (\S+)": lambda count, op: self._compiling().tuning.skipped(count, op),
            r"^Exception in (\S+): ?(.*)": lambda op, text: self.now.tuning.exception(op, text),
            rf"Running {_VERSION}: ?(.*)": self._open,
            rf"{_VERSION} Complete(?:\(({_F})s\))?: ?(.*)": self._close,
            r"^(Unused environment variable: )?(MIGRAPHX_\w+)=(\S*?)\\?$": self._variable,
            r"^Reading: (.+)": self._reading,
            r"^Quantizing .*\.\.\.$": lambda: setattr(self._compiling(), "quantising", True),
            r"^Compiling ?\.\.\.$": self._compile_begins,
            r"^The program is already compiled": lambda: setattr(self._compiling(), "precompiled", True),
            rf"Compilation time: ({_F}) ?ms": self._stated,
            r"^(?:Allocating params|Running(?: performance report)?) ?\.\.\.$": self._report_begins,
            r"^Summary:$": lambda: None,
            rf"^Batch size: ({_N})$": lambda size: setattr(self, "_batch", int(size)),
            rf"^Rate: {_F}(?: inferences)?/sec": self._rate,
            rf"^Total time: ({_F}) ?ms": self._latency,
            r"^rms_tol: ": lambda: setattr(self.now, "verifying", True),
            r"MIGraphX verification passed": self._passed,
            r"^FAILED: ": self._failed,
            r"^((?:RMS Error:|Max diff:|Mismatch at|Shape mismatch|Non finite number) .*)": self._remark,
            r"terminate called (.*)": self._terminated,
            r"what\(\): +(.+)": self._what,
            r"^(?:RuntimeError|[Ee]rror): (.+)": self._driver_error,
            rf"^Error ({_NAME}): (.+)": self._pass_error,
            r"(Memory access fault by GPU.*|Segmentation fault.*)": self._crashed,
        }
        self._rules = [(re.compile(pattern), action) for pattern, action in rules.items()]

    def read(self, printed: str) -> bool:
        """Reads one line, and returns whether it is one that MIGraphX prints."""
        line = without_prefix(printed)
        if not line:
            return False
        self.last_line = line
        error_goes_on, self._error_goes_on = self._error_goes_on, False
        # A pass's line is by far the commonest, so it is tried first.
        if (found := _PASS.fullmatch(line)) and nesting.is_pass(found[1]):
            understood = self._pass(found[1], float(found[2]))
        elif provider := _PROVIDER.search(line):
            understood = self._provider_compile(provider[1], last_stamp(printed))
        else:
            understood = self._listing(line) or self._statement(line) or self._figure(line)
            understood = understood or bool(_IGNORED.match(line))
        if error_goes_on and not understood:
            self.now.fatal_error, understood = f"{self.now.fatal_error}: {line}", True
        self.now.lines += 1
        if not understood:
            self.now.not_understood += 1
        return understood

    def pass_over(self, line: str) -> None:
        """Notes a line that no reader understood."""
        line = without_prefix(line)
        is_unknown_pass = self._unknown_pass and _PASS.fullmatch(line)  # the next pass decides what that one is
        if not (is_unknown_pass or self.now.closed):
            self.now.unread.note(line)

    def finish(self) -> Runs:
        """Ends the last compile, and returns the runs."""
        self._next()
        return self._runs

    # Where one compile ends and the next begins

    def _next(self) -> None:
        """Turns the current compile into a run, and starts a new compile."""
        last = self.now
        if last.has_begun:
            last.tuning.close()
            self._reject_unknown_pass()
            run = last.to_run()
            self._runs.add(run, f"{last.not_understood:,} of {last.lines:,} lines not understood")
            self.now, self._waiting, self._unknown_pass = (
                Compile(max(last.tuning.room - len(run.launches), 0)),
                [],
                None,
            )

    def _next_in_command(self) -> None:
        """Starts a new compile that keeps the current command, since one command can compile several times."""
        last = self.now
        opened, last.opened = last.opened and not (last.closed or last.fatal_error), False
        self._next()
        if opened:
            self.now.opened, self.now.version, self.now.command = True, last.version, last.command
            self.now.verifying = last.verifying

    def _compiling(self) -> Compile:
        """Returns the compile that a pass or tuning line belongs to, starting a new one if the last is over."""
        if self.now.compiled:
            self._next_in_command()
        return self.now

    def _measuring(self) -> Compile:
        """Returns the compile that a report line belongs to, starting a new one if the last has had its report."""
        if self.now.closed or self.now.latency_ms is not None:
            self._next_in_command()
        self.now.reporting = True
        return self.now

    def _pipeline_begins(self) -> None:
        opening = self.now.passes.take_opening()
        if self.now.preparing:
            self.now.move_before_compile()
        else:
            self._next_in_command()
        self.now.passes.top = opening

    def _compile_begins(self) -> None:
        now = self._compiling()
        if now.passes.top or now.quantising:
            self._pipeline_begins()
        self.now.quantising = False

    def _provider_compile(self, event: str, stamp: datetime.datetime | None) -> bool:
        """Handles the timestamped lines with which ONNX Runtime's provider begins and ends a compile."""
        if event == "Begin":
            self._last_never_ended = self.now.by_provider and not self.now.closed
            if self.now.by_provider:
                self._next()
            self._compile_begins()
            self.now.by_provider, self.now.began = True, stamp
            return True
        if self.now.closed or not self.now.by_provider:
            self.now.unread.add(f"Model Compile: {event}")
            if self._last_never_ended:  # two compiles overlapped, and the log does not say whose end is whose
                self.now.stated_s, self.now.overlapped = None, True
            return True
        self.now.closed = True
        if stamp and self.now.began and stamp >= self.now.began:
            self.now.stated_s = (stamp - self.now.began).total_seconds()
        return True

    def _reading(self, name: str) -> None:
        if MODEL.search(name) and (self.now.fatal_error or self.now.compiled or self.now.passes.ended):
            self._next_in_command()
        self.now.model = self.now.model or name

    def _report_begins(self) -> bool:
        if ours := self.now.has_begun:
            self._measuring()
        return ours

    def _open(self, version: str, command: str) -> None:
        self._next()
        self.now.opened, self.now.version, self.now.command = True, version, command
        self.now.unread = Unread()  # what came before was another program's

    def _close(self, version: str, seconds: str | None, command: str) -> None:
        if self.now.closed:
            self._next()
        now = self.now
        now.closed, now.version, now.command = True, version, now.command or command
        now.command_s = max(float(seconds), 0) if seconds else None

    # The kinds of line

    def _listing(self, line: str) -> bool:
        """Reads a line of a printed program. Returns whether it is one."""
        if not _DUMP.match(line):
            return False
        if line.startswith("module: "):
            self._in_main_module = line == 'module: "main"'
        elif line.endswith("%") and (timed := _TIMED.fullmatch(line)):
            self._measuring().report.add_instruction(timed[1], timed[2], timed[3], float(timed[4]))
        # The tuner prints programs of its own, whose inputs are not the model's.
        of_model = self._in_main_module and not self.now.tuning.under_way
        if of_model and (found := _INPUT.match(line)) and len(self.now.shapes) < _MAX_NAMES:
            self.now.shapes[found[1]] = [int(size) for size in re.findall(r"\d+", found[2])]
        return True

    def _statement(self, line: str) -> bool:
        """Applies the first rule that matches the line. Returns whether the line was understood."""
        if _KEYWORD.search(line):
            for pattern, action in self._rules:
                if found := pattern.search(line):
                    if found.start():
                        self._figure(line[: found.start()].strip())
                    return action(*found.groups()) is not False
        return False

    def _figure(self, line: str) -> bool:
        """Reads a report row, or pass and candidate times that several threads may have interleaved."""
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
                understood &= self.now.tuning.time(float(figure))
        # Another program's heading must not take the time of a later line.
        if self._waiting and not nesting.is_pass(self._waiting[-1]):
            self._waiting.pop()
            return False
        return understood

    def _pass(self, name: str, milliseconds: float) -> bool:
        seconds, passes = max(milliseconds, 0) / 1e3, self.now.passes
        if not nesting.is_pass(name):
            # It counts as a pass only if it proves to stand between two clean-ups, as the pipeline's passes do.
            self._reject_unknown_pass()
            self._unknown_pass = (name, seconds) if passes.top and passes.top[-1].name == nesting.CLEAN_UP else None
            return False
        if self._compiling().passes.is_over_before(name):
            self._pipeline_begins()
        now = self.now
        if self._unknown_pass and name == nesting.CLEAN_UP:
            now.passes.add(*self._unknown_pass)
            now.not_understood -= 1
            self._unknown_pass = None
        self._reject_unknown_pass()
        now.pass_error = None
        now.passes.add(name, seconds)
        if name == nesting.COMPILE_OPS:
            now.tuning.close()
        return True

    def _reject_unknown_pass(self) -> None:
        if self._unknown_pass:
            name, seconds = self._unknown_pass
            self.now.unread.add(f"{name}: {seconds * 1e3:g}ms")
        self._unknown_pass = None

    def _solution(self, config: str) -> None:
        self._waiting.clear()
        self._compiling().tuning.solution(config)

    def _launch_failed(self, config: str, text: str) -> None:
        self._compiling().tuning.launch_failed(config, text)

    def _stated(self, milliseconds: str) -> None:
        self._compiling().stated_s = max(float(milliseconds), 0) / 1e3

    def _row(self, group: str, milliseconds: float, count: int) -> bool:
        # Other programs can print lines of this form, so a report is recognised by a row that only MIGraphX has.
        if ours := self.now.reporting or self.now.opened or "::" in group:
            self._measuring().report.add_row(group, milliseconds, count)
        return ours

    def _rate(self) -> None:
        self._measuring().batch, self._batch = self._batch, 1

    def _latency(self, milliseconds: str) -> bool:
        now = self.now
        if ours := (now.opened or now.reporting) and not now.closed and now.latency_ms is None:
            now.latency_ms = max(float(milliseconds), 0)
        return ours

    def _variable(self, unused: str | None, name: str, value: str) -> None:
        now = self.now
        if len(now.variables) + len(now.unused_variables) >= _MAX_NAMES:
            return
        if unused:
            now.unused_variables.add(name)
        else:
            now.variables[name] = value

    # Verdicts and errors. Any program may print these words, so they count only while MIGraphX is running.

    def _passed(self) -> None:
        """Records success, unless a check failed. MIGraphX prints this per output, even after a shape mismatch."""
        if self.now.verdict is not Verdict.FAILED:
            self.now.verdict = Verdict.PASSED

    def _failed(self) -> bool:
        if self.now.verifying:
            self.now.verdict = Verdict.FAILED
        return self.now.verifying

    def _remark(self, text: str) -> bool:
        if self.now.verifying:
            self.now.remark(text)
        return self.now.verifying

    def _crashed(self, text: str) -> bool:
        now = self.now
        if ours := now.has_begun and not now.closed:
            now.fatal_error = now.fatal_error or now.pass_error or text
        return ours

    def _terminated(self, text: str) -> bool:
        if "migraphx" in text and not self.now.has_begun:
            self.now.fatal_error = f"terminate called {text}"
        return self._crashed(f"terminate called {text}")

    def _what(self, text: str) -> bool:
        """Reads the exception's message, which follows `terminate called`."""
        now = self.now
        if now.fatal_error and not now.pass_error:
            now.fatal_error = text
        return now.fatal_error is not None

    def _pass_error(self, name: str, text: str) -> bool:
        if ours := nesting.is_pass(name):
            self.now.pass_error = f"{text} (in the pass {name})"
        return ours

    def _driver_error(self, text: str) -> bool:
        """Reads a refused argument, whose reason is on the next line, or an exception as Python prints it."""
        refused = self.now.opened and not (self.now.model or self.now.passes.top or self.now.compiled)
        if not refused and not re.search(r"src/\S+pp:\d+: ", text):
            return False
        self._error_goes_on = refused
        return self._crashed(text)
