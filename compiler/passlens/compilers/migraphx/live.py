"""Profiles MIGraphX by running its driver: `perf` for the figures, and then `verify` for its verdict."""

from __future__ import annotations

import dataclasses
import os
import time
from pathlib import Path

from passlens.compilers import preparation
from passlens.compilers.base import Installation
from passlens.compilers.migraphx.command import EXHAUSTIVE, SKIP_BENCHMARKING, TIME_PASSES, TRACE
from passlens.compilers.migraphx.driver import Driver
from passlens.compilers.migraphx.environment import without_caches
from passlens.compilers.migraphx.nesting import COMPILE_OPS
from passlens.compilers.migraphx.reader import Reader
from passlens.errors import CompilerError, TargetError
from passlens.measure.checks import Checks
from passlens.measure.cpu_load import LoadWatch
from passlens.options import Mode, Options, Precision
from passlens.profile import record
from passlens.profile.events import ProblemFound, RunUpdated
from passlens.profile.record import MAIN_LANE, Problem, Run, RunState, Span, Stage, Verdict, Verification
from passlens.profile.record.capabilities import MIGRAPHX
from passlens.profile.recorder import Recorder
from passlens.system import temporary

_TRACING = {TIME_PASSES: "1", TRACE: "2"}
_LOG_LEVEL = "MIGRAPHX_LOG_LEVEL"  # can hide the compile time, the skips and the verdict
_PRECISIONS = (Precision.FP16, Precision.BF16)


