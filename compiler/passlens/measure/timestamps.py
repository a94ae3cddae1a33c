"""Records when each launch starts and ends in a real graph replay, on an NVIDIA GPU's own clock."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from passlens.errors import DeviceError
from passlens.ir.types import Array
from passlens.measure import cupti
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, Launch, Stage
from passlens.profile.record.inference import TIMESTAMPS
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program

_TRACED_US, _MOST_REPLAYS, _MOST_RECORDS = 1e5, 40, 20_000
_FEWEST_REPLAYS = 3


def record_timestamps(program: Program, inputs: Mapping[str, Array] | None, recorder: Recorder) -> None:
    """Adds a start and an end to each launch of a timed run. If CUPTI fails, the run says why it has none.

    Tracing slows a replay, so it comes after the model has been timed. Only a whole model is one graph. Without
    `inputs`, it traces the inference that ran last.
    """
    run = recorder.run
    if not (run.on_nvidia and run.launches and run.latency_us) or run.segments:
        return
    count = min(int(_TRACED_US / run.latency_us), _MOST_RECORDS // len(run.launches), _MOST_REPLAYS)
    with recorder.span("trace_replay", Stage.MEASURE, MEASURE_LANE):
        recorder.progress("tracing a replay")
        if inputs is not None:
            program.run(inputs)  # verification may have run other sizes since the timing
        try:
            with cupti.tracing() as executions:
                program.time(max(count, _FEWEST_REPLAYS))
            recorder.emit(RunUpdated(launches=with_timestamps(run.launches, executions)))
        except DeviceError as error:
            recorder.emit(RunUpdated(unknown=run.unknown | {TIMESTAMPS: str(error).rstrip(".")}))


def with_timestamps(launches: Sequence[Launch], executions: Sequence[cupti.Execution]) -> list[Launch]:
    """Returns the launches with the timestamps of one whole replay: the median of the faster half.

    A launch may start before the previous one ends, but never before it starts.
    """
    ordered, names = sorted(executions), [launch.name for launch in launches]
    replays = [ordered[first : first + len(names)] for first in range(0, len(ordered), len(names))]
    if not replays or any([each.name for each in replay] != names or not replay[0].start for replay in replays):
        raise DeviceError(f"CUPTI's {len(ordered):,} records are not whole replays of the {len(names):,} launches")
    replays.sort(key=lambda replay: max(each.end for each in replay) - replay[0].start)
    chosen = replays[len(replays) // 4]
    zero = chosen[0].start
    return [
        dataclasses.replace(launch, start_us=(each.start - zero) / 1000, end_us=(each.end - zero) / 1000)
        for launch, each in zip(launches, chosen, strict=True)
    ]
