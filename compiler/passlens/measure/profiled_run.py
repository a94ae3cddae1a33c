"""Makes one profiled run: compiles a model, times it and verifies it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from passlens.driver.compile import compile_model
from passlens.frontend.read_once_path import ReadOncePath
from passlens.measure.checks import Checks
from passlens.measure.cpu_load import LoadWatch
from passlens.measure.keep_float32 import with_kept_nodes
from passlens.measure.token_counts import check_token_counts
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Stage, Verification
from passlens.profile.record.counters import NO_COUNTERS
from passlens.profile.record.precision import NO_LAYER_ERRORS
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from passlens.tuning import shared_processes

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelSource
    from passlens.ir.types import Array
    from passlens.measure.counters import CountedWork
    from passlens.runtime.program import Program


def profile_model(model: ModelSource, options: Options, checks: Checks, recorder: Recorder) -> None:
    """Records one whole run. The recorder's clock starts here."""
    if not isinstance(model, str | os.PathLike):
        return _profile(model, options, checks, recorder)
    with (path := ReadOncePath(model)).reading():
        return _profile(path, options, checks, recorder)


def _profile(model: ModelSource, options: Options, checks: Checks, recorder: Recorder) -> None:
    check_token_counts(options, checks)
    given: Mapping[str, Array] = {}
    if checks.inputs_file or checks.input_values:
        from passlens.inputs.given import given_inputs

        given = given_inputs(checks.inputs_file, checks.input_values)
        options = options.with_shapes_of(given)
    watch = LoadWatch()
    recorder.restart_clock()
    options = with_kept_nodes(model, options, recorder, given, checks)
    with contextlib.closing(compile_model(model, options, recorder, example=given)) as program:
        with recorder.span("stop_builders", Stage.MEASURE, MEASURE_LANE):
            recorder.emit(RunUpdated(compile_disturbance=watch.disturbance()))
            shared_processes.stop()  # nothing else may run while the program is timed
            target = find_target(options.target, options.threads)
            # Imported late: this imports the compiler, and that time belongs to the cold compile.
            from passlens.measure.assess import assess, finish_hashing
            from passlens.measure.generation import generation_profiler

            generation = generation_profiler(model, program, options, checks, given, recorder)
        if target.compile_only:
            unverified = Verification(message=f"this machine has no {target.arch.name} device")
            recorder.emit(RunUpdated(verification=unverified))
        if checks.counters and (target.compile_only or checks.compile_only or not recorder.run.on_nvidia):
            recorder.warn(f"{NO_COUNTERS} They need a model that runs on an NVIDIA GPU.")
        if target.compile_only or checks.compile_only:
            if checks.layer_errors:
                recorder.warn(f"{NO_LAYER_ERRORS} They need a model that is run, and this one was only compiled.")
            finish_hashing(program, recorder)
            return
        if generation:
            work = generation.assess(target.timed)
            if checks.layer_errors:
                recorder.warn(f"{NO_LAYER_ERRORS} For those, profile the decoder at one size, without --kv-cache.")
        else:
            inputs = assess(model, program, options, checks, given, recorder, target.timed)
            if checks.layer_errors:
                from passlens.measure.layer_errors import record_layer_errors

                record_layer_errors(model, program, options, checks, inputs, recorder)
            work = _look_inside(program, inputs, recorder) if recorder.run.on_nvidia else None
        with contextlib.ExitStack() as last:
            if checks.counters and work:
                from passlens.measure.counters import counters_afterwards

                last.enter_context(counters_afterwards(program, work, recorder))
            if checks.time_reference:
                from passlens.measure.ceilings import record_ceilings

                record_ceilings(program, options, recorder)


def _look_inside(program: Program, inputs: Mapping[str, Array], recorder: Recorder) -> CountedWork:
    """Adds the timestamps, once the model has been timed without them, and returns the inference for the counters."""
    from passlens.measure.counters import CountedWork
    from passlens.measure.timestamps import record_timestamps

    record_timestamps(program, inputs, recorder)
    return CountedWork(inputs)
