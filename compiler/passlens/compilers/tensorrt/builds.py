"""Collects what is known about one TensorRT build, or one run of a built engine, and turns it into a run."""

from __future__ import annotations

import dataclasses
import math
import re
import statistics

from passlens.compilers.tensorrt.engine import Engine
from passlens.compilers.tensorrt.phases import Phases
from passlens.compilers.tensorrt.tactics import Tactics
from passlens.compilers.unread import Unread
from passlens.options import Mode
from passlens.profile.record import (
    BEFORE_LANE,
    Capabilities,
    Compiler,
    Hardware,
    ModelInfo,
    Run,
    RunState,
    Span,
    Stage,
    Timing,
)
from passlens.profile.record.capabilities import TENSORRT

_DEFAULT_LEVEL = 3
_FIRST_WITH_TF32 = 80  # a compute capability
_FIRST_WITH_CUDA_GRAPH = 11  # the version from which trtexec uses one by default
_PRECISION_FLAGS = ("fp16", "bf16", "int8", "fp8", "int4")
_FLAG = re.compile(r"(?<!\S)--(\w+)(?:=(\S+))?")
_FILE_FLAGS = re.compile(r"onnx|loadEngine|saveEngine|export\w+|dump\w+|verbose|separateProfileRun")
_OTHER_LOG = "open the log of the engine's build"
_PROFILING = "add --dumpProfile --separateProfileRun to trtexec"


