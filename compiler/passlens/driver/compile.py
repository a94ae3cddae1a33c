"""One compile from start to end. Every step on the main track is a span, so the spans add up to the compile time.

Only light modules are imported here. The rest load inside the first span, while the helper processes start.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import importlib.metadata
import platform
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from passlens.errors import Error, FileChanged
from passlens.options import Mode, Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import Hardware, ModelInfo, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target, find_target, needs_triton, start_driver, start_hip
from passlens.system.gc_pause import no_collections
from passlens.system.open_files import reading
from passlens.system.processes import usable_cores
from passlens.tuning import shared_processes
from passlens.tuning.caches import Caches
from passlens.version import __version__

if TYPE_CHECKING:
    from passlens.driver.loading import Loaded
    from passlens.driver.steps import Services
    from passlens.frontend.model_file import ModelFile, ModelSource
    from passlens.runtime.device import Device
    from passlens.runtime.program import Program
    from passlens.tuning.layouts import WeightLayouts

_PACKAGES = ("triton", "ziglang", "hip-python", "cuda-bindings", "onnx", "onnxruntime", "numpy")


@dataclasses.dataclass(frozen=True)
class EarlierCompiles:
    """What earlier compiles of the same model have decided."""

    layouts: WeightLayouts | None = None  # the weight layouts of its other sizes
    measured_on: Hardware | None = None  # set if the options pin a run's winners; nothing is timed then


def compile_model(
    source: ModelSource,
    options: Options,
    recorder: Recorder,
    earlier: EarlierCompiles | None = None,
    example: Mapping[str, Any] | None = None,
) -> Program:
    """Compiles a model, and reports each step to the recorder.

    `example` has inputs for a model of several segments, whose shapes may depend on them. Missing inputs are generated.
    """
    threads = ThreadPoolExecutor(usable_cores() + 3)
    try:
        compilation = _Compile(options, recorder, threads, earlier or EarlierCompiles())
        with contextlib.ExitStack() as cleanup:
            program = compilation.run(source, example or {}, cleanup)
        recorder.emit(RunUpdated(compile_s=recorder.now()))
        recorder.finish()
        if program.hashing and compilation.needs_the_hash:
            program.hashing.result()
    except Error:
        recorder.finish()  # the graph shows where a model was refused
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return program


def versions() -> dict[str, str]:
    """Returns the versions of Passlens, Python and the installed packages that affect a compile."""
    found = {"passlens": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


class _Compile:
    def __init__(
        self, options: Options, recorder: Recorder, threads: ThreadPoolExecutor, earlier: EarlierCompiles
    ) -> None:
        self._options, self._recorder, self._threads, self._earlier = options, recorder, threads, earlier

    def run(self, source: ModelSource, example: Mapping[str, Any], cleanup: contextlib.ExitStack) -> Program:
        options, recorder = self._options, self._recorder
        until_building = cleanup.enter_context(contextlib.ExitStack())
        with recorder.span("start_up", Stage.START_UP):
            until_building.enter_context(no_collections())
            caches = self._caches = cleanup.enter_context(contextlib.closing(Caches(options, source)))
            builders = shared_processes.builders(options.jobs or usable_cores(), needs_triton(options.target))
            reused, self._expects_hits = builders.alive, caches.expects_hits
            if not self._expects_hits:
                builders.start()
            self._threads.submit(start_driver, options.target)
            self._bench = shared_processes.bench(options.target, options.threads)
            # Import NumPy before any thread does. Threads that import it at once may see it half initialised.
            import numpy  # noqa: F401

            start_hip(options.target)
            finding = self._threads.submit(self._find_target)
            opening = self._threads.submit(self._start_device, finding)
            starting = self._threads.submit(self._start_bench, finding)
            recorder.emit(RunUpdated(started=_timestamp(), builders_reused=reused))
            from passlens.driver import loading, steps
            from passlens.inputs.given import as_arrays
            from passlens.platforms import back_end_of

        with recorder.span("load_model", Stage.LOAD):
            loaded = loading.load(source, options, recorder, finding)
            model, info = loaded.model, loaded.info
            example = {} if loaded.generation else as_arrays(example, info.inputs, recorder.run.shapes or {})
        cleanup.enter_context(model.reading())
        hashing = _start_hashing(model, info, recorder)
        with recorder.span("find_device", Stage.START_UP):
            target = finding.result()
            recorder.emit(RunUpdated(target=target.name, hardware=target.hardware))
            for reason in target.passed_over:
                recorder.warn(f"This run uses no GPU. {reason}")
            back_end = back_end_of(target.arch)
            back_end.check_tools()

        bench = self._bench if self._benchmarks(target) else None
        background: list[Future[Any]] = [opening, starting]
        if bench and back_end.shares_host_cores:
            background.append(hashing)

        def open_device() -> Device | None:
            opening.result()
            return None if target.compile_only else back_end.open_device()

        services = steps.Services(
            builders,
            bench,
            caches,
            open_device,
            self._threads,
            background,
            self._earlier.layouts,
            until_building.close,
            functools.partial(reading, model.files.copy),
        )
        program = self._program(loaded, example, target, services)
        _warn_of_unused_pins(options, recorder)
        with recorder.span("clean_up", Stage.BACK_END):
            caches.mark_compiled()
            cleanup.close()
        program.hashing = hashing
        self.needs_the_hash = model.path is None  # a ModelProto's owner may change it from now on
        return program

    def _program(self, loaded: Loaded, example: Mapping[str, Any], target: Target, services: Services) -> Program:
        if loaded.generation:
            from passlens.driver.generation import decoder_program

            return decoder_program(loaded.generation, target, self._options, services, self._recorder)
        if (plan := loaded.plan) is None:
            return self._program_for_one_size(loaded, example, target, services)
        from passlens.driver import ranges

        compiler = ranges.ExactCompiler(loaded.model, self._options, compile_model)
        if plan.padded:
            return ranges.padded_program(plan, compiler, target, services, self._recorder)
        first = self._program_for_one_size(loaded, example, target, services)
        return ranges.unpadded_program(plan, first, compiler, self._recorder)

    def _program_for_one_size(
        self, loaded: Loaded, example: Mapping[str, Any], target: Target, services: Services
    ) -> Program:
        from passlens.driver import loading, steps

        options, recorder, model, info, graph = self._options, self._recorder, loaded.model, loaded.info, loaded.graph
        program: Program
        if graph:
            if options.mode is Mode.MAX or options.pins:
                from passlens.driver import variants

                options = variants.choose(graph, target, options, services, recorder)
            graph = steps.optimise(graph, target, options, recorder)
            program = steps.build_program(graph, target, options, services, recorder)
        else:
            with loading.recording_faults(info, model, options, recorder):
                from passlens.driver import segmenting

                segmenter = segmenting.Segmenter(target, options, services, recorder, compile_model)
                program = segmenter.compile(model, loaded.sizes, dict(example))
        return program

    def _find_target(self) -> Target:
        with self._recorder.span("find_device", Stage.START_UP, "device"):
            target = find_target(self._options.target, self._options.threads)
        measured_on = self._earlier.measured_on
        if target.compile_only and measured_on and measured_on.units:
            # Persistent grids and peeled rows depend on the multiprocessor count, which the measured GPU decides.
            return dataclasses.replace(target, arch=dataclasses.replace(target.arch, units=measured_on.units))
        return target

    def _benchmarks(self, target: Target) -> bool:
        return target.timed and self._options.mode is not Mode.EAGER and self._earlier.measured_on is None

    def _start_bench(self, finding: Future[Target]) -> None:
        if self._benchmarks(finding.result()) and not self._expects_hits:
            with self._recorder.span("start_device_process", Stage.START_UP, "device process"):
                self._bench.start()

    def _start_device(self, finding: Future[Target]) -> None:
        if not (target := finding.result()).compile_only:
            with self._recorder.span("open_device", Stage.START_UP, "device"):
                from passlens.platforms import back_end_of

                back_end_of(target.arch).start_device(
                    self._caches.binaries(target) if self._caches.persistent else None
                )


def _warn_of_unused_pins(options: Options, recorder: Recorder) -> None:
    """Warns of pinned families that the model has no kernel of. That is no error, as a pin may serve many models."""
    used = {name for problem in recorder.run.problems for name in (problem.id, problem.family)}
    for family in (name for name in options.pins if name not in used):
        recorder.warn(f"The pin '{family}' has no effect, since no kernel of this model is of that family.")


def _start_hashing(model: ModelFile, info: ModelInfo, recorder: Recorder) -> Future[None]:
    """Hashes the model on a daemon thread. The process would wait for a pool's thread at exit."""
    hashing: Future[None] = Future()

    def identify() -> None:
        try:
            with recorder.span("hash_model", Stage.LOAD, "model"):
                try:
                    info.sha256, hashed_bytes = model.digest()
                    info.bytes = info.bytes or hashed_bytes  # a model in memory has no file to measure
                except FileChanged:
                    recorder.warn(f"{model.name} was overwritten before it had been hashed, so its SHA-256 is unknown.")
                recorder.emit(RunUpdated(model=info, versions=versions()))
        except Exception as error:
            hashing.set_exception(error)
        else:
            hashing.set_result(None)

    threading.Thread(target=identify, daemon=True).start()
    return hashing


def _timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
