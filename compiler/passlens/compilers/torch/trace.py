"""Reads a TORCH_TRACE log. Each process that compiled something is one run."""

from __future__ import annotations

import datetime
import hashlib
import re
from collections.abc import Callable, Iterable

import msgspec

from passlens.compilers.log_runs import MAX_COMPILES
from passlens.compilers.torch import messages, output_code, tuning
from passlens.compilers.torch.kernels import Graph, Kernels
from passlens.compilers.torch.phases import Event, Nesting, Timeline
from passlens.compilers.torch.records import Record, Records, decode
from passlens.compilers.unread import Unread
from passlens.descriptions import torch_phases
from passlens.profile.record import Amount, Candidate, Count, Span
from passlens.profile.record.frames import CacheResult, Fallback, Frame

MAX_FRAMES = 5_000
_MAX_BREAKS = 20  # in one frame
_MAX_TEXTS = 32_000_000  # the characters of IR and source that are kept of one log
_FORWARD, _BACKWARD = "dynamo", "entire_backward_compile"
# The records that hold a graph, each with its phase and whether it is that phase's result.
_GRAPHS = {
    "dynamo_output_graph": (torch_phases.TRACE, True),
    "before_pre_grad_graph": (torch_phases.PRE_GRAD, False),
    "after_pre_grad_graph": (torch_phases.PRE_GRAD, True),
    "before_joint_graph": (torch_phases.JOINT, False),
    "after_joint_graph": (torch_phases.JOINT, True),
    "before_post_grad_graph": (torch_phases.POST_GRAD, False),
    "after_post_grad_graph": (torch_phases.POST_GRAD, True),
    "inductor_post_grad_graph": (torch_phases.POST_GRAD, True),
}
_GRAPH_NODE = re.compile(r'^ +\w+(?:: "[^"\n]*")? = [^;\n]*[( ]', re.MULTILINE)
_CACHE_EVENT = re.compile(r"(?:autograd|fx_graph)_cache_(hit|miss|bypass)")
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)*_at_(\d+)")
_SETTING = re.compile(r"^torch\._inductor\.config\.(max_autotune|max_autotune_gemm|triton\.cudagraphs) = True", re.M)
_GPU = re.compile(r"^# GPU Hardware Info: *\n# (.+?) : \d", re.MULTILINE)
_TARGET = re.compile(r"DeviceProperties\(type='(cuda|hip)'.*? cc='?(\w+)")


class _Details(msgspec.Struct):
    compile_id: str | None = None
    cache_bypass_reason: str | None = None
    autotune_shape: str = ""
    autotune_dtypes: str = ""
    autotune_choices_stats: str | None = None
    metadata: object = None


class _Event(msgspec.Struct):
    name: str
    ph: str
    ts: Amount  # microseconds since 1970
    args: _Details = msgspec.field(default_factory=_Details)


class _Metrics(msgspec.Struct):
    graph_op_count: Count | None = None
    guard_count: Count | None = None
    fail_type: str | None = None
    fail_reason: str | None = None
    structured_logging_overhead_us: Amount | None = None
    inductor_config: str | None = None
    pytorch_version: str | None = None
    triton_version: str | None = None
    cuda_version: str | None = None
    python_version: str | None = None
    co_name: str | None = None
    co_filename: str | None = None
    co_firstlineno: int | None = None


class _MetricsRecord(msgspec.Struct):
    compilation_metrics: _Metrics | None = None
    bwd_compilation_metrics: _Metrics | None = None


class Texts:
    """The graphs and sources of a log, by artifact id, as far as there is room for them."""

    def __init__(self) -> None:
        self.by_id: dict[str, str] = {}
        self.is_full = False
        self._size = 0

    def store(self, text: str) -> str | None:
        self.is_full = self.is_full or self._size + len(text) > _MAX_TEXTS
        if self.is_full or not text:
            return None
        text = messages.without_folders(text.encode(errors="replace").decode())
        artifact_id = hashlib.sha256(text.encode()).hexdigest()[:20]
        if artifact_id not in self.by_id:
            self.by_id[artifact_id] = text
            self._size += len(text)
        return artifact_id


