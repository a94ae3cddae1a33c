"""Compiles and verifies the sizes of a saved program, one at a time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

from passlens.building.measured_runs import options_of, sources_of
from passlens.driver.compile import EarlierCompiles, compile_model
from passlens.errors import OptionError, ProfileError
from passlens.frontend.pinned_path import PinnedPath
from passlens.ir.types import Array
from passlens.options import Options
from passlens.profile.analysis.segments import compiled_for_data
from passlens.profile.events import Event, Progress, RunEnded, RunUpdated
from passlens.profile.record import Run, RunState
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.saved.contents import SizeContents
from passlens.tuning.layouts import WeightLayouts
from passlens.verify.verification import verify_program


class SizeBuilder:
    """Each program is closed before the next is compiled, so that the device need hold only one."""

    def __init__(self, model: str, given: Mapping[str, Array], say: Callable[[str], None]) -> None:
        self._model, self._given, self._say = PinnedPath(model), given, say

    def tuned(self, wishes: Sequence[Options], tolerance: float | None) -> list[SizeContents]:
        """Verified, where the machine has the device. The largest goes first, and so chooses the weights' layouts."""
        earlier, sizes = EarlierCompiles(layouts=WeightLayouts()), []
        for options in sorted(wishes, key=lambda wish: math.prod(wish.dim_params.values()), reverse=True):
            recorder = Recorder(options, self._listener(options))
            with self._model.reading(), self._compile(options, recorder, earlier) as program:
                if recorder.run.hardware and recorder.run.hardware.device:
                    recorder.progress("verifying")
                    recorder.emit(
                        RunUpdated(verification=verify_program(self._model, program, tolerance, self._given)[0])
                    )
                sizes += program.contents()
        return sizes[::-1]

    def as_measured(self, run: Run, wish: Options) -> list[SizeContents]:
        """With the run's own record, so that the file says what was measured."""
        options = options_of(run, wish)
        recorder = Recorder(options, self._listener(options))
        try:
            program = self._compile(options, recorder, EarlierCompiles(measured_on=run.hardware))
        except OptionError as error:  # a pin that names no problem, or that is no config of its kernel
            raise _other_kernels(run) from error
        with program:
            if sources_of(recorder.run) != sources_of(run):
                raise _other_kernels(run)
            return [SizeContents(run, size.contents) for size in program.contents()]

    def _compile(self, options: Options, recorder: Recorder, earlier: EarlierCompiles) -> Program:
        program = compile_model(self._model, options, recorder, earlier, self._given)
        recorder.emit(RunEnded(RunState.FINISHED))
        for warning in recorder.run.warnings:
            warnings.warn(warning, stacklevel=1)
        return program

    def _listener(self, options: Options) -> Callable[[Event], None]:
        size = "".join(f"{name} {value}: " for name, value in options.dim_params.items())

        def listen(event: Event) -> None:
            if isinstance(event, Progress):
                count = f" · {event.done} of {event.total} candidates" if event.total else ""
                self._say(f"{size}{event.activity}{count}")

        return listen


def _other_kernels(run: Run) -> ProfileError:
    processor = run.hardware.device if run.hardware else None
    inputs = " Its shapes depend on the data, so give the same --inputs." if compiled_for_data(run) else ""
    return ProfileError(
        f"The kernels here are not those that Passlens {run.compiler.version} measured on {processor or run.target}. "
        f"Build with that version, on such a device or for its architecture; or profile again.{inputs}"
    )
