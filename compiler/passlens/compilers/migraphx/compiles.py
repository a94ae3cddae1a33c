"""What a log has said about one compile, and the run that this makes."""

from __future__ import annotations

import re

from passlens.compilers.migraphx.nesting import PassTimes
from passlens.compilers.migraphx.tuning import Tuning
from passlens.profile.record import MAIN_LANE, Compiler, Hardware, Launch, ModelInfo, Problem, Run, RunState, Timing

_TRACE = "MIGRAPHX_TRACE_BENCHMARKING"
_MODEL = re.compile(r"[^\s/\\]+\.(?:onnx|mxr|pb|json|py)(?=\s|$)")
_MODEL_PATH = re.compile(rf"(?<!\S)\S*{_MODEL.pattern}")
_FLAG = re.compile(r"(?:^|\s)--?([a-z][\w-]*)=?(.*?)(?=\s--?[a-z]|$)")


class Compile:
    def __init__(self, room: int) -> None:
        self.passes, self.tuning = PassTimes(), Tuning(room)
        self.kernels: dict[str, tuple[float, int]] = {}  # milliseconds in all, and launches, by summary row
        self.version: str | None = None
        self.command: str | None = None
        self.model: str | None = None
        self.stated_s: float | None = None
        self.command_s: float | None = None
        self.latency_ms: float | None = None
        self.opened = self.closed = self.reporting = False
        self.lines = self.not_understood = 0

    @property
    def compiled(self) -> bool:
        """Whether the log has gone on to what follows a compile."""
        return self.closed or self.reporting or self.stated_s is not None or self.latency_ms is not None

    @property
    def has_figures(self) -> bool:
        return bool(self.passes.top or self.kernels or self.compiled or self.opened or self.tuning.problems())

    def to_run(self) -> Run:
        options = _options(self.command or "")
        mode = options.get("compile-mode") or ("exhaustive" if "exhaustive-tune" in options else "default")
        run = Run(mode if self.command else "unknown", "unknown", options, RunState.FINISHED)
        run.source = f"{self.not_understood:,} of {self.lines:,} lines not understood"
        run.command, run.command_s, run.cache = self.command, self.command_s, "unknown"
        run.compiler = Compiler("migraphx", self.version)
        run.versions = {"migraphx": self.version} if self.version else {}
        if model := _MODEL.search(self.model or self.command or ""):
            run.model = ModelInfo(model[0])
        if device := self.tuning.architecture:
            run.target, run.hardware = f"hip:{device[0]}", Hardware(*device)
        run.problems = self.tuning.problems()
        self._add_kernels(run)
        run.latency = Timing([[self.latency_ms * 1e3]]) if self.latency_ms else None
        run.verification.message = "a log holds no results to check"

        cut_off = self.opened and not self.closed and self.latency_ms is None
        unfinished = not self.compiled and (cut_off or self.passes.ends_early())
        run.spans = self.passes.spans(self.stated_s)
        summed = sum(span.seconds for span in run.spans if span.lane == MAIN_LANE and span.parent is None)
        run.compile_s = self.stated_s if self.stated_s is not None else None if unfinished else summed or None
        if cut_off or unfinished:
            run.state = RunState.CANCELLED
            run.error = f"the log ends before the {'compile' if unfinished else 'command'} does"
        run.unknown = self._unknown(run, summed)
        return run

    def _add_kernels(self, run: Run) -> None:
        """The report does not say which tuning problem a kernel came from, so each row stands alone."""
        for name, (milliseconds, count) in self.kernels.items():
            uses = count if count <= self.tuning.room else 1
            self.tuning.room -= uses
            run.problems.append(Problem(f"kernel {name}", name, "kernel", name, count))
            run.launches += [Launch(name, f"kernel {name}", time_us=milliseconds * 1e3 / uses) for _ in range(uses)]

    def _unknown(self, run: Run, summed: float) -> dict[str, str]:
        tuning, stated = self.tuning, self.stated_s
        lacking = {
            "compile time": run.compile_s is None and (run.error or "set MIGRAPHX_TIME_PASSES=1"),
            "pass times": not run.spans and "set MIGRAPHX_TIME_PASSES=1",
            "time outside passes": stated is None
            and run.compile_s
            and "the compile time is the sum of the passes; builds since May 2026 state it",
            "nesting of some passes": stated is not None
            and summed > stated * 1.01 + 0.001
            and "the passes add up to more than the stated compile time",
            "tuning problems": not tuning.counted and f"set {_TRACE}=2",
            "configs and their times": tuning.counted and not tuning.named and f"set {_TRACE}=2",
            f"{tuning.dropped:,} further candidates": tuning.dropped and "they exceed what one log may hold; split it",
            "compile time of each candidate": "no MIGraphX setting records it",
            "kernel times": not run.launches and "run `migraphx-driver perf`",
            "latency": not run.latency and "run `migraphx-driver perf`",
            "noise of the latency": run.latency and "a log holds one round of timing",
        }
        return {what: remedy for what, remedy in lacking.items() if isinstance(remedy, str)}


def _options(command: str) -> dict[str, str]:
    options = {name: value.strip() or "on" for name, value in _FLAG.findall(_MODEL_PATH.sub("", command))}
    if command:
        options["precision"] = next((name for name in ("fp16", "bf16", "int8", "fp8") if name in options), "native")
        options.pop(options["precision"], None)
    return options
