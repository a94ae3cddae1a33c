"""Profiles ONNX Runtime. Creating a session is its compile, and its optimisation levels are its modes."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from passlens.compilers import log_text, preparation
from passlens.compilers.base import Installation
from passlens.compilers.onnx_runtime.node_times import WARM_UP, Trace, kernels_by_operator
from passlens.compilers.onnx_runtime.origins import origins
from passlens.compilers.onnx_runtime.process import SessionProcess
from passlens.compilers.onnx_runtime.providers import CPU, HOST_TIMES, short_name, traits_of
from passlens.compilers.onnx_runtime.session_log import SessionLog, Step, spans_of
from passlens.errors import CompilerError
from passlens.frontend.describe import distinct_names, node_label
from passlens.frontend.element_types import element_type
from passlens.ir.types import Array, TensorType
from passlens.measure.assess import assess
from passlens.measure.checks import Checks
from passlens.measure.cpu_load import LoadWatch
from passlens.options import Mode, Options, Precision
from passlens.profile import record
from passlens.profile.events import ProblemFound, RunUpdated, SpanUpdated
from passlens.profile.record import MEASURE_LANE, Stage, Verdict
from passlens.profile.record.capabilities import ONNX_RUNTIME
from passlens.profile.recorder import Recorder
from passlens.profile.text import units
from passlens.system import temporary
from passlens.system.processes import usable_cores
from passlens.verify.example import make_example

_LEVELS = {Mode.EAGER: "ORT_DISABLE_ALL", Mode.BALANCED: "ORT_ENABLE_EXTENDED", Mode.MAX: "ORT_ENABLE_ALL"}
_AMD = 0x1002  # its PCI vendor id
_WITH_FIRST_INFERENCE = dataclasses.replace(
    ONNX_RUNTIME, compile_covers="creating the session, and what its first inference builds"
)
_TRACE_BUDGET_US = 5e5


class OnnxRuntime:
    """ONNX Runtime as a `Compiler`."""

    def __init__(self, provider: str, python: str | None) -> None:
        """Takes a provider's name in lower case, without `ExecutionProvider`, and the Python to run."""
        self._provider, self._python = provider, python

    def find(self) -> Installation:
        with self._started() as (process, _):
            about = self._describe(process)
        # The Azure provider only calls a service, and computes no nodes.
        providers = tuple(name for name in map(short_name, about["providers"]) if name not in ("cpu", "azure"))
        return Installation(about["version"], self._python and process.python, providers)

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        recorder.progress("finding ONNX Runtime")
        with self._started(options.precision) as (process, folder):
            about = self._describe(process)
            session = _Session(process, about["provider"], recorder, folder)
            options = session.configure(options, about)
            prepared = preparation.prepare(model, options, checks, recorder)
            session.build(prepared, options)
            if checks.compile_only:
                session.finish_building(prepared)
            else:
                session.measure(prepared, options, checks)

    @contextlib.contextmanager
    def _started(self, precision: Precision = Precision.NATIVE) -> Iterator[tuple[SessionProcess, Path]]:
        with temporary.folder() as folder:
            environment = traits_of(self._provider).environment(precision, folder)
            with contextlib.closing(SessionProcess(self._python, folder, environment)) as process:
                yield process, folder

    def _describe(self, process: SessionProcess) -> dict[str, Any]:
        """Returns the installation's versions and providers, and the full name of the chosen provider."""
        try:
            about: dict[str, Any] = process.call("describe")
        except CompilerError as error:
            raise CompilerError(
                f"{process.python} cannot import onnxruntime. Give --compiler-path a Python that can. {error}"
            ) from None
        names = {short_name(name): name for name in about["providers"]}
        if self._provider not in names:
            raise CompilerError(
                f"The ONNX Runtime {about['version']} of {process.python} has no provider '{self._provider}', only "
                f"{', '.join(names)}. Install a build that has it, such as onnxruntime-gpu, in an environment of its "
                "own, and give that Python with --compiler-path."
            )
        return about | {"provider": names[self._provider]}


