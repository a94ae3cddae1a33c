"""Builds a model into a `.plx` file, at one size or several. `passlens build` calls this module."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from passlens.building.measured_runs import fastest_runs
from passlens.building.size_compiler import SizeCompiler
from passlens.errors import VerificationFailed
from passlens.inputs.given import given_inputs
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Run, Verdict
from passlens.profile.text import facts
from passlens.runtime.saved import writer


@dataclass(frozen=True)
class Measured:
    """The runs of a profile, whose winners are built in place of tuning."""

    runs: Sequence[Run]
    explicit_options: Collection[str] = ()  # the names of the options that the user gave; a run must match them


def build_saved_program(
    model: str,
    output: Path,
    requested: Sequence[Options],
    checks: Checks,
    measured: Measured | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
    on_warning: Callable[[str], None] = warnings.warn,
) -> None:
    """Compiles the model once for each entry of `requested`, and writes all sizes into one file.

    The entries differ only in their dimensions. With `measured`, nothing is tuned or verified: the kernels are those
    of the fastest matching run of each size. If a size fails verification, this raises VerificationFailed and writes
    nothing.
    """
    inputs = given_inputs(checks.inputs_file, checks.input_values)
    requested = [options.with_shapes_of(inputs) for options in requested]
    compiler = SizeCompiler(model, inputs, on_progress)
    if measured:
        explicit = [*measured.explicit_options, *(["input_dims"] if checks.inputs_file else [])]
        runs = fastest_runs(measured.runs, model, requested, explicit)
        sizes = [size for run in runs for size in compiler.rebuild(run, requested[0])]
    else:
        sizes = compiler.tune(requested, checks)
    for size in sizes:
        _check_verdict(size.run, on_warning)
    on_progress("writing")
    writer.write(output, sizes)


def _check_verdict(run: Run, on_warning: Callable[[str], None]) -> None:
    """Raises an error if verification failed, and warns if it proved nothing."""
    sentence = f"At {facts.sizes(run) or 'its one size'}, verification {facts.verification(run)}."
    if run.verification.status is Verdict.FAILED:
        accept = "" if run.verification.error is None else ", or accept the error with --tolerance"
        raise VerificationFailed(f"{sentence} Nothing was saved. Use another precision{accept}.")
    if run.verification.empty or run.verification.status is Verdict.INCONCLUSIVE:
        on_warning(sentence)