class MIGraphX:
    """MIGraphX as a `Compiler`."""

    def __init__(self, path: str | None) -> None:
        self._path = path

    def find(self) -> Installation:
        driver = Driver(self._path)
        return Installation(driver.version, driver.path)

    def profile(self, model: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        recorder.progress("finding MIGraphX")
        driver = Driver(self._path)
        options = preparation.applicable(options, "MIGraphX", ["jobs"], _PRECISIONS, recorder)
        with temporary.folder() as folder:
            _Session(driver, options, recorder, folder).run(model, checks)


class _Session:
    """One profiled run of migraphx-driver."""

    def __init__(self, driver: Driver, options: Options, recorder: Recorder, folder: Path) -> None:
        self._driver, self._options, self._recorder, self._folder = driver, options, recorder, folder
        self._program = folder / "compiled.mxr"
        self._environment = _cold_environment(options, folder)

    def run(self, source: str, checks: Checks) -> None:
        driver, recorder = self._driver, self._recorder
        has_device, flags = self._choose_device()
        command = "perf" if has_device and not checks.compile_only else "compile"
        mode_flags, setting = self._choose_mode(command)
        compiler = record.Compiler("migraphx", driver.version, setting)
        versions = preparation.versions(migraphx=driver.version)
        recorder.emit(RunUpdated(compiler=compiler, capabilities=MIGRAPHX, versions=versions))
        prepared = preparation.prepare(source, self._options, checks, recorder)
        if checks.inputs_file:
            recorder.warn("MIGraphX took the shapes of the arrays in --inputs, but generated its own values.")
        if checks.input_values:
            recorder.warn("MIGraphX cannot take the values of --input-value, and generated its own.")
        flags += mode_flags + self._precision_flags(command)
        model = [str(prepared.plain_file(self._folder)), *_input_flags(prepared, command)]
        wanted = [flag for flag in ("--onnx", "--debug-symbols") if flag in driver.flags(command)]
        self._measure([command, *model, *flags, *wanted, "--binary", "--output", str(self._program)])
        prepared.model.check_paths()
        if command == "perf":
            self._verify(model, flags, checks.tolerance)
            prepared.model.check_paths()
        elif not has_device:
            message = f"this machine has no {recorder.run.target.partition(':')[2]} device"
            recorder.emit(RunUpdated(verification=Verification(message=message)))

    def _choose_device(self) -> tuple[bool, list[str]]:
        """Records the target. Returns whether this machine has its device, and the driver's flags for it."""
        asked = "hip" if self._options.target == "auto" else self._options.target
        platform, _, architecture = asked.partition(":")
        if platform != "hip" and asked != "cpu":
            raise TargetError(f"MIGraphX has no target '{asked}'. Use auto, hip, cpu, or a name such as hip:gfx942.")
        name, hardware = preparation.identify_device(platform)
        if not architecture or name == asked:
            self._recorder.emit(RunUpdated(target=name, hardware=hardware))
            return True, ["--cpu" if platform == "cpu" else "--gpu"]
        if "--gpu-arch" not in self._driver.flags("compile"):
            raise TargetError(
                f"No {architecture} device was found, and this MIGraphX cannot compile without one, as it has no "
                "--gpu-arch. Use --target hip for the device that it finds, or MIGraphX 2.16 or later."
            )
        host = dataclasses.replace(hardware, device=None, units=None, memory_bytes=None, driver=None)
        self._recorder.emit(RunUpdated(target=asked, hardware=host))
        self._recorder.warn("With no device, MIGraphX builds only the first config of each problem, in any mode.")
        return False, ["--gpu", "--gpu-arch", architecture]

    def _choose_mode(self, command: str) -> tuple[list[str], str]:
        """Returns the driver's flags for the mode, and a description of that setting."""
        mode = self._options.mode
        flags = ["--compile-mode", mode.value] if "--compile-mode" in self._driver.flags(command) else []
        if mode is Mode.MAX:  # that mode alone reaches MIOpen and the BLAS libraries, but not rocMLIR
            flags.append(self._required(EXHAUSTIVE, command))
        if flags:
            return flags, " ".join(flags)
        if mode is Mode.EAGER:
            self._environment[SKIP_BENCHMARKING] = "1"
            return [], f"{SKIP_BENCHMARKING}=1"
        return [], "its default tuning"

    def _precision_flags(self, command: str) -> list[str]:
        precision = self._options.precision
        return [self._required(f"--{precision}", command)] if precision in _PRECISIONS else []

    def _required(self, flag: str, command: str) -> str:
        if flag not in self._driver.flags(command):
            raise CompilerError(f"This MIGraphX has no {flag}. Use a later one, or another mode or precision.")
        return flag

    def _measure(self, arguments: list[str]) -> None:
        reader, recorder = Reader(), self._recorder
        reader.now.unused_variables |= _TRACING.keys()  # so that the run does not advise setting them
        mirror = _Mirror(reader, recorder)
        recorder.progress("MIGraphX is reading the model")

        def read(line: str) -> None:
            if not reader.read(line):
                reader.pass_over(line)

        ended = self._driver.run(arguments, self._environment | _TRACING, read, mirror.update)
        reader.now.tuning.close()
        run = mirror.update()
        if arguments[0] == "compile":
            run.unknown = {what: how for what, how in run.unknown.items() if what not in ("latency", "kernel times")}
        # The timing is too short to measure outside load by itself, so the load during the whole command is used.
        disturbance = mirror.watch.disturbance() if run.latency else None
        recorder.emit(RunUpdated(unknown=run.unknown, command_s=run.command_s, timing_disturbance=disturbance))
        for warning in reader.now.unread.warnings():
            recorder.warn(warning)
        benchmarked = any(candidate.timing for _, candidate in run.candidates())
        if SKIP_BENCHMARKING in self._environment and (benchmarked or SKIP_BENCHMARKING in reader.now.unused_variables):
            recorder.warn(
                f"This MIGraphX has no --compile-mode and made no use of {SKIP_BENCHMARKING}, "
                "so its eager compile is the same as its balanced one."
            )
        _raise_if_failed(run, ended, reader.last_line)
        if arguments[0] == "perf" and run.latency is None:
            raise CompilerError(f"MIGraphX ended without a report. Its last line was: {reader.last_line}")

    def _verify(self, model: list[str], flags: list[str], tolerance: float | None) -> None:
        """Runs `verify` on the program that was timed. A driver that cannot load that program compiles it again."""
        known = self._driver.flags("verify")
        arguments = ["verify", *model, *flags]
        if "--onnx" in known:
            arguments.append("--onnx")
        if "--compiled-model" in known and self._program.exists():
            arguments += ["--compiled-model", str(self._program)]
        if tolerance is not None:
            arguments += ["--rms-tol" if "--rms-tol" in known else "--tolerance", repr(tolerance)]
        self._recorder.progress("verifying with MIGraphX's slow reference target")
        reader = Reader()
        reader.now.verifying = True
        ended = self._driver.run(arguments, self._environment, reader.read)
        run = reader.now.to_run()
        if run.verification.status is Verdict.NOT_RUN:  # some versions exit with an error after a verdict of FAILED
            _raise_if_failed(run, ended, reader.last_line, "While verifying, ")
            run.verification.message = f"MIGraphX's verify gave no verdict; its last line was: {reader.last_line}"
        self._recorder.emit(RunUpdated(verification=run.verification))


class _Mirror:
    """Forwards what a log reader learns to a recorder, while the driver is running."""

    def __init__(self, reader: Reader, recorder: Recorder) -> None:
        self._reader, self._recorder = reader, recorder
        self._sent: dict[str, tuple[Problem, int]] = {}  # with its use count, which can still change after tuning
        self._building_since: float | None = None
        self.watch = LoadWatch()

    def update(self) -> Run:
        """Emits what the reader has learnt since the last call, and returns the run so far."""
        now, recorder = self._reader.now, self._recorder
        run = now.to_run()
        if now.passes.building:
            run.spans.append(self._unfinished_build(run))
        for problem in run.problems:
            earlier, uses = self._sent.get(problem.id, (None, 0))
            if earlier is not problem or uses != problem.uses:
                self._sent[problem.id] = problem, problem.uses
                recorder.emit(ProblemFound(problem))
        # A pass's line comes after its children's, so it changes spans that have been sent.
        update = RunUpdated(spans=run.spans, compile_s=run.compile_s, launches=run.launches, latency=run.latency)
        if now.tuning.architecture:
            update.target = run.target
        if run.compile_s is not None and recorder.run.compile_s is None:
            update.compile_disturbance = self.watch.disturbance()
        recorder.emit(update)
        if now.reporting or run.compile_s is not None:
            recorder.progress("MIGraphX is timing the model", timing_cpu=recorder.run.on_cpu)
        elif now.passes.building:
            recorder.progress(f"MIGraphX is building and tuning kernels: {len(run.problems)} so far")
        elif now.passes.top:
            recorder.progress(f"MIGraphX has run {now.passes.top[-1].name}")
        return run

    def _unfinished_build(self, run: Run) -> Span:
        """Returns a span for the kernel build in progress, on Passlens's clock until MIGraphX prints its time."""
        self._building_since = self._building_since or time.monotonic()
        start = self._reader.now.passes.seconds
        end = start + time.monotonic() - self._building_since
        return Span(len(run.spans), None, MAIN_LANE, COMPILE_OPS, Stage.BUILD, start, end)


def _cold_environment(options: Options, folder: Path) -> dict[str, str]:
    """Returns the environment without caches, and without variables that would change the mode or hide output."""
    dropped = (SKIP_BENCHMARKING, _LOG_LEVEL, *_TRACING)
    environment = without_caches({name: value for name, value in os.environ.items() if name not in dropped}, folder)
    if options.jobs:
        environment["MIGRAPHX_GPU_COMPILE_PARALLEL"] = str(options.jobs)
    return environment


def _input_flags(prepared: preparation.Prepared, command: str) -> list[str]:
    """Returns the driver's flags for the inputs' shapes and values."""
    flags = []
    for value in prepared.info.inputs:
        if value.dims != list(shape := prepared.shapes[value.name]):
            flags += ["--input-dim", f"@{value.name}", *map(str, shape)]
    # The driver's random integers would be out of range for most tables. The value 1 is valid as an index, a mask and a
    # segment id.
    integers = [value.name for value in prepared.info.inputs if "int" in value.dtype]
    for name in integers:
        if name.startswith("-"):
            raise CompilerError(f"MIGraphX would take the input '{name}' for a flag. Rename it in the model.")
    return [*flags, "--fill1", *integers] if integers and command == "perf" else flags


def _raise_if_failed(run: Run, ended: str | None, last_line: str, when: str = "") -> None:
    if run.state is RunState.FAILED:
        raise CompilerError(f"{when}{run.error}")
    if ended:
        raise CompilerError(f"{when}MIGraphX {ended}. Its last line was: {last_line or 'none'}")