class _Session:
    """An ONNX Runtime session in another process. After `build`, it can be verified and timed as a Runnable."""

    def __init__(self, process: SessionProcess, provider: str, recorder: Recorder, folder: Path) -> None:
        self._process, self._provider, self._recorder, self._folder = process, provider, recorder, folder
        self._traits = traits_of(provider)
        self._copies = False  # whether an inference copies its inputs and outputs, which could not stay on the device
        self.inputs: dict[str, TensorType] = {}

    def configure(self, options: Options, about: Mapping[str, Any]) -> Options:
        """Records the device and the compiler, and returns the options that apply to it."""
        recorder, short = self._recorder, short_name(self._provider)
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
                capabilities=ONNX_RUNTIME if self._provider == CPU else _WITH_FIRST_INFERENCE,
                versions=preparation.versions(onnxruntime=about["version"], python=about["python"]),
                unknown={"tuning problems": "ONNX Runtime reports none"},
            )
        )
        return options

    def build(self, prepared: preparation.Prepared, options: Options) -> None:
        """Creates the session, and records that as the compile."""
        recorder = self._recorder
        for value in prepared.model.inputs:
            if (code := value.type.tensor_type.elem_type) != onnx.TensorProto.STRING:
                dtype = element_type(code, f"The input '{value.name}'")
                self.inputs[value.name] = TensorType(dtype, prepared.shapes[value.name])
        path = prepared.plain_file(self._folder, name_nodes=True)
        recorder.progress("ONNX Runtime is creating a session")
        watch = LoadWatch()
        recorder.restart_clock()
        built = self._process.call(
            "build",
            model=str(path),
            level=_LEVELS[options.mode],
            providers=[
                (name, traits_of(name).precisions.get(options.precision, {}))
                for name in filter(None, [self._provider, self._traits.fallback])
            ],
            device="cuda" if self._traits.platform in ("cuda", "hip") else "cpu",
            vendor=_AMD if self._traits.platform == "hip" else None,
            threads=options.threads or usable_cores(),
            dimensions=_named_sizes(prepared),
        )
        disturbance = watch.disturbance()
        log = SessionLog(self._process.logged(), datetime.datetime.fromisoformat(built["began"]), built["seconds"])
        if self._provider not in built["providers"]:
            raise self._fell_back("could not start", log.provider_error or "Check its libraries and its device.")
        if log.placed and self._provider not in log.placed:
            raise self._fell_back("took no node of the model", "Choose a provider that supports it.")
        self._record(log.steps)
        recorder.emit(RunUpdated(compile_s=built["seconds"], compile_disturbance=disturbance))

    def finish_building(self, prepared: preparation.Prepared) -> None:
        """Runs a GPU provider's first inference, since what it builds there is part of the compile time."""
        if self._provider != CPU:
            self._recorder.progress("ONNX Runtime is building in its first inference")
            self.run(make_example(prepared.model, self.inputs, prepared.given, self._recorder.run.shapes).inputs)

    def measure(self, prepared: preparation.Prepared, options: Options, checks: Checks) -> None:
        """Verifies and times the session, and then times each node."""
        recorder = self._recorder
        prepared.model.check_paths()
        assess(
            prepared.model, self, options, dataclasses.replace(checks, time_reference=False), prepared.given, recorder
        )
        if self._copies:
            recorder.warn("The latency includes any copies of the inputs and outputs to and from the device.")
        verification = recorder.run.verification
        if verification.status is Verdict.PASSED and options.mode is Mode.EAGER and self._provider == CPU:
            message = "this optimisation level is also the reference, so the check shows only that results repeat"
            recorder.emit(RunUpdated(verification=dataclasses.replace(verification, message=message)))
        with recorder.span("time_kernels", Stage.MEASURE, MEASURE_LANE):
            self._time_nodes(prepared.model.proto.graph)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        files = {role: self._folder / f"{role}.npz" for role in ("inputs", "outputs")}
        np.savez(files["inputs"], *(x.astype(str) if x.dtype == object else x for x in inputs.values()))
        ran = self._process.call("run", names=list(inputs), **{role: str(path) for role, path in files.items()})
        if ran["first_extra_s"] and self._provider != CPU:
            self._add_to_compile(ran["first_extra_s"])
        self._copies = ran["device"] == "cpu" and self._provider != CPU
        with np.load(files["outputs"]) as archive:
            return {name: _restored(place, archive) for name, place in ran["outputs"].items()}

    def time(self, count: int) -> list[float]:
        return list(self._process.call("time", count=count))

    def _record(self, steps: Sequence[Step]) -> None:
        for span in spans_of(steps, self._recorder.span_id):
            self._recorder.emit(SpanUpdated(span))

    def _add_to_compile(self, seconds: float) -> None:
        """Adds to the compile time what a GPU provider built or tuned in the first inference, once it had shapes."""
        start = self._recorder.run.compile_s or 0.0
        self._record([Step("build in the first inference", Stage.BUILD, start, start + seconds)])
        self._recorder.emit(RunUpdated(compile_s=start + seconds))

    def _time_nodes(self, graph: onnx.GraphProto) -> None:
        recorder = self._recorder
        recorder.progress("timing each node", timing_cpu=recorder.run.on_cpu)
        count = min(max(int(_TRACE_BUDGET_US / (recorder.run.latency_us or 1)), 3), 9)
        saved = None if self._traits.compiles else str(self._folder / "optimised.onnx")
        path = self._process.call("trace", count=WARM_UP + count, prefix=str(self._folder / "trace"), optimised=saved)
        if saved:
            nodes = origins(graph, onnx.load(saved, load_external_data=False).graph)
        else:
            names = distinct_names(graph)
            nodes = {name: [node_label(node)] for name, node in zip(names, graph.node, strict=True)}
        trace = Trace(log_text.decoded(log_text.SavedFile(Path(path), lambda _: None)))
        problems, launches = kernels_by_operator(trace.node_times(), nodes)
        for warning in trace.unread.warnings():
            recorder.warn(warning)
        for problem in problems:
            recorder.emit(ProblemFound(problem))
        recorder.emit(RunUpdated(launches=launches))
        if self._provider == CPU:
            return
        on_cpu = sum(launch.provider == CPU for launch in launches)
        if launches and not any(launch.provider == self._provider for launch in launches):
            raise self._fell_back("took no node of the model", "The recorded figures are not that provider's.")
        if on_cpu:
            recorder.warn(f"ONNX Runtime ran {units.counted(on_cpu, 'node')} of {len(launches):,} on the CPU.")
        if not trace.has_device_times:
            recorder.warn(HOST_TIMES)

    def _fell_back(self, what: str, remedy: str) -> CompilerError:
        others = f"{self._traits.fallback} or the CPU" if self._traits.fallback else "the CPU"
        return CompilerError(f"{self._provider} {what}, and ONNX Runtime fell back to {others}. {remedy}")


def _restored(place: Any, archive: Mapping[str, Array]) -> Any:
    """Rebuilds an output as ONNX Runtime returned it, from the session script's description."""
    if isinstance(place, list):
        return [_restored(item, archive) for item in place]
    if isinstance(place, dict):
        return dict(place["items"])
    if place is None:
        return None
    array = archive[f"arr_{place}"]
    return array.astype(object) if array.dtype.kind == "U" else array


def _named_sizes(prepared: preparation.Prepared) -> dict[str, int]:
    """Returns the symbolic dimensions' sizes, so that it optimises for fixed shapes as Passlens and MIGraphX do."""
    return {
        dim: size
        for value in prepared.info.inputs
        for dim, size in zip(value.dims or (), prepared.shapes[value.name], strict=False)
        if isinstance(dim, str)
    }
