"""One compile from start to end. Every step on the main lane is a span, so the spans add up to the compile time.

Only light modules are imported here. The rest load inside the first span, while the helper processes start.
"""

from __future__ import annotations

import contextlib
import datetime
import importlib.metadata
import platform
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from passlens.options import Mode, Options
from passlens.processes import usable_cores
from passlens.profile.events import RunUpdated
from passlens.profile.record import ModelInfo, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target, find_target, needs_triton, open_device
from passlens.tuning import helpers
from passlens.version import __version__

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelFile, ModelSource
    from passlens.runtime.program import Program

T = TypeVar("T")
_PACKAGES = ("triton", "ziglang", "cuda-bindings", "onnx", "onnxruntime", "numpy")


def compile_model(source: ModelSource, options: Options, recorder: Recorder) -> Program:
    threads = ThreadPoolExecutor(usable_cores() + 3)
    try:
        program = _Compile(options, recorder, threads).run(source)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    recorder.emit(RunUpdated(compile_s=recorder.now()))
    return program


def versions() -> dict[str, str]:
    found = {"passlens": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


class _Compile:
    def __init__(self, options: Options, recorder: Recorder, threads: ThreadPoolExecutor) -> None:
        self._options, self._recorder, self._threads = options, recorder, threads

    def run(self, source: ModelSource) -> Program:
        options, recorder = self._options, self._recorder
        with recorder.span("start_up", Stage.START_UP):
            builders, reused = helpers.builders(options.jobs or usable_cores(), needs_triton(options.target))
            self._bench = helpers.bench(options.target, options.threads)
            finding = self._beside("find_device", "device", lambda: find_target(options.target, options.threads))
            opening = self._threads.submit(self._open_devices, finding)
            recorder.emit(RunUpdated(started=_timestamp(), builders_reused=reused))
            from passlens.driver import back_end, loading
            from passlens.passes import manager, pipeline

        with recorder.span("load_model", Stage.LOAD):
            model, info, graph = loading.load(source, options, recorder)
        identity = self._beside("hash_model", "model", lambda: _identify(model, info, recorder), Stage.LOAD)
        with recorder.span("find_device", Stage.START_UP):
            target = finding.result()
            recorder.emit(RunUpdated(target=target.name, hardware=target.hardware))

        passes = manager.PassManager(options, target.arch.is_gpu, recorder)
        for stage, listed in pipeline.stages(options):
            graph = passes.run(graph, stage, listed)
        bench = self._bench if self._benchmarks(target) else None
        services = back_end.Services(builders, bench, self._threads, [identity, opening])
        return back_end.finish(graph, target, options, services, recorder)

    def _benchmarks(self, target: Target) -> bool:
        return target.timed and self._options.mode is not Mode.EAGER

    def _open_devices(self, finding: Future[Target]) -> None:
        target = finding.result()
        bench = (
            self._beside("start_device_process", "device process", self._bench.start)
            if self._benchmarks(target)
            else None
        )
        if not target.compile_only:
            with self._recorder.span("open_device", Stage.START_UP, "device"):
                open_device(target)
        if bench:
            bench.result()

    def _beside(self, name: str, lane: str, work: Callable[[], T], stage: Stage = Stage.START_UP) -> Future[T]:
        """Starts work that overlaps the main lane."""

        def recorded() -> T:
            with self._recorder.span(name, stage, lane):
                return work()

        return self._threads.submit(recorded)


def _identify(model: ModelFile, info: ModelInfo, recorder: Recorder) -> None:
    info.sha256, info.bytes = model.digest()
    recorder.emit(RunUpdated(model=info, versions=versions()))


def _timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
