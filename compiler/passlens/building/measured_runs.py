"""Chooses the runs of a profile whose winners `passlens build --winners` builds."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from passlens.driver.loading import load
from passlens.errors import InputError, OptionError, ProfileError
from passlens.flags.declaration import flags_of
from passlens.frontend.describe import describe as describe_model
from passlens.frontend.dims import bind_dims
from passlens.frontend.model_file import open_model
from passlens.options import Options
from passlens.profile.record import Run, RunState, Verdict
from passlens.profile.recorder import Recorder
from passlens.runtime.multi_size_program import describe

# These say how to build, and the others what. Those choose among the runs, as does the target.
_OF_THIS_MACHINE = ("jobs", "threads", "cache")
_SIZES = ("input_dims", "dim_params")


def measured_runs(
    path: Path, recorded: Sequence[Run], model: str, wishes: Sequence[Options], given: Sequence[str]
) -> list[Run]:
    """The fastest run of each wished size, or of each that the profile has. `given` names the options that were."""
    runs = _usable(path, recorded)
    for name in given:
        if name in flags_of(Options) and name not in (*_OF_THIS_MACHINE, *_SIZES):
            runs = _having(path, runs, name, wishes[0])
    runs = _of_model(path, runs, model)
    by_shapes: dict[object, list[Run]] = {}
    for run in runs:
        by_shapes.setdefault(run.workload.key, []).append(run)
    if set(given) & set(_SIZES):
        groups = [_of_size(path, runs, model, wish) for wish in wishes]
    else:
        groups = list(by_shapes.values())
    chosen = [run for group in groups for run in group]
    _refuse_several(path, "target", {run.target for run in chosen})
    _refuse_several(path, "precision", {str(run.precision) for run in chosen})
    return [min(reversed(group), key=lambda run: run.latency_us or math.inf) for group in groups]


def options_of(run: Run, wish: Options) -> Options:
    """Those that compile the run's graph, with each of its winners pinned."""
    known = {name: value for name, value in run.options.items() if name in flags_of(Options)}
    pins = {problem.id: problem.winner.config for problem in run.problems if problem.winner}
    own = {name: getattr(wish, name) for name in _OF_THIS_MACHINE}
    settled: dict[str, Any] = {"target": run.target, "pins": pins, "tuning_budget": None, "tune_list": None}
    return Options.from_keywords(known | own | settled | {"input_dims": run.shapes or known.get("input_dims")})


def sources_of(run: Run) -> Mapping[str, str | None]:
    """A hash of each winner's source, by problem."""
    return {problem.id: problem.winner.artifacts.get("source") for problem in run.problems if problem.winner}


def _usable(path: Path, runs: Sequence[Run]) -> list[Run]:
    own = [run for run in runs if run.capabilities.rebuildable]
    finished = [run for run in own if run.state is RunState.FINISHED]
    if not finished:
        raise ProfileError(
            f"{path} has no finished run of Passlens's own compiler. Record one with `passlens profile`."
        )
    if not (usable := [run for run in finished if run.verification.status is not Verdict.FAILED]):
        raise ProfileError(
            f"Every run of {path} failed verification. Profile it in another precision, or with --tolerance."
        )
    return usable


def _having(path: Path, runs: Sequence[Run], name: str, wish: Options) -> list[Run]:
    wanted, flag = wish.to_dict()[name], flags_of(Options)[name]

    def has_it(run: Run) -> bool:
        if name == "target":
            return wanted in ("auto", run.target, run.target.partition(":")[0])
        return bool(run.options.get(name) == wanted)

    if matching := list(filter(has_it, runs)):
        return matching
    found = ", ".join(sorted({str(run.target if name == "target" else run.options.get(name)) for run in runs}))
    raise ProfileError(
        f"{path} has no run with {' '.join(flag.words(getattr(wish, name))) or flag.name}; its runs have {found}. "
        f"Leave {flag.name} out, or profile with it first."
    )


def _of_model(path: Path, runs: Sequence[Run], model: str) -> list[Run]:
    """A model's hash covers the weight files that importing it opens, so it is imported at one run's sizes."""
    for sha256, run in {run.workload.sha256: run for run in runs}.items():
        options = options_of(run, Options())
        with contextlib.suppress(InputError):  # the sizes may be another model's
            if load(model, options, Recorder(options))[0].digest()[0] == sha256:
                return [each for each in runs if each.workload.sha256 == sha256]
    names = ", ".join(sorted({f"{run.model_name} ({(run.workload.sha256 or '')[:8]})" for run in runs}))
    raise ProfileError(
        f"{path} is a profile of other work: of the model {names}, and {model} is not that file. "
        "Profile this model first, or build without --winners."
    )


def _of_size(path: Path, runs: Sequence[Run], model: str, wish: Options) -> list[Run]:
    bound = bind_dims(describe_model(open_model(model)).inputs, wish.input_dims, wish.dim_params)
    shapes = {name: list(sizes) for name, sizes in bound.items()}
    if matching := [run for run in runs if run.shapes == shapes]:
        return matching
    found = "; ".join(dict.fromkeys(describe(run.shapes or {}) for run in runs))
    raise ProfileError(
        f"{path} is a profile of other work: it has no run of {describe(shapes)}, only of {found}. "
        "Profile that size first, or build without --winners."
    )


def _refuse_several(path: Path, option: str, values: set[str]) -> None:
    if len(values) > 1:
        raise OptionError(f"{path} has runs of {' and '.join(sorted(values))}. Choose one with --{option}.")