class Process:
    """All that a trace says of one process."""

    def __init__(self, number: int, texts: Texts, began: float | None = None) -> None:
        """Takes the process's id. `began` is the start of a first call that was timed as a whole."""
        self.number, self.texts = number, texts
        self.timeline, self.kernels, self.unread = Timeline(began), Kernels(texts.store), Unread()
        self.frames: list[Frame] = []
        self.frames_dropped = 0
        self.rank: int | None = None
        self.started: str | None = None
        self.versions: dict[str, str] = {}
        self.settings: set[str] = set()  # those of Inductor's switches that tell the mode
        self.device: str | None = None
        self.target: str | None = None
        self.logging_s = 0.0  # what writing the trace cost, by PyTorch's own count
        self.unfinished: str | None = None  # the work in which the trace ends
        self._nesting = Nesting()
        self._frame: Frame | None = None  # the one that is being compiled
        self._functions: dict[str, tuple[str, str]] = {}  # each frame's name and place, by its number
        self._graphs: dict[tuple[torch_phases.Phase, bool], tuple[str | None, int | None]] = {}  # of this compile
        self._post_grad = ""
        self._graph: Graph | None = None  # the latest
        self._failed: list[Candidate] = []  # the choices that the next autotuning lost while building

    def read(self, record: Record) -> None:
        if record.kind in _GRAPHS:
            self._read_graph(record)
        elif reader := _READERS.get(record.kind):
            try:
                reader(self, record)
            except ValueError:
                self.unread.add(f"a record of the kind {record.kind}")

    def spans_so_far(self, time: float) -> list[Span]:
        """Returns the spans of a process that is still compiling."""
        return self.timeline.spans_with(self._nesting.so_far(time), time)

    def finish(self) -> None:
        """Ends what is still open when the trace ends."""
        if self._nesting.open:
            frame, innermost = self._frame, self._nesting.open[-1].name
            self.unfinished = f"compile {frame.label}, in {innermost}" if frame else innermost
        if event := self._nesting.cut():
            self._add_compile(event)

    def _read_event(self, record: Record) -> None:
        event = decode(record.indented, _Event)
        compile_id = None if event.args.compile_id == "None" else event.args.compile_id
        if event.ph == "B":
            if not self._nesting.open:
                self._begin_compile(record, event, compile_id)
            self._nesting.begin(event.name, compile_id, event.ts / 1e6)
        elif event.ph == "E":
            if outermost := self._nesting.end(event.name, compile_id, event.ts / 1e6):
                self._add_compile(outermost)
            self._read_autotuning(event)
        elif (found := _CACHE_EVENT.fullmatch(event.name)) and (frame := self._frame):
            # There are two caches. A hit in either spares the kernels' builds.
            frame.cache = min(CacheResult(found[1]), frame.cache or CacheResult.BYPASS, key=list(CacheResult).index)
            if event.args.cache_bypass_reason and not frame.bypass_reason:
                frame.bypass_reason = messages.brief(event.args.cache_bypass_reason)

    def _begin_compile(self, record: Record, event: _Event, compile_id: str | None) -> None:
        self.rank = record.rank if self.rank is None else self.rank
        if self.started is None and event.ts < 1e17:
            self.started = datetime.datetime.fromtimestamp(event.ts / 1e6, datetime.UTC).isoformat(timespec="seconds")
        if compile_id and event.name in (_FORWARD, _BACKWARD):
            self._frame = Frame(compile_id[:32], "unknown", is_backward=event.name == _BACKWARD)

    def _add_compile(self, event: Event) -> None:
        firsts = self.timeline.add(event)
        for (phase, is_result), (artifact, nodes) in self._graphs.items():
            if (span := firsts.get(phase)) and is_result:
                span.ir_after, span.nodes_after = artifact, nodes
            elif span:
                span.ir_before, span.nodes_before = artifact, nodes
        if (frame := self._frame) and len(self.frames) < MAX_FRAMES:
            frame.seconds = round(event.seconds, 6)
            frame.start = max(round(self.timeline.seconds - event.seconds, 6), 0.0)
            frame.function, frame.place = self._functions.get(frame.id.rpartition("/")[0], (frame.function, None))
            self.frames.append(frame)
        elif frame:
            self.frames_dropped += 1
        self._frame, self._graphs, self._post_grad = None, {}, ""

    def _read_autotuning(self, event: _Event) -> None:
        operator, _, step = event.name.rpartition("_template_")
        details = event.args
        if step == "precompiling":
            self._failed = (
                tuning.failed_choices(operator, details.metadata) if isinstance(details.metadata, str) else []
            )
        elif step == "autotuning":
            timed = tuning.summarised_choices(details.autotune_choices_stats) if details.autotune_choices_stats else []
            shapes, dtypes = map(messages.brief, (details.autotune_shape, details.autotune_dtypes))
            self.kernels.add_tuning(tuning.Tuning(operator, shapes, dtypes, timed + self._failed))
            self._failed = []

    def _read_metrics(self, record: Record) -> None:
        both = decode(record.header, _MetricsRecord)
        if (metrics := both.compilation_metrics or both.bwd_compilation_metrics) is None:
            return
        python = (metrics.python_version or "").partition(" ")[0]
        versions = metrics.pytorch_version, metrics.triton_version, metrics.cuda_version, python
        self.versions = {name: v for name, v in zip(("torch", "triton", "cuda", "python"), versions, strict=True) if v}
        self.settings.update(
            re.findall(r'"(freezing|max_autotune|max_autotune_gemm)": true', metrics.inductor_config or "")
        )
        if not (frame := self._frame) or (frame.is_backward and frame.seconds):
            return
        frame.ops, frame.guards = metrics.graph_op_count, metrics.guard_count
        if not frame.is_backward:
            self.logging_s += (metrics.structured_logging_overhead_us or 0.0) / 1e6
        if metrics.co_name and len(self._functions) < MAX_FRAMES:
            resumed = _RESUMED.fullmatch(name := messages.brief(metrics.co_name))
            place = messages.brief(f"{metrics.co_filename}:{metrics.co_firstlineno}")
            self._functions[frame.id.rpartition("/")[0]] = (
                f"{resumed[1]}, after line {resumed[2]}" if resumed else name,
                place,
            )
        if metrics.fail_type:
            frame.error = messages.failure(metrics.fail_type, metrics.fail_reason or "")
            frame.fallback = _fallback(metrics.fail_type, frame)

    def _read_break(self, record: Record) -> None:
        found = messages.graph_break(record.payload)
        # Dynamo reports a break again when it retraces the frame up to it.
        if (frame := self._frame) and found not in frame.breaks and len(frame.breaks) < _MAX_BREAKS:
            frame.breaks.append(found)

    def _read_recompile(self, record: Record) -> None:
        if self._frame:
            self._frame.recompile_reason = messages.recompile_reason(record.payload)

    def _read_graph(self, record: Record) -> None:
        key = _GRAPHS[record.kind]
        if key == (torch_phases.POST_GRAD, True):
            self._post_grad = record.indented.replace("\n\t", "\n")
        if key not in self._graphs and not self.timeline.is_full:
            text = record.payload
            self._graphs[key] = self.texts.store(text), len(_GRAPH_NODE.findall(text))

    def _read_settings(self, record: Record) -> None:
        text = record.payload
        self.settings.update(_SETTING.findall(text))
        if found := _GPU.search(text):
            self.device = messages.brief(found[1])

    def _read_code(self, record: Record) -> None:
        self._graph = None
        if self.kernels.is_full:
            return
        text, frame = record.payload, self._frame or Frame("", "")
        self._graph = self.kernels.add_graph(frame.id, frame.is_backward, *output_code.read_module(text))
        self._graphs.setdefault((torch_phases.GENERATE, True), (self.texts.store(text), None))
        if found := _TARGET.search(text):
            self.target = f"cuda:sm_{found[2]}" if found[1] == "cuda" else f"hip:{found[2]}"
        elif self.target in (None, "cpu"):
            self.target = "cuda" if re.search(r"empty_strided_cuda\(", text) else "cpu"

    def _read_provenance(self, record: Record) -> None:
        if self._graph and record.indented.strip():
            output_code.add_provenance(self._graph.calls, record.indented, self._post_grad)

    def _read_builds(self, record: Record) -> None:
        if self._graph:
            for name, info in decode(record.indented, dict[str, tuning.KernelInfo]).items():
                self.kernels.add_build(self._graph, name, info)


