"""Compiles the sizes of a saved program, one at a time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

from passlens.building.measured_runs import pinned_options, source_hashes
from passlens.driver.compile import EarlierCompiles, compile_model
from passlens.errors import OptionError, ProfileError
from passlens.frontend.read_once_path import ReadOncePath
from passlens.ir.types import Array
from passlens.measure.checks import Checks
from passlens.measure.keep_float32 import with_kept_nodes
from passlens.options import Options
from passlens.profile.analysis.segments import follows_data
from passlens.profile.events import Event, Progress, RunEnded, RunUpdated
from passlens.profile.record import Run, RunState
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.saved.contents import SizeContents
from passlens.tuning.layouts import WeightLayouts
from passlens.verify.verification import verify_program


class SizeCompiler:
    """Compiles one model at several sizes.

    Each program is closed before the next is compiled, so the device holds only one at a time.
    """

    def __init__(self, model: str, inputs: Mapping[str, Array], on_progress: Callable[[str], None]) -> None:
        self._model, self._inputs, self._on_progress = ReadOncePath(model), inputs, on_progress

    def tune(self, requested: Sequence[Options], checks: Checks) -> list[SizeContents]:
        """Compiles and tunes each size, and verifies it if this machine has the device.

        The largest size is compiled first, so it chooses the layouts of the weights. The result lists the smallest
        first.
        """
        earlier, sizes = EarlierCompiles(layouts=WeightLayouts()), []
        for options in sorted(requested, key=_volume, reverse=True):
            recorder = Recorder(options, self._listener(options))
            settled = with_kept_nodes(self._model, options, recorder, self._inputs, checks)
            with self._model.reading(), self._compile(settled, recorder, earlier) as program:
                if recorder.run.hardware and recorder.run.hardware.device:
                    recorder.progress("verifying")
                    verification, _ = verify_program(
                        self._model, program, checks.tolerance, self._inputs, tokens=checks.tokens
                    )
                    recorder.emit(RunUpdated(verification=verification))
                sizes += program.contents()
        return sizes[::-1]

    def rebuild(self, run: Run, requested: Options) -> list[SizeContents]:
        """Builds exactly the kernels that a run measured, with no tuning.

        The result carries that run's record, so the file says what was measured. Raises ProfileError if the generated
        source differs from the run's.
        """
        options = pinned_options(run, requested)
        recorder = Recorder(options, self._listener(options))
        try:
            program = self._compile(options, recorder, EarlierCompiles(measured_on=run.hardware))
        except OptionError as error:  # a pin that names no problem, or that is no config of its kernel
            raise _kernels_differ(run) from error
        with program:
            if source_hashes(recorder.run) != source_hashes(run):
                raise _kernels_differ(run)
            return [SizeContents(run, size.contents) for size in program.contents()]

    def _compile(self, options: Options, recorder: Recorder, earlier: EarlierCompiles) -> Program:
        program = compile_model(self._model, options, recorder, earlier, self._inputs)
        recorder.emit(RunEnded(RunState.FINISHED))
        for warning in recorder.run.warnings:
            warnings.warn(warning, stacklevel=1)
        return program

    def _listener(self, options: Options) -> Callable[[Event], None]:
        """Returns a listener that passes progress on as text, with the size in front."""
        size = "".join(f"{name} {value}: " for name, value in options.dim_params.items())

        def listen(event: Event) -> None:
            if isinstance(event, Progress):
                count = f" · {event.done} of {event.total} candidates" if event.total else ""
                self._on_progress(f"{size}{event.activity}{count}")

        return listen


def _volume(options: Options) -> int:
    fixed = (size for size in options.dim_params.values() if isinstance(size, int))
    return math.prod([*fixed, *(sizes[-1] for sizes in options.ranges.values())])


def _kernels_differ(run: Run) -> ProfileError:
    processor = run.hardware.device if run.hardware else None
    inputs = " Its shapes depend on the data, so give the same --inputs." if follows_data(run) else ""
    return ProfileError(
        f"The kernels here are not those that Passlens {run.compiler.version} measured on {processor or run.target}. "
        f"Build with that version, on such a device or for its architecture; or profile again.{inputs}"
    )
