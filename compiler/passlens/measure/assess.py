"""Times and verifies a compiled model, and records the results."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from concurrent.futures import wait

from passlens.frontend.model_file import ModelSource
from passlens.inputs.summary import summarise_inputs, without_file_data
from passlens.ir.types import Array
from passlens.measure.against_float import record_float_error
from passlens.measure.checks import Checks
from passlens.measure.cpu_load import LoadWatch
from passlens.measure.cpu_speed_probe import CpuSpeedProbe
from passlens.measure.gpu_load import gpu_load
from passlens.measure.timing import measure_briefly, measure_calls, measure_latency, measure_launches, samples_beside
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Disturbance, Run, SizeResult, Stage, Timing, Verification
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.runtime.segments import SegmentedProgram
from passlens.system.processes import usable_cores
from passlens.verify.example import Example, compiled_part, make_example
from passlens.verify.reference.answers import References
from passlens.verify.reference.output_cache import OutputCache
from passlens.verify.reference.session import ONNX_RUNTIME, NoReference, ReferenceRunner
from passlens.verify.runnable import Runnable, TimesLaunches
from passlens.verify.sizes import joined, regions_of
from passlens.verify.verification import (
    first_outputs,
    unverifiable,
    verify_outputs,
    verify_sizes,
    verify_sizes_from_data,
)

_FIRST_LOOK_US, _FIRST_LOOK_SAMPLES = 1e5, 100
# ONNX Runtime's CPU latency says little about a GPU run, and for larger models it would take minutes to measure.
_MOST_BYTES_TIMED_BESIDE_A_GPU = 1 << 30
_SLOW_REFERENCE_US = 3e5  # a slower reference is timed with only two more inferences


def assess(
    model: ModelSource,
    runnable: Runnable,
    options: Options,
    checks: Checks,
    given: Mapping[str, Array],
    recorder: Recorder,
    timed: bool = True,
) -> Mapping[str, Array]:
    """Times and then verifies the model, and returns the inputs that it was timed on.

    The steps run one at a time, so that none disturbs another.
    """
    if isinstance(runnable, RangedProgram) and runnable.unpadded:
        runnable = runnable.unpadded
    with measuring(recorder, "first_inference", "preparing the inputs"):
        example = make_example(compiled_part(model, options.until), runnable.inputs, given, recorder.run.shapes)
        recorder.emit(RunUpdated(inputs=without_file_data(summarise_inputs(example.inputs, given))))
        outputs = first_outputs(runnable, example)
    if isinstance(runnable, SegmentedProgram):
        # Rounding may have led this inference to other shapes than the compile's, and so to other kernels.
        recorder.emit(RunUpdated(segments=[step.record for step in runnable.steps], launches=runnable.launches))
    if timed:
        time_model(runnable, recorder)
    finish_hashing(runnable, recorder)
    if timed:
        _time_with_copies(runnable, example, recorder)
    with example.model.reading():
        verification = _verify(example, runnable, outputs, options, checks, recorder)
        if regions_of(runnable) or any(segment.padded for segment in recorder.run.segments):
            verification = joined(
                verification, _at_other_sizes(example, runnable, options, checks, given, recorder, timed)
            )
    recorder.emit(RunUpdated(verification=verification))
    record_float_error(model, checks.float_model, example.inputs, outputs, recorder)
    if timed and checks.time_reference and verification.reference == ONNX_RUNTIME:
        _time_reference(example, options, recorder)
    return example.inputs


@contextlib.contextmanager
def measuring(recorder: Recorder, name: str, activity: str, timing_cpu: bool = False) -> Iterator[None]:
    """Records the block as one step of timing or verifying, and reports it as the current activity."""
    with recorder.span(name, Stage.MEASURE, MEASURE_LANE):
        recorder.progress(activity, timing_cpu=timing_cpu)
        yield


def finish_hashing(runnable: Runnable, recorder: Recorder) -> None:
    """Waits for the model's hash. Hashing takes a core, so it must end before anything is timed on the CPU."""
    if isinstance(runnable, Program) and runnable.hashing:
        if not runnable.hashing.done():
            with measuring(recorder, "finish_hashing", "hashing the model"):
                wait([runnable.hashing])
        runnable.hashing.result()


def time_model(runnable: Runnable, recorder: Recorder) -> None:
    """Times the whole model, and then its segments or kernels."""
    on_cpu = recorder.run.on_cpu or isinstance(runnable, SegmentedProgram)
    if on_cpu:
        finish_hashing(runnable, recorder)
    with measuring(recorder, "time_model", "timing the model", on_cpu):
        if not on_cpu:  # on a CPU, drawing the first figure would take a core from the timing
            recorder.emit(RunUpdated(latency=_first_look(runnable)))
        latency, disturbance = _watched_latency(runnable, recorder.run)
    recorder.emit(RunUpdated(latency=latency, timing_disturbance=disturbance))
    if isinstance(runnable, SegmentedProgram):
        with measuring(recorder, "time_segments", "timing the segments", timing_cpu=True):
            segments = runnable.time_segments(samples_beside(latency))
        recorder.emit(RunUpdated(segments=segments))
    if isinstance(runnable, TimesLaunches):
        with measuring(recorder, "time_kernels", "timing the kernels", on_cpu):
            times = zip(recorder.run.launches, measure_launches(runnable, latency, on_cpu), strict=True)
        recorder.emit(RunUpdated(launches=[dataclasses.replace(launch, time_us=us) for launch, us in times]))


