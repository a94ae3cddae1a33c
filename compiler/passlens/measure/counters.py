"""Adds hardware counters to a run's launches. Nsight Compute reads them in another process, after the timing."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from passlens.errors import CountersError, Error
from passlens.ir.types import Array
from passlens.measure import counted_run, ncu
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Launch, Run, Stage
from passlens.profile.record.counters import NO_COUNTERS
from passlens.profile.recorder import Recorder
from passlens.profile.text import units
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.system import temporary
from passlens.system.processes import child_environment, python_command
from passlens.system.programs import ending
from passlens.system.resource_errors import explaining_resource_errors

# Each of ncu's passes loads the program, runs it, and stops at every launch.
_LEAST_S, _LAUNCH_S, _GIB_S, _LATENCIES = 300, 1, 120, 100


@dataclasses.dataclass(frozen=True)
class CountedWork:
    """The inference to count. A decoder with a KV cache takes the prompt first, and `inputs` are those of a step."""

    inputs: Mapping[str, Array]
    prompt: Mapping[str, Array] | None = None
    prompt_launches: int = 0


@contextlib.contextmanager
def counters_afterwards(program: Program, work: CountedWork, recorder: Recorder) -> Iterator[None]:
    """Adds counters to a run's launches after the block. If they cannot be read, the run only gets a warning.

    Reading them may take minutes, and be cancelled, so it comes after everything else. The program is saved before the
    block and then closed, since the other process needs as much device memory.
    """
    with contextlib.ExitStack() as stack:
        saved = None
        with _only_warning(recorder):
            tool, folder = ncu.find(), stack.enter_context(temporary.folder())
            with recorder.span("read_counters", Stage.MEASURE, MEASURE_LANE):
                runnable = program.unpadded if isinstance(program, RangedProgram) and program.unpadded else program
                runnable.save(folder / counted_run.PROGRAM)
                (folder / counted_run.INPUTS).write_bytes(pickle.dumps((work.prompt, dict(work.inputs))))
                program.close()
            saved = folder
        yield
        if saved:
            with _only_warning(recorder), recorder.span("read_counters", Stage.MEASURE, MEASURE_LANE):
                recorder.progress("reading counters with Nsight Compute")
                printed = _profiled(tool, saved, recorder.run, work.prompt_launches)
                recorder.emit(RunUpdated(launches=with_counters(recorder.run, printed)))


@contextlib.contextmanager
def _only_warning(recorder: Recorder) -> Iterator[None]:
    try:
        with explaining_resource_errors():
            yield
    except (Error, OSError) as error:
        recorder.warn(f"{NO_COUNTERS} {error}")


def time_limit(run: Run, skipped: int, program_bytes: int) -> float:
    """Returns the seconds after which ncu is taken to hang. They grow with the program's size and work."""
    launches, latency_s = skipped + len(run.launches), (run.latency_us or 0) / 1e6
    return _LEAST_S + _LAUNCH_S * launches + _GIB_S * program_bytes / 2**30 + _LATENCIES * latency_s


def _profiled(tool: str, folder: Path, run: Run, skipped: int) -> str:
    """Runs the program in `folder` under ncu, and returns what ncu printed."""
    log, capability = folder / "ncu.log", int(run.target.rpartition("_")[2])
    flags = ncu.flags(capability, skipped + (counted_run.INFERENCES - 1) * len(run.launches), log)
    limit = time_limit(run, skipped, (folder / counted_run.PROGRAM).stat().st_size)
    # Killing ncu would leave the program on the GPU, so that ends itself a second later.
    command = python_command(counted_run.__name__, str(folder), str(time.monotonic() + limit + 1))
    try:
        done = subprocess.run(
            [tool, *flags, *command],
            env=child_environment({"LC_ALL": "C"}),  # ncu formats numbers by the locale
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit,
        )
    except OSError as error:  # its own text has the tool's folder, which a report must not show
        raise CountersError(f"Nsight Compute cannot be started: {error.strerror}. Check that ncu runs.") from None
    except subprocess.TimeoutExpired:
        raise CountersError(
            f"Nsight Compute did not finish within {units.rough_seconds(limit)}, and was stopped. "
            "Stop other programs that profile or fill the GPU, and try again."
        ) from None
    printed = done.stdout + (log.read_text(errors="replace") if log.exists() else "")
    if (failure := ncu.failure(f"{done.stderr}\n{printed}")) or done.returncode:
        said = [line for line in done.stderr.splitlines() if line and not line.startswith("==")][-1:]
        raise CountersError(" ".join([failure or f"Nsight Compute {ending(done.returncode)}.", *said]))
    return printed


def with_counters(run: Run, printed: str) -> list[Launch]:
    """Returns a run's launches with the counters that ncu printed for them."""
    if not (counted := ncu.read(printed)):
        raise CountersError("Nsight Compute printed no counters. Check that `ncu --version` names Nsight Compute.")
    if [name for name, _ in counted] != [launch.name for launch in run.launches]:
        raise CountersError(
            f"Nsight Compute counted {len(counted):,} launches, which are not the model's {len(run.launches):,}. "
            "The model must launch the same kernels in every inference."
        )
    return [dataclasses.replace(launch, counters=own) for launch, (_, own) in zip(run.launches, counted, strict=True)]
