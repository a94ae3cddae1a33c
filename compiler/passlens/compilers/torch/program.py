"""Drives a model in PyTorch's process through its compile and its measurements, and records them."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from passlens.compilers import log_text
from passlens.compilers.torch import profiler, settings
from passlens.compilers.torch.layers import Matches, Node, name_merged_matmuls
from passlens.compilers.torch.records import Records
from passlens.compilers.torch.saved import cache_state, not_recorded
from passlens.compilers.torch.subjects import Subject
from passlens.compilers.torch.trace import Process, Texts
from passlens.compilers.torch.tuning import Timed
from passlens.errors import CompilerError
from passlens.ir.types import Array, DType, Shape, TensorType
from passlens.measure.cpu_load import LoadWatch
from passlens.measure.timing import measure_latency, samples_beside
from passlens.options import Options
from passlens.profile.events import ArtifactStored, ProblemFound, RunUpdated
from passlens.profile.record import MEASURE_LANE, Stage
from passlens.profile.record.capabilities import TORCH
from passlens.profile.recorder import Recorder
from passlens.system.processes import usable_cores
from passlens.system.script_process import ScriptProcess

_POLL_S = 0.5
_WITHOUT_GRAPH = dataclasses.replace(TORCH, latency_method="device events around a call from Python")


class _Choices(msgspec.Struct):
    operator: str
    shapes: str
    timed: list[Timed]


class _Observed(msgspec.Struct):
    """What the script saw of a compile."""

    ended: float  # in seconds since 1970
    nodes: dict[str, list[Node]]  # by compile id
    choices: list[_Choices]
    configs: dict[str, list[Timed]]  # by the file of the Triton kernel


class TorchProgram:
    """A PyTorch model in another process. After `compile`, it can be verified and timed as a Runnable."""

    def __init__(self, process: ScriptProcess, recorder: Recorder, folder: Path) -> None:
        self._process, self._recorder, self._folder = process, recorder, folder
        self.inputs: dict[str, TensorType] = {}
        self._outputs: Mapping[str, Any] = {}  # their NumPy types
        self._matches: Matches = {}

    def load(self, loader: str, arguments: Mapping[str, Any], options: Options) -> None:
        """Loads the model onto the device, with the function `module:name` of PyTorch's process."""
        self._recorder.progress("loading the model in PyTorch")
        threads, on_gpu = options.threads or usable_cores(), not self._recorder.run.on_cpu
        self._process.call("load", loader=loader, arguments=arguments, on_gpu=on_gpu, threads=threads)

    def signature(self) -> dict[str, Any]:
        """Returns the model's `inputs` as fields of TensorInfo, the names of its `outputs`, and its default `sizes`."""
        return dict(self._process.call("signature"))

    def example(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """Returns valid inputs of these shapes."""
        return dict(zip(shapes, self._arrays_of("example", shapes=shapes), strict=True))

    def reference(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Returns the outputs of the model as it was loaded: uncompiled, and in its own precision."""
        return self._arrays_of("reference", **self._saved(inputs.values()))

    def compile(self, subject: Subject, options: Options) -> None:
        """Makes the first call, and reads its trace while it is being written."""
        self.inputs = {name: TensorType(DType(x.dtype.name), x.shape) for name, x in subject.inputs.items()}
        self._outputs = subject.outputs
        self._process.call("prepare", precision=options.precision, **self._saved(subject.inputs.values()))
        recorder, watch = self._recorder, LoadWatch()
        recorder.restart_clock()
        began = time.time()
        self._trace = trace = Process(0, Texts(), began)
        with ThreadPoolExecutor(1) as thread:
            call = thread.submit(self._process.call, "compile", options=settings.SETTINGS[options.mode].options)
            for entry in Records(self._follow(call)):
                if entry.process == trace.number or not trace.started:  # a builder logs a few events too
                    trace.number = entry.process
                    trace.read(entry)
        trace.finish()
        for artifact in trace.texts.by_id.items():
            recorder.emit(ArtifactStored(*artifact))
        recorder.emit(RunUpdated(spans=list(trace.timeline.spans()), frames=trace.frames))
        observed = msgspec.convert(call.result(), _Observed)
        self._record_compile(observed, watch)
        self._matches = subject.layers(observed.nodes)
        self._record_kernels([])

    def measure(self, subject: Subject) -> None:
        """Verifies and times the compiled model, and then times each kernel."""
        recorder = self._recorder
        is_graph = not recorder.run.on_cpu and self._process.call("capture")
        if not (is_graph or recorder.run.on_cpu):
            recorder.emit(RunUpdated(capabilities=_WITHOUT_GRAPH))
            recorder.warn("The model waits for the GPU, so it runs without a CUDA graph. The latency includes Python.")
        subject.assess(self)
        if is_graph:
            with recorder.span("time_without_graph", Stage.MEASURE, MEASURE_LANE):
                plain = measure_latency(lambda count: self._process.call("time", count=count, replayed=False))
            recorder.emit(RunUpdated(latency_without_graph=plain))
        with recorder.span("time_kernels", Stage.MEASURE, MEASURE_LANE):
            self._time_kernels()

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        results = self._arrays_of("run", **self._saved(inputs[name] for name in self.inputs))
        return {name: x.astype(dtype) for (name, dtype), x in zip(self._outputs.items(), results, strict=True)}

    def time(self, count: int) -> list[float]:
        return list(self._process.call("time", count=count))

    def _arrays_of(self, method: str, **arguments: object) -> list[Array]:
        """Calls a method of the script that saves arrays, and returns those."""
        self._process.call(method, outputs=str(path := self._folder / "outputs.npz"), **arguments)
        with np.load(path) as archive:
            return [archive[f"arr_{at}"] for at in range(len(archive))]

    def _saved(self, inputs: Iterable[Array]) -> dict[str, Any]:
        """Saves inputs for the script. A float type that plain NumPy lacks travels as float32."""
        arrays, path = list(inputs), self._folder / "inputs.npz"
        np.savez(path, *(x if x.dtype.isbuiltin == 1 else x.astype(np.float32) for x in arrays))
        return {"inputs": str(path), "types": [x.dtype.name for x in arrays]}

    def _follow(self, call: Future[Any]) -> Iterator[str]:
        """Yields the trace's text until the call has ended, and meanwhile records the spans so far."""
        path, place, is_over = None, 0, False
        while not is_over:
            is_over = bool(wait([call], _POLL_S).done)
            logs = (self._folder / settings.TRACE_FOLDER).glob("*.log")  # the builders may start small ones later
            if path := path or max(logs, key=os.path.getsize, default=None):
                with path.open("rb") as stream:
                    stream.seek(place)
                    written = stream.read()
                lines = written[: written.rfind(b"\n") + 1]
                place += len(lines)
                # Only the next line shows that a record has ended, so a pause in the writing must stand for one.
                yield lines.decode(errors="replace") if lines else "-\n"
            if not is_over and (spans := self._trace.spans_so_far(time.time())):
                self._recorder.emit(RunUpdated(spans=spans))
                self._recorder.progress(next(span.name for span in reversed(spans) if span.parent is None))

    def _record_compile(self, observed: _Observed, watch: LoadWatch) -> None:
        recorder, trace = self._recorder, self._trace
        if not trace.frames:
            raise CompilerError("torch.compile traced nothing. Check that TORCHDYNAMO_DISABLE is not set.")
        for graph in trace.kernels.graphs:
            name_merged_matmuls(graph.calls, observed.nodes.get(graph.frame, ()))
        for each in observed.choices:
            trace.kernels.add_timed_choices(each.operator, each.shapes, each.timed)
        for file, configs in observed.configs.items():
            trace.kernels.add_timed_configs(file, configs)
        trace.timeline.wait_until(observed.ended)
        spans = trace.timeline.spans()
        for _ in spans:
            recorder.span_id()  # the spans that follow must not take their ids
        recorder.emit(
            RunUpdated(
                spans=list(spans),
                compile_s=round(trace.timeline.seconds, 6),
                compile_disturbance=watch.disturbance(),
                tracing_s=round(trace.logging_s, 6),
                cache="warm" if cache_state(trace.frames) == "warm" else None,
                versions=trace.versions | recorder.run.versions,
                unknown=not_recorded(trace),
            )
        )
        for warning in trace.unread.warnings():
            recorder.warn(warning)

    def _time_kernels(self) -> None:
        recorder, path = self._recorder, self._folder / "profiler.json"
        recorder.progress("timing the kernels", timing_cpu=recorder.run.on_cpu)
        assert recorder.run.latency
        marks = {"step_mark": profiler.STEP_MARK, "node_mark": profiler.NODE_MARK}
        self._process.call("profile", count=1 + samples_beside(recorder.run.latency), path=str(path), **marks)
        timings = profiler.Timings(log_text.decoded(log_text.SavedFile(path, lambda _: None)))
        if timings.on_device or recorder.run.on_cpu:
            if shared := {frame for frame, _ in self._matches} & timings.repeated:
                self._matches = {key: nodes for key, nodes in self._matches.items() if key[0] not in shared}
                recorder.warn(
                    "Code after a graph break is shared by several layers, so its kernels count for no layer."
                )
            self._record_kernels(timings.calls)
        else:
            why = "torch.profiler recorded no kernel of the GPU; check that CUPTI can be loaded"
            recorder.emit(RunUpdated(unknown=recorder.run.unknown | {"kernel times": why}))

    def _record_kernels(self, executed: list[profiler.Executed]) -> None:
        recorder, matches = self._recorder, self._matches

        def nodes_of(frame: str, sources: list[str]) -> list[str]:
            return list(dict.fromkeys(node for source in sources for node in matches.get((frame, source), ())))

        problems, launches = self._trace.kernels.assemble(executed, nodes_of)
        for problem in problems:
            recorder.emit(ProblemFound(problem))
        recorder.emit(RunUpdated(launches=launches))
