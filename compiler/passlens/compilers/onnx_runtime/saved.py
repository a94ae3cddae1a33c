"""Reads the files that a user's own ONNX Runtime wrote: its profiler's JSON file, and its verbose log."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from passlens.compilers.log_runs import MAX_COMPILES, Runs
from passlens.compilers.log_text import last_stamp
from passlens.compilers.onnx_runtime.node_times import MAX_EVENTS, NodeTime, Trace
from passlens.compilers.onnx_runtime.providers import CPU, HOST_TIMES, short_name, traits_of
from passlens.compilers.onnx_runtime.session_log import LINE, SessionLog, Step, spans_of
from passlens.compilers.unread import Unread
from passlens.profile.record import Compiler, Launch, Problem, Run, RunState, Stage, Timing
from passlens.profile.record.capabilities import ONNX_RUNTIME
from passlens.profile.text import units

RECORDING = "ONNX Runtime's SessionOptions.enable_profiling = True"
_MAX_LINES = 50_000  # for the creation of one session
_OPENING = re.compile(r'\s*(?:\{\s*"traceEvents"\s*:\s*)?\[\s*\{')
_CATEGORY = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_CAPABILITIES = dataclasses.replace(
    ONNX_RUNTIME, latency_method="ONNX Runtime's profiler, on the host's clock and with its own overhead"
)
# Nodes that ONNX Runtime adds, or that stand for a provider's whole subgraph.
_INSERTED = re.compile(
    r"(?:Reorder(?:In|Out)put|Memcpy|gemm_(?:in|out)put_reshape)(?:_token)?(?:_\d+)?|Inserted\w*Cast_.*|\w+Provider_.*"
)
# What a rewrite adds to the name of a node that it replaces, or of that node's output.
_ADDED = re.compile(r"^fused |(?:(?:/+\w*(?:Fusion|Transformer)\w*)+/?|(?:_output_\d+\w*?)?_nchwc)(?:_token_\d+)?$")


def is_profile(head: str) -> bool:
    """Returns whether a file that begins with `head` was written by ONNX Runtime's profiler."""
    return bool(_OPENING.match(head) and _CATEGORY.search(head))


def read_profile(blocks: Iterable[str]) -> Runs:
    """Returns the one run of a profiler's file, or none if the file has no complete event."""
    trace, runs = Trace(blocks), Runs("ONNX Runtime profile", 1)
    times = trace.node_times()
    if not (times or trace.session or trace.inferences):
        return runs
    run = _new_run(each.node.provider for each in times)
    run.problems, run.launches = _kernels(times)
    run.latency = Timing([[each.length for each in trace.timed]]) if trace.timed else None
    steps: list[Step] = []
    for name, interval in sorted(trace.session.items(), key=lambda entry: entry[1]):
        start = steps[-1].end if steps else 0.0
        stage = Stage.LOAD if name.startswith("model_loading") else Stage.OPTIMISE
        steps.append(Step(name, stage, start, start + interval.length / 1e6))
    run.spans = list(spans_of(steps, itertools.count().__next__))
    run.compile_s = steps[-1].end if "session_initialization" in trace.session else None
    if not (trace.is_whole or trace.is_too_long):
        run.state, run.error = RunState.CANCELLED, "the file is cut short or damaged"
    run.unknown |= _unknown(run, trace)
    run.warnings = _warnings(run, trace)
    runs.add(run, units.counted(len(trace.inferences), "inference"))
    return runs


def _new_run(providers: Iterable[str]) -> Run:
    """Returns an empty run for the provider with the most nodes. The CPU's counts only if there is no other."""
    counts = Counter(filter(None, providers))
    main = next((name for name, _ in counts.most_common() if name != CPU), CPU if counts else None)
    run = Run("unknown", "unknown", state=RunState.FINISHED, cache="unknown", capabilities=_CAPABILITIES)
    if main:
        run.target, run.options = traits_of(main).platform or short_name(main), {"provider": short_name(main)}
    run.compiler = Compiler("onnxruntime", None, main)
    run.verification.message = "ONNX Runtime checks no results"
    run.unknown = {"tuning problems": "ONNX Runtime reports none"}
    return run


def _kernels(times: Sequence[NodeTime]) -> tuple[list[Problem], list[Launch]]:
    """Returns a problem and a launch for each node, under the name that the user will find in the file."""
    problems, launches, seen = [], [], Counter[str]()
    for node, description, time in times:
        seen[node.name] += 1
        name = node.name if seen[node.name] == 1 else f"{node.name} #{seen[node.name]}"
        nodes = _model_nodes(name, node.operator)
        label = f"{name}: {description}"
        problems.append(Problem(name, label, node.operator, node.operator, ops=[node.operator], onnx_nodes=nodes))
        launches.append(Launch(name, name, nodes, time, node.provider or None))
    return problems, launches


