"""Selects the runs of a profile whose winners `passlens build --winners` builds."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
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
from passlens.profile.text import facts
from passlens.profile.text.ranges import sizes_text
from passlens.runtime.input_checks import describe_shapes

# These options say how to build on this machine. All others say what to build, so they select among the runs.
_MACHINE_OPTIONS = ("jobs", "threads", "cache")
_SIZE_OPTIONS = ("input_dims", "dim_params")


def fastest_runs(
    recorded: Sequence[Run], model: str, requested: Sequence[Options], explicit: Sequence[str]
) -> list[Run]:
    """Returns the fastest run of each requested size, or of every size in the profile if none was requested.

    `explicit` names the options that the user gave. Only runs of this model with those values are considered.
    """
    runs = _usable(recorded)
    for name in explicit:
        if name in flags_of(Options) and name not in (*_MACHINE_OPTIONS, *_SIZE_OPTIONS):
            runs = _with_option(runs, name, requested[0])
    runs = _of_model(runs, model)
    by_shapes: dict[object, list[Run]] = {}
    for run in runs:
        by_shapes.setdefault(
            (dataclasses.replace(run.workload, values={}, tokens={}).key, run.options.get("kv_cache")), []
        ).append(run)
    if set(explicit) & set(_SIZE_OPTIONS):
        groups = [_of_size(runs, model, options) for options in requested]
    else:
        groups = list(by_shapes.values())
    chosen = [run for group in groups for run in group]
    _require_one("target", {run.target for run in chosen})
    _require_one("kv-cache", {f"a KV cache of {run.options.get('kv_cache') or 'no'} tokens" for run in chosen})
    _require_one("precision", {str(run.precision) for run in chosen})
    return [min(reversed(group), key=lambda run: run.latency_us or math.inf) for group in groups]


def pinned_options(run: Run, requested: Options) -> Options:
    """Returns the options that compile the run's graph again, with each of its winners pinned."""
    known = {name: value for name, value in run.options.items() if name in flags_of(Options)}
    pins = {problem.id: problem.winner.config for problem in run.problems if problem.winner}
    own = {name: getattr(requested, name) for name in _MACHINE_OPTIONS}
    settled: dict[str, Any] = {"target": run.target, "pins": pins, "tuning_budget": None, "tune_list": None}
    settled |= {"input_dims": run.shapes or known.get("input_dims"), "keep_float32": ()}
    options = Options.from_keywords(known | own | settled)
    return dataclasses.replace(options, float32_nodes=run.kept_float32.nodes if run.kept_float32 else ())


def source_hashes(run: Run) -> Mapping[str, str | None]:
    """Returns the hash of each winner's generated source, by problem id."""
    return {problem.id: problem.winner.artifacts.get("source") for problem in run.problems if problem.winner}


def _usable(runs: Sequence[Run]) -> list[Run]:
    """Returns the finished runs of Passlens's own compiler that did not fail verification."""
    own = [run for run in runs if run.capabilities.rebuildable]
    finished = [run for run in own if run.state is RunState.FINISHED]
    if not finished:
        raise ProfileError(
            "The profile has no finished run of Passlens's own compiler. Record one with `passlens profile`."
        )
    if not (usable := [run for run in finished if run.verification.status is not Verdict.FAILED]):
        raise ProfileError(
            "Every run of the profile failed verification. Profile the model in another precision, or with --tolerance."
        )
    return usable


def _with_option(runs: Sequence[Run], name: str, requested: Options) -> list[Run]:
    """Returns the runs in which the option `name` has the requested value."""
    wanted, flag = requested.to_dict()[name], flags_of(Options)[name]

    def has_it(run: Run) -> bool:
        if name == "target":
            return wanted in ("auto", run.target, run.target.partition(":")[0])
        return bool(run.options.get(name) == wanted)

    if matching := list(filter(has_it, runs)):
        return matching
    found = ", ".join(sorted({str(run.target if name == "target" else run.options.get(name)) for run in runs}))
    raise ProfileError(
        f"The profile has no run with {' '.join(flag.words(getattr(requested, name))) or flag.name}; "
        f"its runs have {found}. Leave {flag.name} out, or profile with it first."
    )


def _of_model(runs: Sequence[Run], model: str) -> list[Run]:
    """Returns the runs whose model has the same hash as this file.

    The hash covers the weight files that the import opens, so the model is imported at one run's sizes.
    """
    for sha256, run in {run.workload.sha256: run for run in runs}.items():
        options = pinned_options(run, Options())
        with contextlib.suppress(InputError):  # the sizes may be another model's
            if load(model, options, Recorder(options))[0].digest()[0] == sha256:
                return [each for each in runs if each.workload.sha256 == sha256]
    names = ", ".join(sorted({f"{run.model_name} ({(run.workload.sha256 or '')[:8]})" for run in runs}))
    if export := next((run.model.export for run in runs if run.model and run.model.export), None):
        versions = ", ".join(f"{name} {version}" for name, version in export.versions.items())
        raise ProfileError(
            f"The profile is of another model, or of another export: {names}, by {versions}. "
            "Build with those versions or from the file that --save-onnx kept, or profile again."
        )
    raise ProfileError(
        f"The profile is of another model: {names}. {model} is not that file. "
        "Profile this model first, or build without --winners."
    )


def _of_size(runs: Sequence[Run], model: str, requested: Options) -> list[Run]:
    """Returns the runs that have the requested input shapes."""
    if requested.ranges or all(run.options.get("kv_cache") for run in runs):
        if matching := [run for run in runs if run.options.get("dim_params") == requested.dim_params]:
            return matching
        raise ProfileError(
            f"The profile has no run of {sizes_text(requested.dim_params)}. "
            "Profile those sizes first, or build without --winners."
        )
    bound = bind_dims(describe_model(open_model(model)).inputs, requested.input_dims, requested.dim_params)
    shapes = {name: list(sizes) for name, sizes in bound.items()}
    if matching := [run for run in runs if run.shapes == shapes and not run.ranges]:
        return matching
    found = "; ".join(
        dict.fromkeys(facts.sizes(run) if run.ranges else describe_shapes(run.shapes or {}) for run in runs)
    )
    raise ProfileError(
        f"The profile has no run of {describe_shapes(shapes)}, only of {found}. "
        "Profile that size first, or build without --winners."
    )


def _require_one(option: str, values: set[str]) -> None:
    if len(values) > 1:
        raise OptionError(f"The profile has runs of {' and '.join(sorted(values))}. Choose one with --{option}.")
