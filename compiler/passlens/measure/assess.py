"""Verifies and times a compiled program, and records what it finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array
from passlens.measure.checks import Checks
from passlens.measure.reference import ReferenceRunner
from passlens.measure.timing import measure_latency, measure_launches
from passlens.measure.verification import verify_program
from passlens.options import Options
from passlens.processes import usable_cores
from passlens.profile.events import RunUpdated
from passlens.profile.record import Verification
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.targets import find_target


def assess(
    model: ModelSource,
    program: Program,
    options: Options,
    checks: Checks,
    given: Mapping[str, Array],
    recorder: Recorder,
) -> None:
    target = find_target(options.target, options.threads)
    if target.compile_only:
        recorder.emit(RunUpdated(verification=Verification(message=f"this machine has no {target.arch.name} device")))
        return

    recorder.progress("verifying")
    verification, inputs = verify_program(model, program, checks.tolerance, given)
    recorder.emit(RunUpdated(verification=verification))
    if not target.timed:
        return

    recorder.progress("timing the model")
    latency = measure_latency(program.replay.time)
    times = measure_launches(program.replay, latency)
    launches = [
        dataclasses.replace(launch, time_us=us) for launch, us in zip(recorder.run.launches, times, strict=True)
    ]
    recorder.emit(RunUpdated(latency=latency, launches=launches))
    if checks.time_reference and verification.reference == "ONNX Runtime":
        recorder.progress("timing ONNX Runtime")
        runner = ReferenceRunner(model, inputs, options.threads or usable_cores())
        recorder.emit(RunUpdated(reference_latency=measure_latency(runner.time)))