class Build:
    """Everything that has been read about one build. `room` is how many more candidates may be kept."""

    def __init__(self, room: int) -> None:
        self.phases, self.tactics, self.engine = Phases(), Tactics(room), Engine()
        self.command: str | None = None
        self.version: str | None = None
        self.model: str | None = None
        self.hardware = Hardware()
        self.capability: str | None = None
        self.level: int | None = None
        self.precisions: str | None = None
        self.builder_flags: list[str] | None = None  # as Polygraphy lists them, in lower case
        self.cuda_graph: bool | None = None
        self.loaded = self.by_polygraphy = False
        self.shapes: dict[str, list[int]] = {}
        self.cache = "unknown"
        self.parse_s: float | None = None
        self.built_s: float | None = None
        self.latency_ms: float | None = None
        self.latency_range: tuple[float, float] | None = None  # the minimum and the maximum
        self.queries: int | None = None  # the inferences that were timed, after the warm-up
        self.samples_ms: list[float] = []  # the time of each inference, from --exportTimes
        self.error: str | None = None  # the first error
        self.passed: bool | None = None  # whether trtexec ended with PASSED or FAILED
        self.building = self.verbose = False  # whether the builder has printed anything, and at that level
        self.summed_up = False  # whether it has stated its peak memory, as it does once, near the end
        self.lines = 0
        self.unread = Unread()

    @property
    def builder_ended(self) -> bool:
        """Whether the build is over. TensorRT 8 prints the end of its last phase only in a verbose log."""
        return self.built_s is not None or not self.phases.under_way or (self.summed_up and not self.verbose)

    @property
    def has_begun(self) -> bool:
        """Whether the log has given this build's command, progress, error or any measurement."""
        measured = self.latency_ms is not None or self.samples_ms or self.engine.times or self.engine.layers
        return bool(self.command or self.building or self.built_s is not None or self.error or measured)

    @property
    def _is_loaded(self) -> bool:
        """Whether it ran an engine that was built earlier. trtexec then still prints its defaults for a build."""
        return self.loaded or "--loadEngine" in (self.command or "")

    @property
    def _tool(self) -> str:
        return "Polygraphy" if self.by_polygraphy else "trtexec"

    def absorb(self, export: Build) -> bool:
        """Adds the figures of an export, unless it is clearly of another run. Returns whether it did."""
        if not export.samples_ms:
            return self.engine.absorb(export.engine)
        samples = export.samples_ms[-self.queries :] if self.queries else export.samples_ms  # without the warm-up
        least, most = self.latency_range or (0.0, math.inf)
        if self.samples_ms or self.by_polygraphy or not least <= statistics.median(samples) <= most:
            return False
        self.samples_ms = samples
        return True

    def to_run(self) -> Run:
        mode, setting = self._mode()
        run = Run(mode, f"cuda:sm_{self.capability}" if self.capability else "cuda", self._options(), cache=self.cache)
        run.command, run.compiler = self.command, Compiler("tensorrt", self.version, setting)
        run.capabilities = self._capabilities()
        run.versions = {"tensorrt": self.version} if self.version else {}
        run.model = ModelInfo(re.split(r"[/\\]", self.model)[-1]) if self.model else None
        run.hardware = self.hardware if self.hardware.device else None
        run.shapes = self.shapes or None
        run.problems, run.launches = self.engine.kernels(self.tactics.problems())
        run.latency = self._latency()
        run.verification.message = (
            "Polygraphy's comparison is not read" if self.by_polygraphy else "trtexec checks no results"
        )
        run.spans = self.phases.spans()
        if self.parse_s is not None:
            run.spans.append(Span(len(run.spans), None, BEFORE_LANE, "parsing", Stage.LOAD, 0.0, self.parse_s))
        run.state, run.error = self._ending()
        if self.built_s is not None:
            run.compile_s = self.built_s
        elif self.command is None and not self.by_polygraphy and not self.phases.under_way:
            run.compile_s = self.phases.seconds
        run.unknown = self._unknown(run)
        run.warnings = self.unread.warnings()
        flags = dict(_FLAG.findall(self.command or ""))
        if self.samples_ms and flags.keys() & {"dumpProfile", "exportProfile"} and not self.latency_ms:
            run.warnings.append("The latency may include the layer profiler's waits. Add --separateProfileRun.")
        return run

    def _latency(self) -> Timing | None:
        """Returns the latency from the exported samples, or from the log's median if some samples are missing."""
        if self.samples_ms and not (self.latency_ms and len(self.samples_ms) < (self.queries or 0)):
            return Timing([[sample * 1e3 for sample in self.samples_ms]])
        return Timing([[self.latency_ms * 1e3]]) if self.latency_ms else None

    def _uses_cuda_graph(self) -> bool:
        if self.cuda_graph is not None:
            return self.cuda_graph
        # A version is `11.0.0`, or `110000` in the line that frames the command.
        major = re.match(r"\d+(?=\.)|\d\d(?=\d{4}$)", self.version or "")
        by_default = self.command and major and int(major[0]) >= _FIRST_WITH_CUDA_GRAPH
        command = self.command or ""
        return "--useCudaGraph" in command or bool(by_default and "--noCudaGraph" not in command)

    def _capabilities(self) -> Capabilities:
        if self.by_polygraphy:
            return dataclasses.replace(TENSORRT, latency_method="Polygraphy, as a mean on the host's clock with copies")
        if self._uses_cuda_graph():
            method = "trtexec, with device events around a CUDA graph and its own inputs"
            return dataclasses.replace(TENSORRT, latency_method=method)
        return TENSORRT

    def _mode(self) -> tuple[str, str | None]:
        if self._is_loaded or (self.level is None and not (self.command and self.building)):
            return "unknown", None
        if self.level is None:  # before 8.6
            return Mode.BALANCED.value, "its default tuning"
        level = _DEFAULT_LEVEL if self.level < 0 else self.level
        mode = Mode.EAGER if level < _DEFAULT_LEVEL else Mode.MAX if level > _DEFAULT_LEVEL else Mode.BALANCED
        return mode.value, f"builder optimization level {level}"

    def _options(self) -> dict[str, str]:
        flags = _FLAG.findall(self.command or "")
        options = {name: value or "on" for name, value in flags if not _FILE_FLAGS.fullmatch(name)}
        if self._uses_cuda_graph():
            options["useCudaGraph"] = "on"
        if self.builder_flags is not None:
            enabled, uses_tf32 = self.builder_flags, "tf32" in self.builder_flags
        elif self.precisions and not self._is_loaded:
            enabled = self.precisions.lower().split("+")  # a strongly typed network has the types of its file
            uses_tf32 = int(self.capability or 0) >= _FIRST_WITH_TF32 and "noTF32" not in options
        else:
            return options
        low = [name for name in _PRECISION_FLAGS if name in enabled]
        precision = "+".join(low) or ("tf32" if uses_tf32 else "native")
        return {name: value for name, value in options.items() if name not in low} | {"precision": precision}

    def _ending(self) -> tuple[RunState, str | None]:
        states_time = self.command is not None or self.by_polygraphy
        unfinished = self.building and self.built_s is None and (states_time or not self.builder_ended)
        nothing_built = unfinished or not (self.building or self.built_s or self.latency_ms or self.engine.times)
        if self.passed is False or (self.error and self.passed is None and nothing_built):
            return RunState.FAILED, f"TensorRT stopped with: {self.error}" if self.error else "trtexec failed"
        if self.passed is None and unfinished:
            return RunState.CANCELLED, "the log ends before the build does"
        if self.passed is None and self.command:
            return RunState.CANCELLED, "the log ends before the command does"
        return RunState.FINISHED, None

    def _unknown(self, run: Run) -> dict[str, str]:
        """Returns each figure that the log lacks, with how to record it."""
        verbose = "add --verbose to trtexec, or build with trt.Logger.VERBOSE"
        if self.by_polygraphy:
            verbose = "add -vv to polygraphy"
        cut_short = {RunState.FAILED: "the run failed first", RunState.CANCELLED: run.error}.get(run.state)
        unknown = {}
        if not self.building and self.built_s is None:
            unknown["compile time"] = cut_short or _OTHER_LOG
        elif run.compile_s is None:
            unknown["compile time"] = cut_short or verbose
        elif self.built_s is None:
            unknown["time outside phases"] = "the compile time is the sum of the phases; trtexec states it"
        if self._is_loaded:
            unknown["precision and optimization level"] = _OTHER_LOG
        if not (self.building and self.verbose):
            unknown["tuning problems"] = verbose if self.building else _OTHER_LOG
        if self.building:
            unknown["compile time of each candidate"] = "no TensorRT setting records it"
        if self.tactics.dropped:
            unknown[f"{self.tactics.dropped:,} further candidates"] = "too many for one log"
        if self.engine.dropped:
            unknown[f"the times of {self.engine.dropped:,} further layers"] = "too many for one log"
        if not self.engine.times:
            unknown["kernel times"] = (
                cut_short or f"{_PROFILING}, or open the file of --exportProfile together with this one"
            )
        if run.launches and not self.engine.metadata:
            unknown["the ONNX nodes of generated kernels"] = (
                "open the file of --exportLayerInfo --profilingVerbosity=detailed together with this one"
            )
        if run.latency:
            unknown["noise of the latency"] = f"{self._tool} reports one round of timing"
        elif self.engine.times and self.command:
            unknown["latency"] = cut_short or "add --separateProfileRun to trtexec"
        else:
            unknown["latency"] = cut_short or "open the log of a trtexec run without --skipInference"
        return unknown