def _model_nodes(name: str, operator: str) -> list[str]:
    """Returns the model's node that a node of the optimised graph is named after, if there is one."""
    if _INSERTED.fullmatch(name):
        return []
    original = _ADDED.sub("", name) or name
    # A convolution in the CPU's blocked layout is named after the activation that it fused.
    return [f"{original} ({operator})" if "_nchwc" in name and operator not in original else original]


def _unknown(run: Run, trace: Trace) -> dict[str, str]:
    unknown = {}
    if run.compile_s is None:
        unknown["compile time"] = "the profile began after the session was created"
    else:
        unknown["time of each graph transformer"] = "open a log made with log_severity_level = 0"
    if not run.launches:
        unknown["kernel times"] = "run the session before end_profiling()"
    if trace.has_subgraphs:
        unknown["time by node inside subgraphs"] = "it counts in the node that runs the subgraph, such as If or Loop"
    if run.latency:
        unknown["noise of the latency"] = "a profile holds one round of timing"
    else:
        unknown["latency"] = "the file has no complete inference"
    if trace.is_too_long:
        unknown["later inferences"] = f"only the first {MAX_EVENTS:,} events are read"
    return unknown


def _warnings(run: Run, trace: Trace) -> list[str]:
    warnings = trace.unread.warnings()
    if len(trace.inferences) == 1:
        warnings.append("The times are those of one inference, warm-up included. Run the session several times.")
    if run.launches and not trace.inferences:
        warnings.append("No inference is complete, so some nodes may be missing and the times include the warm-up.")
    if trace.shapes_vary:
        lengths = sorted(each.length for each in trace.timed)
        took = f" and took {units.microseconds(lengths[0])} to {units.microseconds(lengths[-1])}" if lengths else ""
        warnings.append(f"The inferences had different shapes{took}. Each time is a median over all of them.")
    if run.launches and not run.on_cpu:
        if not trace.has_device_times:
            warnings.append(HOST_TIMES)
        if len(trace.inferences) > 1 and (first_s := trace.inferences[0].length / 1e6) > (run.compile_s or 0.0):
            warnings.append(
                f"The first inference took {units.seconds(first_s)}, which no figure here includes. "
                "A GPU provider may build and tune in it."
            )
    return warnings


class LogReader:
    """Reads a verbose log line by line, and makes a run for each session whose initialisation it shows."""

    def __init__(self) -> None:
        self._runs = Runs("ONNX Runtime log", MAX_COMPILES)
        self._lines: list[str] = []  # of the open session
        self._began: datetime.datetime | None = None
        self._ended: datetime.datetime | None = None
        self._unread = Unread()

    def read(self, line: str) -> bool:
        """Returns whether the line begins or ends a session's initialisation."""
        found = LINE.search(line) if ":onnxruntime:" in line else None
        if not found:
            return False
        if begins := found[4].startswith("Initializing session"):
            self._close()
            self._began = last_stamp(found[1])
        if self._began is None or self._ended:
            return False
        if len(self._lines) < _MAX_LINES:
            self._lines.append(line)
        if ends := found[4].startswith("Session successfully initialized"):
            self._ended = last_stamp(found[1])
        return begins or ends

    def pass_over(self, line: str) -> None:
        """Notes a line that no reader understood."""
        self._unread.note(line)

    def finish(self) -> Runs:
        self._close()
        return self._runs

    def _close(self) -> None:
        if self._began is None:
            return
        end = self._ended or last_stamp(self._lines[-1]) or self._began
        seconds = max((end - self._began).total_seconds(), 0.0)
        log = SessionLog(self._lines, self._began, seconds)
        run = _new_run(log.placed)
        run.capabilities = dataclasses.replace(run.capabilities, compile_covers="initialising the session")
        run.spans = list(spans_of(log.steps[1:], itertools.count().__next__))  # no line shows the model's loading
        if self._ended:
            run.compile_s = seconds
        else:
            run.state, run.error = RunState.CANCELLED, "the log ends before the session is created"
            run.unknown["compile time"] = run.error
        run.unknown |= dict.fromkeys(["kernel times", "latency"], f"open the file of {RECORDING}")
        run.warnings = self._unread.warnings()
        self._runs.add(run)
        self._lines, self._began, self._ended, self._unread = [], None, None, Unread()
