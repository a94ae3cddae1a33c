"""Finds the settings in which runs differ, and gives each run a short, unique name from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from passlens.profile.private_names import host_of
from passlens.profile.record import Origin, Run
from passlens.profile.record.workload import shape_text, values_text

_engine = attrgetter("engine")
_Fact = Callable[[Run], str | None]
_NAMING_OPTIONS = (
    "threads",
    "jobs",
    "opt_level",
    "skip_passes",
    "add_passes",
    "deterministic",
    "exhaustive",
    "pins",
    "tune_list_length",
    "until",
    "data_bound",
    "keep_float32",
)
_DISTINCTIONS: tuple[_Fact, ...] = (
    lambda run: run.model_name,
    _engine,
    lambda run: run.target,
    lambda run: run.precision,
    lambda run: None if run.cache == "unknown" else f"{run.cache} cache",
)


def run_names(runs: Sequence[Run]) -> list[str]:
    """Returns a unique name for each run: the user's own, or its label and whatever sets it apart from the others."""
    known = [run for run in runs if run.hardware]  # a run that has just started has not recorded its settings yet
    differing = [fact for fact in (*_size_facts(runs), *_DISTINCTIONS) if len(set(map(fact, known)) - {None}) > 1]
    if _engine not in differing and any(run.engine_label and run.origin is Origin.LIVE for run in runs):
        differing.insert(0, _engine)
    if len({(run.target, device_name(run)) for run in known}) > len({run.target for run in known}):
        differing.append(device_name)
    differing += _option_facts([run for run in known if run.origin is Origin.LIVE])
    differing += _value_facts(runs) + _token_facts(runs)
    names = [run.name or " · ".join(filter(None, [run.label, *(fact(run) for fact in differing)])) for run in runs]
    totals, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        if totals[name] > 1:
            names[at] += f" #{seen[name]}"
    return names


def _size_facts(runs: Sequence[Run]) -> list[_Fact]:
    """Returns functions that name a run's sizes.

    They give the named dimensions if those explain all differences in shape, and otherwise one input's shape.
    """

    def dimension(name: str, run: Run) -> str | None:
        size = (run.options.get("dim_params") or {}).get(name)
        return None if size is None else f"{name} {size}"

    if (varied := _first_varied_input(runs)) is None:
        return [partial(dimension, name) for name in dict.fromkeys(x for run in runs for x in run.workload.ranges)]
    if all(run.options.get("dim_params") and not run.options.get("input_dims") for run in runs):
        names = dict.fromkeys(name for run in runs for name in run.options["dim_params"])
        return [partial(dimension, name) for name in names]
    return [lambda run: shape_text(run.shapes[varied]) if run.shapes and varied in run.shapes else None]


def _option_facts(runs: Sequence[Run]) -> list[_Fact]:
    """Returns a function for each option in which the runs differ, which names the option's value."""

    def option(name: str, run: Run) -> str | None:
        value, words = run.options.get(name), name.replace("_", " ")
        if value is None or value is False or not option_text(value):
            return None
        return words if value is True or isinstance(value, dict) else f"{words} {option_text(value)}"

    # Only differences among the runs of one compiler count, since another compiler may lack the option.
    engines = {run.engine for run in runs}
    facts: list[_Fact] = [partial(option, name) for name in _NAMING_OPTIONS]
    return [fact for fact in facts if len({(run.engine, fact(run)) for run in runs}) > len(engines)]


def _value_facts(runs: Sequence[Run]) -> list[_Fact]:
    """Returns a function for each input whose typed values differ among the runs, which names those values."""

    def values(name: str, run: Run) -> str | None:
        return f"{name} {values_text(run.input_values[name])}" if name in run.input_values else None

    typed = dict.fromkeys(name for run in runs for name in run.input_values)
    facts: list[_Fact] = [partial(values, name) for name in typed]
    return [fact for fact in facts if len(set(map(fact, runs))) > 1]


def _token_facts(runs: Sequence[Run]) -> list[_Fact]:
    """Returns a function for each count of tokens in which the runs with a KV cache differ, which names that count."""

    def count(name: str, run: Run) -> str | None:
        return f"{name} {run.generation.tokens[name]}" if run.generation else None

    counts = [run.generation.tokens for run in runs if run.generation]
    return [partial(count, name) for name in next(iter(counts), {}) if len({each[name] for each in counts}) > 1]


def _first_varied_input(runs: Sequence[Run]) -> str | None:
    """Returns the first input that has different shapes in runs of one model."""
    first_seen: dict[tuple[str | None, str], list[int]] = {}
    for run in runs:
        for name, sizes in (run.shapes or {}).items():
            if first_seen.setdefault((run.model_name, name), sizes) != sizes:
                return name
    return None


def option_text(value: object) -> str:
    """Returns an option's value as short text."""
    if isinstance(value, dict):
        return " ".join(f"{name}={option_text(item)}" for name, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def device_name(run: Run) -> str | None:
    """Returns the name of the run's device, with its host if the run was remote."""
    if run.hardware is None or not run.hardware.device:
        return None
    return run.hardware.device + (f" on {host_of(run.hardware.remote)}" if run.hardware.remote else "")
