"""Recognises the lines of trtexec, of Polygraphy and of the builder's logger, and divides them among the builds."""

from __future__ import annotations

import re
from collections.abc import Callable

from passlens.compilers.log_runs import MAX_COMPILES, MAX_RECORDS
from passlens.compilers.tensorrt.builds import Build
from passlens.compilers.tensorrt.engine import Layer, nodes_in_metadata
from passlens.compilers.tensorrt.prefixes import ERROR_LEVELS, Message, is_marked, message_in
from passlens.compilers.tensorrt.tactics import tactic_id
from passlens.compilers.unread import Unread
from passlens.profile.record import Outcome

RECORDING = "trtexec --onnx=model.onnx --verbose --dumpProfile --separateProfileRun > run.log 2>&1"
_MAX_INPUTS = 1000
_NONE_WORKED = "0xd15ea5edd15ea5ed"  # printed as the fastest tactic if none worked

_F = r"(\d{1,15}(?:\.\d{1,20})?(?:e-\d{1,3}|e\+?0?\d)?)"
_TIME = r"(\d{1,15}(?:\.\d{1,20})?(?:e-\d{1,3}|e\+?0?\d)?|inf|-?nan)"
# Follows a time that has no unit, so that the first digits of another number, or a time in another unit, do not match.
_WHOLE = r"(?![\w,.]*\w| (?:[nuµμ]?s|secs?)\b)"
_TACTIC = r"(0x[0-9a-f]{1,16}|-?\d{1,20})\b"
_SHAPE = r"(\d{1,15}(?:x\d{1,15})*)"
_FRAME = re.compile(r"&&&& (RUNNING|PASSED|FAILED) TensorRT\.trtexec (?:\[TensorRT v(\d+)\] )?(?:\[b\d+\] )?# ?(.*)")
_ENGINE_LAYER = re.compile(rf"Layer\((\w+)\): (.+?), Tactic: {_TACTIC}, (?:.*?[\[(](Float|Half|BFloat16|Int\d+)[\[(])?")
_ENDS_IN_FIGURE = re.compile(r"(?:[Tt]ime|Tactic|SMs|Capability|dimensions):? [\w.-]+$")
_NUMBERS = r"(\d{1,15}\.\d{1,9}(?:\s+\d{1,15}\.\d{1,9}){2,3})"
_SOME_ROW = re.compile(r"\d[.,]\d+\s+\S*\d[.,]\d")
_ROW_NAME_LAST = re.compile(rf"{_NUMBERS}\s+(.+)")  # from TensorRT 9 on
_ROW_NAME_FIRST = re.compile(rf"(.*?\S)\s+{_NUMBERS}")


# Times that other lines give again, or that are settings or estimates.
_REDUNDANT = re.compile(
    r"Average on \d+ runs|(?:Sleep|Idle) time:|Duration:|Warmup completed|Throughput:|Total (?:Host Wall|GPU Compute )"
    r"|(?:H2D |D2H |End-to-End Host )?Latency: min|Enqueue Time: min|Engine (?:deserialized|loaded) in"
    r"|Deserialization required|\[BlockAssignment\]|\[MS\] |.*estimated inference time|(?:PASSED|FAILED) \| Runtime"
)