_READERS: dict[str, Callable[[Process, Record], None]] = {
    "chromium_event": Process._read_event,
    "compilation_metrics": Process._read_metrics,
    "bwd_compilation_metrics": Process._read_metrics,
    "dynamo_graph_break_reason": Process._read_break,
    "recompile_reasons": Process._read_recompile,
    "fx_graph_runnable": Process._read_settings,
    "inductor_output_code": Process._read_code,
    "inductor_provenance_tracking_node_mappings": Process._read_provenance,
    "triton_kernel_info": Process._read_builds,
}


def _fallback(exception: str, frame: Frame) -> Fallback:
    if re.search("recompile.?limit|cache.?(size.?)?limit", f"{exception} {frame.error}", re.IGNORECASE):
        return Fallback.RECOMPILE_LIMIT
    return Fallback.UNTRACEABLE if frame.breaks or exception == "Unsupported" else Fallback.ERROR


class Trace:
    """The processes of one saved log."""

    def __init__(self, blocks: Iterable[str], texts: Texts) -> None:
        processes: dict[int, Process] = {}
        records = Records(blocks)
        for record in records:
            if record.process not in processes and len(processes) < MAX_COMPILES:
                processes[record.process] = Process(record.process, texts)
            if process := processes.get(record.process):
                process.read(record)
        self.is_cut = records.is_cut
        for process in processes.values():
            process.finish()
        # A builder's process may log a few events too.
        self.processes = [process for process in processes.values() if process.frames]
