"""Collects what a log says about one MIGraphX compile, and turns it into a run."""

from __future__ import annotations

import datetime

from passlens.compilers.migraphx.command import MODEL, TIME_PASSES, TRACE, Command, parse_command
from passlens.compilers.migraphx.nesting import PassTimes
from passlens.compilers.migraphx.report import Report
from passlens.compilers.migraphx.tuning import Tuning
from passlens.compilers.unread import Unread
from passlens.profile.record import (
    BEFORE_LANE,
    Compiler,
    Hardware,
    ModelInfo,
    Run,
    RunState,
    Span,
    Stage,
    Timing,
    Verdict,
    Verification,
)
from passlens.profile.record.capabilities import MIGRAPHX

_REFERENCE = "MIGraphX's reference target (migraphx-driver verify)"
_PROVIDER = "as ONNX Runtime's provider"
_MAX_REMARKS = 8


class Compile:
    """Everything that has been read about one compile. `room` is how many more candidates and launches may be kept."""

    def __init__(self, room: int) -> None:
        self.passes, self.tuning, self.report = PassTimes(), Tuning(room), Report()
        self.before: dict[str, float] = {}  # the seconds of each step before the compile, by name
        self.version: str | None = None
        self.command: str | None = None
        self.variables: dict[str, str] = {}  # those that the driver says it used
        self.unused_variables: set[str] = set()
        self.model: str | None = None
        self.shapes: dict[str, list[int]] = {}
        self.stated_s: float | None = None
        self.command_s: float | None = None
        self.latency_ms: float | None = None
        self.verdict = Verdict.NOT_RUN
        self.verdict_remarks: list[str] = []
        self.fatal_error: str | None = None
        self.pass_error: str | None = None  # fatal only if nothing follows it: the tuner catches a candidate's
        self.opened = self.closed = False  # whether the lines that begin and end a command were seen
        self.quantising = self.verifying = self.reporting = self.precompiled = False
        self.by_provider = False  # whether ONNX Runtime's provider asked for it
        self.began: datetime.datetime | None = None  # the timestamp of that provider's first line
        self.batch = 1
        self.overlapped = False  # it overlapped another compile of ONNX Runtime's provider
        self.lines = self.not_understood = 0
        self.unread = Unread()

    @property
    def compiled(self) -> bool:
        """Whether the log has gone on to what follows a compile."""
        if self.closed or self.reporting or self.verdict is not Verdict.NOT_RUN:
            return True
        return self.stated_s is not None or self.latency_ms is not None

    @property
    def has_begun(self) -> bool:
        """Whether the log has given this compile's start, passes, tuning, end or error."""
        begun = self.opened or self.by_provider or self.passes.top or self.tuning.begun
        return bool(begun or self.compiled or self.fatal_error)

    @property
    def preparing(self) -> bool:
        """Whether the passes so far only prepare a compile, by quantising, calibrating or building a reference."""
        return self.quantising or not self.passes.is_pipeline or (self.verifying and self.passes.target == "ref")

    @property
    def _begins_late(self) -> bool:
        return self.passes.lacks_start and not self.opened

    def move_before_compile(self) -> None:
        """Moves the passes so far to `before`, since MIGraphX leaves such preparation out of its compile time."""
        if self.passes.top:
            name = "the reference's compile" if self.passes.target == "ref" and self.verifying else "quantising"
            self.before[name] = self.before.get(name, 0.0) + self.passes.seconds
        self.passes, self.tuning = PassTimes(), Tuning(self.tuning.room)

    def remark(self, text: str) -> None:
        if len(self.verdict_remarks) < _MAX_REMARKS:
            self.verdict_remarks.append(text)

    def to_run(self) -> Run:
        """Returns the run as far as the log has been read. Reading may continue afterwards."""
        command = parse_command(self.command, self.variables)
        run = Run(command.mode, self._target(command), command.options, cache="unknown", capabilities=MIGRAPHX)
        if self.batch > 1:
            run.options["batch"] = str(self.batch)
        run.command, run.command_s = self.command, self.command_s
        run.compiler = Compiler("migraphx", self.version, _PROVIDER if self.by_provider else command.setting)
        run.versions = {"migraphx": self.version} if self.version else {}
        read = MODEL.search(self.model or "")
        if name := read[0] if read else command.model:
            run.model = ModelInfo(name)
        run.shapes = self.shapes or command.shapes or None
        if self.tuning.architecture:
            run.hardware = Hardware(*self.tuning.architecture)
        kernels, run.launches = self.report.kernels(self.tuning.room)
        run.problems = [*self.tuning.problems(), *kernels]
        run.latency = Timing([[self.latency_ms * 1e3]]) if self.latency_ms else None
        run.verification = self._verification()
        run.spans = self._spans()
        run.state, run.error = self._ending()
        if self.stated_s is not None:
            run.compile_s = self.stated_s
        elif self._passes_are_whole() and not (self._begins_late or self.overlapped):
            run.compile_s = self.passes.seconds or None
        run.unknown = self._unknown(run)
        run.warnings = [*command.warnings, *self.unread.warnings()]
        return run

    def _target(self, command: Command) -> str:
        if self.tuning.architecture:
            return f"hip:{self.tuning.architecture[0]}"
        shown = "hip" if self.passes.target == "gpu" or self.by_provider else self.passes.target
        return command.target or shown or "unknown"

    def _spans(self) -> list[Span]:
        spans = self.passes.spans()
        for name, seconds in self.before.items():
            spans.append(Span(len(spans), None, BEFORE_LANE, name, Stage.LOAD, 0.0, seconds))
        return spans

    def _verification(self) -> Verification:
        if self.verdict is Verdict.NOT_RUN:
            return Verification(message="only `migraphx-driver verify` checks results")
        return Verification(self.verdict, _REFERENCE, "; ".join(self.verdict_remarks) or None)

    def _passes_are_whole(self) -> bool:
        if self.compiled:
            return not self.fatal_error or self.passes.ended
        return self.passes.ended and not self.preparing

    def _ending(self) -> tuple[RunState, str | None]:
        if error := self.fatal_error or (None if self.compiled else self.pass_error):
            return RunState.FAILED, f"MIGraphX stopped with: {error}"
        if not self.compiled and not self._passes_are_whole() and (self.opened or self.by_provider or self.passes.top):
            return RunState.CANCELLED, "the log ends before the compile does"
        if self.opened and not self.closed and self.latency_ms is None and self.verdict is Verdict.NOT_RUN:
            return RunState.CANCELLED, "the log ends before the command does"
        return RunState.FINISHED, None

    def _was_set(self, variable: str) -> bool:
        return variable in self.variables or variable in self.unused_variables

    def _remedy(self, run: Run, advice: str, variable: str | None = None) -> str:
        """Returns `advice` on recording a missing figure, or another reason if the command already followed it."""
        if run.state is RunState.FAILED:
            return "the run failed first"
        if variable and self.precompiled:
            return "the program was loaded already compiled"
        if variable and self._was_set(variable):
            return f"{variable} was set, and printed nothing"
        return advice

    def _unknown(self, run: Run) -> dict[str, str]:
        """Returns each figure that the log lacks, with how to record it."""
        tuning, unknown = self.tuning, {}
        for_passes = self._remedy(run, f"set {TIME_PASSES}=1", TIME_PASSES)
        if run.compile_s is None:
            if self.overlapped:
                unknown["compile time"] = "it overlaps another compile; create the sessions one at a time"
            elif run.state is RunState.CANCELLED and (self.passes.top or self.by_provider):
                unknown["compile time"] = "the log ends before the compile does"
            else:
                unknown["compile time"] = "the log begins after the compile does" if self._begins_late else for_passes
        elif self.stated_s is None:
            unknown["time outside passes"] = "the compile time is the sum of the passes; builds since May 2026 state it"
        elif self.passes.seconds > self.stated_s * 1.01 + 0.001:
            unknown["nesting of some passes"] = "the passes add up to more than the stated compile time"
        if not self.passes.top:
            unknown["pass times"] = for_passes
        if run.target not in ("ref", "cpu"):
            if not tuning.counted:
                unknown["tuning problems"] = self._remedy(run, f"set {TRACE}=2", TRACE)
            elif not tuning.named and any(len(problem.candidates) > 1 for problem in run.problems):
                unknown["configs and their times"] = f"set {TRACE}=2"
            unknown["compile time of each candidate"] = "no MIGraphX setting records it"
        if tuning.dropped:
            unknown[f"{tuning.dropped:,} further candidates"] = "too many for one log; split the log"
        if not run.launches:
            unknown["kernel times"] = self._remedy(run, "run `migraphx-driver perf`")
        elif not any(launch.onnx_nodes for launch in run.launches):
            unknown["the kernels' ONNX nodes"] = "`perf --debug-symbols` names them, in builds that have that flag"
        if run.latency:
            unknown["noise of the latency"] = "MIGraphX reports one round of timing"
        else:
            unknown["latency"] = self._remedy(run, "run `migraphx-driver perf`")
        return unknown
