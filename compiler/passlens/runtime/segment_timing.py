"""Times the segments of a segmented program, on the inputs that they had in its last inference."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from passlens.ir.types import TensorType
from passlens.profile.record import Segment
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.host_session import HostSession
from passlens.runtime.ranged_program import Binding, RangedProgram

_TRIES = 3  # inferences that are run for each one that counts


@dataclass(frozen=True)
class SegmentRun:
    """One segment as an inference ran it, with its inputs."""

    record: Segment
    runner: HostSession | CompiledProgram | RangedProgram
    inputs: Mapping[str, Any]

    @property
    def program(self) -> CompiledProgram | None:
        """The program whose kernels ran, which for a padded segment is that of one capacity."""
        if isinstance(self.runner, RangedProgram):
            return _binding(self.runner, self.inputs).program
        return self.runner if isinstance(self.runner, CompiledProgram) else None

    @property
    def outputs(self) -> Mapping[str, TensorType]:
        """The types of a compiled segment's results."""
        assert not isinstance(self.runner, HostSession)
        return (_binding(self.runner, self.inputs) if isinstance(self.runner, RangedProgram) else self.runner).outputs


def _binding(program: RangedProgram, inputs: Mapping[str, Any]) -> Binding:
    binding = program.binding({name: np.shape(value) for name, value in inputs.items()})
    assert binding
    return binding


class _Sample(NamedTuple):
    work_us: float
    transfer_us: float = 0.0


def time_whole(steps: Sequence[SegmentRun], count: int) -> list[float]:
    """Returns the microseconds of each of `count` runs of all segments, on the host's clock."""
    return [_microseconds(lambda: [step.runner.run(step.inputs) for step in steps]) for _ in range(count)]


def time_each(steps: Sequence[SegmentRun], count: int) -> list[Segment]:
    """Returns each segment's record, with its median times over the `count` fastest inferences.

    The segments run in order, so each finds the caches as a real inference leaves them.
    """
    time_whole(steps, 1)  # gives each padded program its lengths
    inferences = [[_sample(step) for step in steps] for _ in range(_TRIES * count)]
    fastest = sorted(inferences, key=lambda samples: sum(map(sum, samples)))[:count]
    return [_with_times(step, samples) for step, samples in zip(steps, zip(*fastest, strict=True), strict=True)]


def _sample(step: SegmentRun) -> _Sample:
    if (program := step.program) is None:
        return _Sample(_microseconds(lambda: step.runner.run(step.inputs)))
    inputs = {name: np.asarray(array, order="C") for name, array in step.inputs.items() if np.size(array)}
    results = {name: np.empty(x.shape, x.dtype.numpy) for name, x in step.outputs.items() if x.size}
    with program.held() as loaded:

        def upload() -> None:
            for name, array in inputs.items():
                loaded.device.upload(loaded.address_of(loaded.linked.inputs[name]), array)

        def download() -> None:
            for name, array in results.items():
                loaded.device.download(loaded.address_of(loaded.linked.outputs[name]), array)

        upload_us, (work_us,), download_us = _microseconds(upload), loaded.replay.time(1), _microseconds(download)
    return _Sample(work_us, upload_us + download_us)


def _with_times(step: SegmentRun, samples: Sequence[_Sample]) -> Segment:
    work_us, transfer_us = (round(statistics.median(column), 2) for column in zip(*samples, strict=True))
    if isinstance(step.runner, HostSession):
        return dataclasses.replace(step.record, time_us=work_us)
    copied = sum(np.asarray(x).nbytes for x in step.inputs.values()) + sum(x.bytes for x in step.outputs.values())
    return dataclasses.replace(step.record, time_us=work_us, transfer_us=transfer_us, transfer_bytes=copied)


def _microseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6
