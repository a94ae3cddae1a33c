"""Recognises the lines of trtexec and of the builder's logger, and divides them among the builds."""

from __future__ import annotations

import re
from collections.abc import Callable

from passlens.compilers.log_runs import MAX_COMPILES, MAX_RECORDS
from passlens.compilers.tensorrt.builds import Build
from passlens.compilers.tensorrt.engine import Layer, nodes_in_metadata
from passlens.compilers.tensorrt.tactics import tactic_id
from passlens.profile.record import Outcome

RECORDING = "trtexec --onnx=model.onnx --verbose --dumpProfile --separateProfileRun > run.log 2>&1"
_MAX_INPUTS = 1000
_NONE_WORKED = "0xd15ea5edd15ea5ed"  # as the fastest tactic

_F = r"(\d{1,15}(?:\.\d{1,20})?(?:e-\d{1,3}|e\+?0?\d)?)"
_TIME = r"(\d{1,15}(?:\.\d{1,20})?(?:e-\d{1,3}|e\+?0?\d)?|inf|-?nan)"
_TACTIC = r"(0x[0-9a-f]{1,16}|-?\d{1,20})\b"
_SHAPE = r"(\d{1,15}(?:x\d{1,15})*)"
# trtexec's prefix, with and without its stamp; that of Python's logger; and the same in TensorRT 8.0.
_PREFIX = re.compile(
    r"/\d{4}-\d\d:\d\d:\d\d\] \[([VIWEF])\] ?(?:\[TRT\] )?|\[([VIWEF])\] \[TRT\] "
    r"|\[TRT\] \[([VIWEF])\] ?|\[TensorRT\] ([VIWE])[A-Z ]+: "
)
_FRAME = re.compile(r"&&&& (RUNNING|PASSED|FAILED) TensorRT\.trtexec (?:\[TensorRT v(\d+)\] )?(?:\[b\d+\] )?# ?(.*)")
_ENGINE_LAYER = re.compile(rf"Layer\((\w+)\): (.+?), Tactic: {_TACTIC}, (?:.*?[\[(](Float|Half|BFloat16|Int\d+)[\[(])?")
_ENDS_IN_FIGURE = re.compile(r"(?:[Tt]ime|Tactic|SMs|Capability|dimensions):? [\w.-]+$")
_NUMBERS = r"(\d{1,15}\.\d{1,9}(?:\s+\d{1,15}\.\d{1,9}){2,3})"
_ROW_NAME_LAST = re.compile(rf"{_NUMBERS}\s+(.+)")  # from TensorRT 9 on
_ROW_NAME_FIRST = re.compile(rf"(.*?\S)\s+{_NUMBERS}")


def is_tensorrt(line: str) -> bool:
    return ("] [" in line or "TensorRT" in line) and bool(_PREFIX.search(line) or "TensorRT.trtexec" in line)


