"""Times and verifies a compiled model, and records what it finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array
from passlens.measure.checks import Checks
from passlens.measure.example import make_example
from passlens.measure.reference import ReferenceRunner
from passlens.measure.runnable import Runnable, TimesLaunches
from passlens.measure.timing import measure_latency, measure_launches
from passlens.measure.verification import first_outputs, verify_outputs
from passlens.options import Options
from passlens.processes import usable_cores
from passlens.profile.events import RunUpdated
from passlens.profile.recorder import Recorder


def assess(
    model: ModelSource,
    runnable: Runnable,
    options: Options,
    checks: Checks,
    given: Mapping[str, Array],
    recorder: Recorder,
    timed: bool = True,
) -> None:
    """Timing comes first: it is quick, and the reference's threads would disturb it."""
    recorder.progress("preparing the inputs")
    example = make_example(model, runnable.inputs, given)
    outputs = first_outputs(runnable, example)
    if timed:
        _time(runnable, recorder)

    recorder.progress("verifying")
    verification = verify_outputs(example, runnable, outputs, options.precision, checks.tolerance)
    recorder.emit(RunUpdated(verification=verification))
    if timed and checks.time_reference and verification.reference == "ONNX Runtime":
        recorder.progress("timing ONNX Runtime", timing_cpu=True)
        runner = ReferenceRunner(model, example.inputs, options.threads or usable_cores())
        recorder.emit(RunUpdated(reference_latency=measure_latency(runner.time)))


def _time(runnable: Runnable, recorder: Recorder) -> None:
    recorder.progress("timing the model", timing_cpu=recorder.run.on_cpu)
    latency = measure_latency(runnable.time)
    recorder.emit(RunUpdated(latency=latency))
    if isinstance(runnable, TimesLaunches):
        times = zip(recorder.run.launches, measure_launches(runnable, latency), strict=True)
        recorder.emit(RunUpdated(launches=[dataclasses.replace(launch, time_us=us) for launch, us in times]))
