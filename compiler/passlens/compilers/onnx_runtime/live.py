"""Profiles ONNX Runtime. Making a session is its compile, and its optimisation levels are its modes."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from passlens.compilers import preparation
from passlens.compilers.base import Installation
from passlens.compilers.onnx_runtime.node_times import read_trace
from passlens.compilers.onnx_runtime.origins import origins
from passlens.compilers.onnx_runtime.process import SessionProcess
from passlens.compilers.onnx_runtime.session_log import SessionLog, Step
from passlens.errors import CompilerError
from passlens.frontend.describe import distinct_names, node_label
from passlens.frontend.model_file import element_type
from passlens.ir.types import Array, TensorType
from passlens.measure.assess import assess
from passlens.measure.checks import Checks
from passlens.measure.load import LoadWatch
from passlens.options import Mode, Options, Precision
from passlens.processes import usable_cores
from passlens.profile import record, units
from passlens.profile.events import ProblemFound, RunUpdated, SpanUpdated
from passlens.profile.record import MAIN_LANE, MEASURE_LANE, Span, Stage, Verdict
from passlens.profile.record.capabilities import ONNX_RUNTIME
from passlens.profile.recorder import Recorder

_LEVELS = {Mode.EAGER: "ORT_DISABLE_ALL", Mode.BALANCED: "ORT_ENABLE_EXTENDED", Mode.MAX: "ORT_ENABLE_ALL"}
_CPU = "CPUExecutionProvider"
_TRACE_BUDGET_US, _WARM_UP = 5e5, 1


@dataclass(frozen=True)
class _Provider:
    platform: str | None = None  # as Passlens names it, where it knows the device
    compiles: bool = True  # whether it makes nodes of its own, which cannot be saved in a graph
    precisions: Mapping[Precision, Mapping[str, str]] = field(default_factory=dict)  # the options that ask for each


_PROVIDERS = {
    "cpu": _Provider("cpu", False),
    "cuda": _Provider("cuda", False, {Precision.NATIVE: {"use_tf32": "0"}, Precision.TF32: {}}),
    "rocm": _Provider("hip", False),
    "tensorrt": _Provider("cuda", True, {Precision.FP16: {"trt_fp16_enable": "True"}}),
    "migraphx": _Provider("hip", True, {Precision.FP16: {"migraphx_fp16_enable": "1"}}),
}


class OnnxRuntime:
    def __init__(self, provider: str, python: str | None) -> None:
        """`provider` is a provider's name in lower case, without `ExecutionProvider`."""
        self._provider, self._python = provider, python

    def find(self) -> Installation:
        with self._started() as (process, _):
            about = self._describe(process)
        # Azure's only calls a service, and computes no node.
        variants = tuple(name for name in map(_short, about["providers"]) if name not in ("cpu", "azure"))
        return Installation(about["version"], self._python and process.python, variants)

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        recorder.progress("finding ONNX Runtime")
        with self._started() as (process, folder):
            about = self._describe(process)
            session = _Session(process, about["provider"], recorder, folder)
            options = session.configure(options, about)
            prepared = preparation.prepare(model, options, checks, recorder)
            session.build(prepared, options)
            session.measure(model, prepared, options, checks)

    @contextlib.contextmanager
    def _started(self) -> Iterator[tuple[SessionProcess, Path]]:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(SessionProcess(self._python, Path(folder))) as process,
        ):
            yield process, Path(folder)

    def _describe(self, process: SessionProcess) -> dict[str, Any]:
        """The installation's versions and providers, with the full name of the one that is wanted."""
        try:
            about: dict[str, Any] = process.call("describe")
        except CompilerError as error:
            raise CompilerError(
                f"{process.python} cannot import onnxruntime. Give --compiler-path a Python that can. {error}"
            ) from None
        names = {_short(name): name for name in about["providers"]}
        if self._provider not in names:
            raise CompilerError(
                f"The ONNX Runtime {about['version']} of {process.python} has no provider '{self._provider}', only "
                f"{', '.join(names)}. Install a build that has it, such as onnxruntime-gpu, in an environment of its "
                "own, and give that Python with --compiler-path."
            )
        return about | {"provider": names[self._provider]}