class Reader:
    def __init__(self) -> None:
        self._now = Build(MAX_RECORDS)
        self._builds: list[Build] = []
        self.passed_over = 0
        self._last_line = ""
        self._iterations = 0  # of the table of layer times
        self._row: re.Pattern[str] | None = None  # set within the table of layer times
        rules: dict[str, Callable[..., object]] = {
            # Tuning, the commonest first.
            rf"(?:Tactic Name: (\S+) )?Tactic: {_TACTIC}(?: A valid.*?)? Time: {_TIME}": self._tactics("timed"),
            rf"\(foreignNode\) +(\d{{1,9}}), {_F}, [^,]+, [^,]+, ([^,]+),": self._tactics("inner_timed"),
            r"-+ Timing Runner: (.+) \((\w+)(?:\[\w+\])?\)$": self._tactics("begin_runner"),
            r"\*+ Autotuning (Reformat|format combination): ?(.*?) \*+$": self._tactics("begin_formats"),
            r"=+ Computing (?:costs for ?(.*)|reformatting costs)": self._tactics("begin_layer"),
            rf"Fastest Tactic: {_TACTIC}": self._tactics("fastest"),
            rf">+ Chose Runner Type: (\w+) Tactic: {_TACTIC}": self._tactics("choose"),
            r"Skipping (\w+): No valid tactics(?: for (.+))?": self._tactics("no_tactics"),
            r"(\w+) has no valid tactics for this config()": self._tactics("no_tactics"),
            rf"(Tactic: {_TACTIC} skipped\. Scratch requested: .*)": self._short_of_memory,
            rf".*?(Skipping tactic {_TACTIC} due to (.*))": self._skipped,
            rf".* Set Tactic Name: (\S+) Tactic: {_TACTIC}": self._tactics("name_tactic"),
            rf"(.+) \(\w+\[\w+\]\) profiling completed in {_F} seconds\. Fastest Tactic: {_TACTIC}": self._profiled,
            rf"(.+) \[([^\[\]]* -> [^\[\]]*)\] got cached result: (\w+), tactic {_TACTIC}, {_TIME} ms": self._tactics(
                "cached"
            ),
            r"\(foreignNode\) Autotuning op (.+?)(?:: (.*))?$": self._inner_operation,
            # Phases.
            rf"(Graph construction(?: and optimization)?) completed in {_F} seconds": self._constructed,
            rf"Graph optimization time: {_F} seconds": lambda time: self._building().phases.optimised(float(time)),
            rf"Subgraph compilation completed in {_F} s": lambda time: self._now.phases.compiled_subgraph(float(time)),
            rf"Formats and tactics selection completed in {_F} s": lambda time: self._now.phases.selected(float(time)),
            rf"Engine generation completed in {_F} s": lambda time: self._building().phases.generated(float(time)),
            r"\[MemUsageStats\] Peak memory usage": lambda: setattr(self._now, "summed_up", True),
            r"(Local|Global) timing cache in use": self._cache_in_use,
            r"Loaded \d+ bytes of timing cache": lambda: setattr(self._now, "cache", "warm"),
            rf"Finished parsing network model\. Parse time: {_F}": self._number("parse_s"),
            rf"Engine built in {_F} sec": self._number("built_s"),
            # What was built, and where.
            r"(?:Input filename|Model): +(\S.*)": self._model,
            r"TensorRT version: (\S+)": lambda version: setattr(self._now, "version", version),
            r"Precision: (FP32\S*)": lambda names: setattr(self._now, "precisions", names),
            r"BuilderOptimizationLevel: (-?\d)": lambda level: setattr(self._now, "level", int(level)),
            r"Selected Device: (.+)": lambda name: setattr(self._now.hardware, "device", name),
            r"SMs: (\d{1,9})$": lambda count: setattr(self._now.hardware, "units", int(count)),
            r"Compute Capability: (\d\d?)\.(\d)": lambda major, minor: setattr(self._now, "capability", major + minor),
            rf"Input inference shape ?: (.+)={_SHAPE}$": self._shape,
            rf"(?:Created input|Input) binding for (.+) with dimensions {_SHAPE}": self._shape,
            r"Registering layer: (.+) for ONNX node: (.+)": lambda *names: self._now.engine.add_parsed(*names),
            r"ForeignNode (.+?) metadata: (.*)": lambda *found: self._now.engine.add_metadata(*found),
            r"Name: (.+?), LayerType: .*, Metadata: (.*)": lambda *found: self._now.engine.add_metadata(*found),
            r"Engine Layer Information:": lambda: self._now.engine.layers.clear(),
            # Inference.
            rf"GPU Compute Time: .*?median = {_F} ms": self._number("latency_ms"),
            r"=== Profile \((\d{1,15}) iterations": lambda count: setattr(self, "_iterations", int(count)),
            r"(Layer\s+)?Time ?\(ms\)\s+Avg": self._table_begins,
        }
        self._rules = [(re.compile(pattern), action) for pattern, action in rules.items()]

    def read(self, line: str) -> None:
        if self._last_line:
            self._take(self._last_line)
        self._last_line = line

    def finish(self) -> list[Build]:
        # A log that was cut off may end in the first digits of a number.
        if self._last_line and not _ENDS_IN_FIGURE.search(self._last_line):
            self._take(self._last_line)
        self._next()
        return self._builds

    def _take(self, line: str) -> None:
        if prefix := _PREFIX.search(line):
            self._message(next(filter(None, prefix.groups())), line[prefix.end() :].strip())
        elif frame := _FRAME.search(line):
            self._frame(*frame.groups())
        elif layer := _ENGINE_LAYER.search(line):
            self._now.engine.add_layer(Layer(layer[2], layer[1], tactic_id(layer[3]), layer[4]))
        self._now.lines += 1

    def _message(self, level: str, text: str) -> None:
        if self._row and (row := self._row.fullmatch(text)):
            numbers, name = row.groups() if self._row is _ROW_NAME_LAST else reversed(row.groups())
            if name == "Total":
                self._row = None
            else:
                # The mean has too few digits in early versions.
                total, mean = map(float, numbers.split()[:2])
                self._now.engine.add_time(name, total / self._iterations if self._iterations else mean)
            return
        for pattern, action in self._rules:
            if found := pattern.match(text):
                action(*found.groups())
                break
        else:
            if level in "EF" and text:
                self._now.error = self._now.error or text
        if level == "V":
            self._now.verbose = True

    def _next(self) -> None:
        if self._now.has_figures:
            if len(self._builds) < MAX_COMPILES:
                self._builds.append(self._now)
            else:
                self.passed_over += 1
            self._now, self._row = Build(self._now.tactics.room), None

    def _frame(self, word: str, version: str | None, command: str) -> None:
        if word == "RUNNING":
            self._next()
        now = self._now
        now.command, now.version = now.command or command, now.version or version
        if word != "RUNNING":
            now.passed = word == "PASSED"
            self._next()

    def _build_begins(self) -> None:
        """A Python program may build several engines, with no frame around any."""
        if self._now.command is None and self._now.builder_ended:
            self._next()

    def _building(self) -> Build:
        """The builder has gone on, so no error before this line was fatal."""
        self._now.building, self._now.error = True, None
        return self._now

    def _tactics(self, method: str) -> Callable[..., object]:
        return lambda *groups: getattr(self._building().tactics, method)(*groups)

    def _number(self, name: str) -> Callable[[str], None]:
        return lambda text: setattr(self._now, name, float(text))

    def _model(self, path: str) -> None:
        self._build_begins()
        self._now.model = path

    def _constructed(self, name: str, seconds: str) -> None:
        self._build_begins()
        self._building().phases.constructed(name, float(seconds))

    def _cache_in_use(self, scope: str) -> None:
        if self._now.summed_up:  # it says so for each strategy that one build tries
            self._build_begins()
        now = self._building()
        # trtexec says so when it has loaded a cache, and a Python program does not.
        if now.cache == "unknown" and (scope == "Local" or now.command):
            now.cache = "cold"

    def _profiled(self, layer: str, seconds: str, tactic: str) -> None:
        now = self._building()
        now.phases.timed_layer("reformats" if layer.startswith("Optimizer Reformat") else layer, float(seconds))
        if tactic != _NONE_WORKED:
            now.tactics.fastest(tactic)

    def _inner_operation(self, name: str, metadata: str | None) -> None:
        self._building().tactics.begin_inner(name, nodes_in_metadata(metadata or ""))

    def _short_of_memory(self, message: str, tactic: str) -> None:
        self._building().tactics.skipped(tactic, Outcome.RESOURCE_LIMIT, "it needs more workspace memory", message)

    def _skipped(self, message: str, tactic: str, cause: str) -> None:
        # The first number is then the tactic's place in a list.
        named = re.search(rf"for tactic {_TACTIC}", cause)
        if re.match(r"insuff?icient memory|oom error", cause):
            self._short_of_memory(message, named[1] if named else tactic)
        else:
            self._building().tactics.skipped(tactic, Outcome.COMPILE_ERROR, cause.rstrip("."), message)

    def _shape(self, name: str, sizes: str) -> None:
        if len(self._now.shapes) < _MAX_INPUTS:
            self._now.shapes[name] = [int(size) for size in sizes.split("x")]

    def _table_begins(self, layer_first: str | None) -> None:
        self._row = _ROW_NAME_FIRST if layer_first else _ROW_NAME_LAST
        self._now.engine.times.clear()