def _time_with_copies(runnable: Runnable, example: Example, recorder: Recorder) -> None:
    """Times an inference from and to host arrays.

    A program in another process is skipped, since sending arrays to that process is no part of an inference.
    """
    if isinstance(runnable, SegmentedProgram):
        # Its latency includes the copies, and a real run with new random numbers could trigger a compile.
        recorder.emit(RunUpdated(latency_with_copies=recorder.run.latency))
    elif recorder.run.capabilities.in_process and (latency := recorder.run.latency):
        with measuring(recorder, "time_with_copies", "timing with inputs and outputs copied", timing_cpu=True):
            timing = measure_calls(lambda: runnable.run(example.inputs), latency)
        recorder.emit(RunUpdated(latency_with_copies=timing))


def _watched_latency(runnable: Runnable, run: Run) -> tuple[Timing, Disturbance | None]:
    """Measures the latency, and the other load on the machine during the measurement."""
    watch, pace_us = LoadWatch(), None
    if run.on_cpu:
        with contextlib.closing(CpuSpeedProbe()) as probe:
            latency = measure_latency(runnable.time, on_cpu=True, between=probe.read)
            pace_us = probe.microseconds
    else:
        latency = measure_latency(runnable.time)
    if disturbance := watch.disturbance():
        disturbance.pace_us = pace_us
        disturbance.gpu_users, disturbance.gpu_clock = gpu_load(run.target)
    return latency, disturbance


def _first_look(runnable: Runnable) -> Timing:
    """Times one short round, which is shown until the full measurement replaces it."""
    count = min(int(_FIRST_LOOK_US / max(runnable.time(1)[0], 1.0)), _FIRST_LOOK_SAMPLES)
    return Timing([[round(sample, 2) for sample in runnable.time(max(count, 1))]])


def _verify(
    example: Example,
    runnable: Runnable,
    outputs: Mapping[str, Array],
    options: Options,
    checks: Checks,
    recorder: Recorder,
) -> Verification:
    with measuring(recorder, "verify", "verifying"):
        model_hash, shared = recorder.run.workload.sha256, None
        if checks.shared_answers and model_hash:
            shared = OutputCache(checks.shared_answers, model_hash, example.inputs)
        references = References(example, shared)
        if not references.first_is_shared():
            try:
                with measuring(recorder, "compute_reference", "verifying: computing the reference"):
                    _ = references.first
            except NoReference as error:
                return unverifiable(error)
        with measuring(recorder, "compare", "verifying: comparing"):
            return verify_outputs(example, runnable, outputs, options.precision, checks.tolerance, references)


def _at_other_sizes(
    example: Example,
    program: Runnable,
    options: Options,
    checks: Checks,
    given: Mapping[str, Array],
    recorder: Recorder,
    timed: bool,
) -> list[SizeResult]:
    """Verifies and briefly times several sizes in the ranges, and records each as it is done.

    Sizes from the data are only verified, since their segments run alone.
    """

    def time() -> Timing | None:
        return measure_briefly(program.time) if timed else None

    results: list[SizeResult] = []
    with measuring(recorder, "other_sizes", "verifying and timing other sizes", recorder.run.on_cpu):
        for result in verify_sizes(example, program, given, options.precision, checks.tolerance, time):
            recorder.emit(RunUpdated(by_size=(results := [*results, result])))
        return [*results, *verify_sizes_from_data(program, example, options.precision, checks.tolerance)]


def _time_reference(example: Example, options: Options, recorder: Recorder) -> None:
    """Measures ONNX Runtime's latency on the CPU, as a baseline."""
    run = recorder.run
    if not run.on_cpu and run.model and (run.model.bytes or 0) > _MOST_BYTES_TIMED_BESIDE_A_GPU:
        return
    with (
        measuring(recorder, "time_onnx_runtime", "timing ONNX Runtime", timing_cpu=True),
        contextlib.suppress(NoReference),
    ):
        runner = ReferenceRunner(example.source, example.inputs, options.threads or usable_cores())
        is_slow = runner.time(1)[0] > _SLOW_REFERENCE_US
        latency = (
            Timing([[round(us, 2)] for us in runner.time(2)]) if is_slow else measure_latency(runner.time, run.on_cpu)
        )
        recorder.emit(RunUpdated(reference_latency=latency))