class Reader:
    """Reads a TensorRT log line by line."""

    def __init__(self) -> None:
        self._now = Build(MAX_RECORDS)
        self._builds: list[Build] = []
        self.dropped = 0
        self.recognised = False  # whether any line has shown that the log is TensorRT's
        self._iterations = 0  # the number of inferences that the table of layer times covers
        self._row: re.Pattern[str] | None = None  # set within the table of layer times
        # No other program prints these, so they count with any prefix or none.
        distinctive: dict[str, Callable[..., object]] = {
            # Tuning, the commonest first.
            rf"(?:Tactic Name: (\S+) )?((?:\w+: \w+ )*?)Tactic: {_TACTIC}(?: A valid.*?)? Time: {_TIME}{_WHOLE}": (
                self._tactics("timed")
            ),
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
            r"Timing cache disabled": lambda: setattr(self._now, "cache", "cold"),
            r"Loaded [1-9]\d* bytes of (?:timing cache|cache from file)": self._cache_loaded,
            rf"Finished parsing network model\. Parse time: {_F}{_WHOLE}": self._number("parse_s"),
            rf"(?:Engine built|Finished engine building) in {_F} sec": self._number("built_s"),
            rf"TensorRT engine build for \S+ took: {_F}ms": self._built_by_provider,
            r"\[MemUsageChange\] Init (?:CUDA|builder)": lambda: None,
            r"Input filename: +(\S.*)": self._model,
            r"Registering layer: (.+) for ONNX node: (.+)": lambda *names: self._now.engine.add_parsed(*names),
            r"ForeignNode (.+?) metadata: (.*)": lambda *found: self._now.engine.add_metadata(*found),
            r"Name: (.+?), LayerType: .*, Metadata: (.*)": lambda *found: self._now.engine.add_metadata(*found),
            r"Engine Layer Information:": lambda: self._now.engine.layers.clear(),
            # Polygraphy.
            r"Loaded Module: tensorrt +\| Version: (\S+)": self._polygraphy_version,
            r"Building engine with configuration:": self._polygraphy_builds,
            r"(?:.*\s)?Flags +\| \[([A-Z\d_, ]*)\]$": self._builder_flags,
            rf"trt-runner.* \| Average inference time: {_F} ms": self._polygraphy_timed,
            # Inference.
            rf"GPU Compute Time: min = {_F} ms, max = {_F} ms, .*?median = {_F} ms": self._compute_time,
            r"=== Profile \((\d{1,15}) iterations": lambda count: setattr(self, "_iterations", int(count)),
        }
        # These count only under a logger's level, in a log that is known to be TensorRT's.
        common: dict[str, Callable[..., object]] = {
            r"Model: +(\S.*)": self._model,
            r"Load engine: \S": lambda: setattr(self._now, "loaded", True),
            r"CUDA Graph: (En|Dis)abled": lambda word: setattr(self._now, "cuda_graph", word == "En"),
            r"TensorRT version: (\S+)": lambda version: setattr(self._now, "version", version),
            r"Precision: (FP32\S*|Strongly Typed)": lambda names: setattr(self._now, "precisions", names),
            r"BuilderOptimizationLevel: (-?\d)": lambda level: setattr(self._now, "level", int(level)),
            r"Selected Device: (.+)": lambda name: setattr(self._now.hardware, "device", name),
            r"SMs: (\d{1,9})$": lambda count: setattr(self._now.hardware, "units", int(count)),
            r"Compute Capability: (\d\d?)\.(\d)": lambda major, minor: setattr(self._now, "capability", major + minor),
            rf"Input inference shape ?: (.+)={_SHAPE}$": self._shape,
            rf"(?:Created input|Input) binding for (.+) with dimensions {_SHAPE}": self._shape,
            r"Timing trace has (\d{1,15}) queries": lambda count: setattr(self._now, "queries", int(count)),
            r"(Layer\s+)?Time ?\(ms\)\s+Avg": self._table_begins,
        }
        self._distinctive = [(re.compile(pattern), action) for pattern, action in distinctive.items()]
        self._common = [(re.compile(pattern), action) for pattern, action in common.items()]

    def read(self, line: str, is_last: bool = False) -> bool:
        """Reads one line, and returns whether it was understood."""
        self._now.lines += self.recognised or is_marked(line)
        if frame := _FRAME.search(line):
            self.recognised = True
            self._frame(*frame.groups())
            return True
        if is_last and _ENDS_IN_FIGURE.search(line):  # a log that was cut off may end in the first digits of a number
            return False
        message = message_in(line)
        self.recognised |= message.is_marked
        if self._table_row(message.text) or self._apply_rules(message):
            understood = True
        elif self.recognised and (layer := _ENGINE_LAYER.search(line)):
            self._now.engine.add_layer(Layer(layer[2], layer[1], tactic_id(layer[3]), layer[4]))
            understood = True
        else:
            if message.level in ERROR_LEVELS and message.text and (message.is_marked or self._is_unframed_build):
                self._now.error = self._now.error or message.text
            understood = self.recognised and bool(_REDUNDANT.match(message.text))
        # Polygraphy's [V] is TensorRT's INFO, so only TensorRT's own prefix shows a verbose log.
        self._now.verbose |= message.is_marked and message.level == "V"
        return understood

    def pass_over(self, line: str) -> None:
        """Notes a line that no reader understood."""
        message, now = message_in(line), self._now
        if not self._has_ended:
            now.unread.note(message.text)
        elif message.is_marked:
            self._builds[-1].unread.note(message.text)

    def finish(self) -> list[Build]:
        """Ends the last build, and returns the builds."""
        self._next()
        return self._builds

    @property
    def _has_ended(self) -> bool:
        """Whether trtexec has printed PASSED or FAILED, and nothing has begun since."""
        return bool(self._builds) and self._builds[-1].passed is not None and not self._now.has_begun

    @property
    def _is_unframed_build(self) -> bool:
        """Whether a program other than trtexec has begun a build. Only then may a line with any prefix be its error."""
        return self._now.command is None and bool(self._now.model or self._now.building)

    def _table_row(self, text: str) -> bool:
        if not self._row:
            return False
        row = self._row.fullmatch(text)
        if not row:
            if _SOME_ROW.search(text):
                self._now.unread.add(text)
            return False
        numbers, name = row.groups() if self._row is _ROW_NAME_LAST else reversed(row.groups())
        if name == "Total":
            self._row = None
        else:
            # The mean has too few digits in early versions.
            total, mean = map(float, numbers.split()[:2])
            self._now.engine.add_time(name, total / self._iterations if self._iterations else mean)
        return True

    def _apply_rules(self, message: Message) -> bool:
        for pattern, action in self._distinctive:
            if found := pattern.match(message.text):
                self.recognised = True
                return action(*found.groups()) is not False
        if message.level and self.recognised:
            for pattern, action in self._common:
                if found := pattern.match(message.text):
                    action(*found.groups())
                    return True
        return False

    def _next(self) -> None:
        if self._now.has_begun:
            if len(self._builds) < MAX_COMPILES:
                self._builds.append(self._now)
            else:
                self.dropped += 1
            self._now, self._row = Build(self._now.tactics.room), None

    def _frame(self, word: str, version: str | None, command: str) -> None:
        """Handles the `&&&&` lines with which trtexec begins and ends a command."""
        if word == "RUNNING":
            self._next()
            self._now.unread = Unread()  # what came before was another program's
        now = self._now
        now.command, now.version = now.command or command, now.version or version
        if word != "RUNNING":
            now.passed = word == "PASSED"
            self._next()

    def _build_begins(self) -> None:
        """Starts a new build if the last is over. A Python program may build several engines with no `&&&&` lines."""
        if self._now.command is None and self._now.builder_ended:
            self._next()

    def _building(self) -> Build:
        """Returns the current build, and clears its error: the builder has continued, so that was not fatal."""
        self._now.building, self._now.error = True, None
        return self._now

    def _tactics(self, method: str) -> Callable[..., object]:
        """Returns a rule's action that calls this method of the current build's Tactics."""
        return lambda *groups: getattr(self._building().tactics, method)(*groups)

    def _number(self, name: str) -> Callable[[str], None]:
        return lambda text: setattr(self._now, name, float(text))

    def _model(self, path: str) -> None:
        self._build_begins()
        self._now.model = path

    def _constructed(self, name: str, seconds: str) -> None:
        self._build_begins()
        self._building().phases.constructed(name, float(seconds))
        self._now.verbose = True

    def _cache_loaded(self) -> None:
        self._build_begins()
        self._now.cache = "warm"

    def _built_by_provider(self, milliseconds: str) -> None:
        """Reads an engine's build time as ONNX Runtime's provider logs it with `trt_detailed_build_log`."""
        if self._now.built_s is not None:
            self._next()
        self._now.built_s = float(milliseconds) / 1e3

    def _polygraphy_version(self, version: str) -> None:
        self._build_begins()
        self._now.version = version

    def _polygraphy_builds(self) -> None:
        version = self._now.version
        self._build_begins()
        now = self._building()
        now.by_polygraphy, now.version = True, version

    def _builder_flags(self, flags: str) -> None:
        self._now.builder_flags = re.findall(r"\w+", flags.lower())

    def _polygraphy_timed(self, milliseconds: str) -> None:
        if self._now.latency_ms is not None:
            self._next()
        self._now.by_polygraphy, self._now.latency_ms = True, float(milliseconds)

    def _compute_time(self, least: str, most: str, median: str) -> None:
        if self._now.latency_ms is not None and self._now.command is None:
            self._next()
        self._now.latency_ms, self._now.latency_range = float(median), (float(least), float(most))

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
