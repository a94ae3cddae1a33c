"""Adds hardware counters to a run's launches. Nsight Compute reads them in another process, after the timing."""

from __future__ import annotations

import dataclasses
import pickle
import subprocess
from collections.abc import Mapping
from pathlib import Path

from passlens.errors import CountersError, Error
from passlens.ir.types import Array
from passlens.measure import counted_run, ncu
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Launch, Run, Stage
from passlens.profile.record.counters import NO_COUNTERS
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.system import temporary
from passlens.system.processes import child_environment, python_command
from passlens.system.programs import ending
from passlens.system.resource_errors import explaining_resource_errors


def record_counters(
    program: Program,
    inputs: Mapping[str, Array],
    recorder: Recorder,
    prompt: Mapping[str, Array] | None = None,
    prompt_launches: int = 0,
) -> None:
    """Adds counters to the launches of a run on an NVIDIA GPU. If they cannot be read, the run only gets a warning.

    It closes the program, since the other process needs as much device memory. A decoder with a KV cache takes the
    `prompt` first, which is not counted, and `inputs` are then those of a step.
    """
    try:
        tool = ncu.find()
        with (
            recorder.span("read_counters", Stage.MEASURE, MEASURE_LANE),
            explaining_resource_errors(),
            temporary.folder() as folder,
        ):
            recorder.progress("reading counters with Nsight Compute")
            runnable = program.unpadded if isinstance(program, RangedProgram) and program.unpadded else program
            runnable.save(folder / counted_run.PROGRAM)
            (folder / counted_run.INPUTS).write_bytes(pickle.dumps((prompt, dict(inputs))))
            program.close()
            printed = _profiled(tool, folder, recorder.run, prompt_launches)
            recorder.emit(RunUpdated(launches=with_counters(recorder.run, printed)))
    except (Error, OSError) as error:
        recorder.warn(f"{NO_COUNTERS} {error}")


def _profiled(tool: str, folder: Path, run: Run, skipped: int) -> str:
    """Runs the program in `folder` under ncu, and returns what ncu printed."""
    log, capability = folder / "ncu.log", int(run.target.rpartition("_")[2])
    flags = ncu.flags(capability, skipped + (counted_run.INFERENCES - 1) * len(run.launches), log)
    done = subprocess.run(
        [tool, *flags, *python_command(counted_run.__name__, str(folder))],
        env=child_environment({"LC_ALL": "C"}),  # ncu formats numbers by the locale
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    printed = done.stdout + (log.read_text(errors="replace") if log.exists() else "")
    if (failure := ncu.failure(f"{done.stderr}\n{printed}")) or done.returncode:
        said = [line for line in done.stderr.splitlines() if line and not line.startswith("==")][-1:]
        raise CountersError(" ".join([failure or f"Nsight Compute {ending(done.returncode)}.", *said]))
    return printed


def with_counters(run: Run, printed: str) -> list[Launch]:
    """Returns a run's launches with the counters that ncu printed for them."""
    counted = ncu.read(printed)
    if [name for name, _ in counted] != [launch.name for launch in run.launches]:
        raise CountersError(
            f"Nsight Compute counted {len(counted):,} launches, which are not the model's {len(run.launches):,}. "
            "The model must launch the same kernels in every inference."
        )
    return [dataclasses.replace(launch, counters=own) for launch, (_, own) in zip(run.launches, counted, strict=True)]