class _Session:
    """A Runnable, once it is built."""

    def __init__(self, process: SessionProcess, provider: str, recorder: Recorder, folder: Path) -> None:
        self._process, self._provider, self._recorder, self._folder = process, provider, recorder, folder
        self._traits = _PROVIDERS.get(_short(provider), _Provider())
        self.inputs: dict[str, TensorType] = {}

    def configure(self, options: Options, about: Mapping[str, Any]) -> Options:
        recorder, short = self._recorder, _short(self._provider)
        title = f"ONNX Runtime's {self._provider}"
        options = preparation.applicable(options, title, ["threads"], self._traits.precisions, recorder)
        if self._traits.platform:
            target, hardware = preparation.identify_device(self._traits.platform, options.threads)
        else:
            host = preparation.identify_device("cpu")[1]
            target, hardware = short, dataclasses.replace(host, device=f"the device of {self._provider}", units=None)
        if options.target not in ("auto", target, self._traits.platform):
            recorder.warn(
                f"ONNX Runtime ran on {target}, not on {options.target}: its provider decides. "
                "Choose another with --compiler onnxruntime:PROVIDER."
            )
        recorder.emit(
            RunUpdated(
                target=target,
                hardware=hardware,
                options=recorder.run.options | {"target": target, "provider": short},
                compiler=record.Compiler("onnxruntime", about["version"], f"{_LEVELS[options.mode]}, {self._provider}"),
                capabilities=ONNX_RUNTIME,
                versions=preparation.versions(onnxruntime=about["version"], python=about["python"]),
                unknown={"tuning problems": "ONNX Runtime reports none"},
            )
        )
        return options

    def build(self, prepared: preparation.Prepared, options: Options) -> None:
        recorder = self._recorder
        for value in prepared.model.inputs:
            if (code := value.type.tensor_type.elem_type) != onnx.TensorProto.STRING:
                dtype = element_type(code, f"The input '{value.name}'")
                self.inputs[value.name] = TensorType(dtype, prepared.shapes[value.name])
        path = prepared.plain_file(self._folder, name_nodes=True)
        recorder.progress("ONNX Runtime is making a session")
        watch = LoadWatch()
        recorder.restart_clock()
        built = self._process.call(
            "build",
            model=str(path),
            level=_LEVELS[options.mode],
            provider=self._provider,
            provider_options=self._traits.precisions.get(options.precision, {}),
            device="cuda" if self._traits.platform in ("cuda", "hip") else "cpu",  # its name for either vendor's GPU
            threads=options.threads or usable_cores(),
            dimensions=_named_sizes(prepared),
        )
        disturbance = watch.disturbance()
        log = SessionLog(self._process.logged(), datetime.datetime.fromisoformat(built["began"]), built["seconds"])
        if self._provider not in built["providers"]:
            raise self._fell_back("could not start", log.complaint or "Check its libraries and its device.")
        if log.placed and self._provider not in log.placed:
            raise self._fell_back("took no node of the model", "Choose a provider that supports it.")
        self._record(log.steps, None)
        recorder.emit(RunUpdated(compile_s=built["seconds"], compile_disturbance=disturbance))

    def measure(self, model: str, prepared: preparation.Prepared, options: Options, checks: Checks) -> None:
        recorder = self._recorder
        assess(model, self, options, dataclasses.replace(checks, time_reference=False), prepared.given, recorder)
        verification = recorder.run.verification
        if verification.status is Verdict.PASSED and options.mode is Mode.EAGER and self._provider == _CPU:
            message = "this level is the reference itself, so that shows only that it repeats"
            recorder.emit(RunUpdated(verification=dataclasses.replace(verification, message=message)))
        with recorder.span("time_kernels", Stage.MEASURE, MEASURE_LANE):
            self._time_nodes(prepared.model.proto.graph)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        files = {role: self._folder / f"{role}.npz" for role in ("inputs", "outputs")}
        np.savez(files["inputs"], *(x.astype(str) if x.dtype == object else x for x in inputs.values()))
        ran = self._process.call("run", names=list(inputs), **{role: str(path) for role, path in files.items()})
        if ran["device"] == "cpu" and self._provider != _CPU:
            self._recorder.warn("The latency includes any copies of the inputs and outputs to and from the device.")
        with np.load(files["outputs"]) as archive:
            return {name: _restored(place, archive) for name, place in ran["outputs"].items()}

    def time(self, count: int) -> list[float]:
        return list(self._process.call("time", count=count))

    def _record(self, steps: Sequence[Step], parent: int | None) -> None:
        for step in steps:
            span = Span(self._recorder.span_id(), parent, MAIN_LANE, step.name, step.stage, step.start, step.end)
            span.rewrites = {"changed the graph": 1} if step.changed_graph else {}
            self._recorder.emit(SpanUpdated(span))
            self._record(step.transformers, span.id)

    def _time_nodes(self, graph: onnx.GraphProto) -> None:
        recorder = self._recorder
        recorder.progress("timing each node", timing_cpu=recorder.run.on_cpu)
        count = min(max(int(_TRACE_BUDGET_US / (recorder.run.latency_us or 1)), 3), 9)
        saved = None if self._traits.compiles else str(self._folder / "optimised.onnx")
        trace = self._process.call("trace", count=_WARM_UP + count, prefix=str(self._folder / "trace"), optimised=saved)
        if saved:
            nodes = origins(graph, onnx.load(saved, load_external_data=False).graph)
        else:
            names = distinct_names(graph)
            nodes = {name: [node_label(node)] for name, node in zip(names, graph.node, strict=True)}
        problems, launches = read_trace(Path(trace), _WARM_UP, nodes)
        for problem in problems:
            recorder.emit(ProblemFound(problem))
        recorder.emit(RunUpdated(launches=launches))
        if self._provider == _CPU:
            return
        on_cpu = sum(launch.provider == _CPU for launch in launches)
        if launches and on_cpu == len(launches):
            raise self._fell_back("took no node of the model", "The figures that were kept are the CPU's.")
        if on_cpu:
            recorder.warn(f"ONNX Runtime ran {units.counted(on_cpu, 'node')} of {len(launches):,} on the CPU.")
        recorder.warn(
            "ONNX Runtime times a node on the host. On a GPU that may be the time to launch it, not to run it."
        )

    def _fell_back(self, what: str, remedy: str) -> CompilerError:
        return CompilerError(f"{self._provider} {what}, and ONNX Runtime fell back to the CPU. {remedy}")


def _restored(place: Any, archive: Mapping[str, Array]) -> Any:
    """An output as ONNX Runtime gave it, from the script's description."""
    if isinstance(place, list):
        return [_restored(item, archive) for item in place]
    if isinstance(place, dict):
        return dict(place["items"])
    if place is None:
        return None
    array = archive[f"arr_{place}"]
    return array.astype(object) if array.dtype.kind == "U" else array


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def _named_sizes(prepared: preparation.Prepared) -> dict[str, int]:
    """With these it optimises for fixed shapes, as Passlens and MIGraphX do."""
    return {
        dim: size
        for value in prepared.info.inputs
        for dim, size in zip(value.dims or (), prepared.shapes[value.name], strict=False)
        if isinstance(dim, str)
    }
