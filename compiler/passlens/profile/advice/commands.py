"""Writes the command that repeats a run with a change."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from passlens.flags.declaration import flags_of
from passlens.options import Options
from passlens.profile.record import Origin, Run

_FLAGS = flags_of(Options)
_START = ["passlens", "profile"]


def command_of(run: Run) -> list[str] | None:
    """Returns the command that repeats a run, or None for a log or for a model that has no file."""
    if run.arguments:
        return [*_START, *run.arguments]
    if run.origin is Origin.LOG:
        return None
    if not (run.model and run.model.path):  # a recorded example has no path
        return [*_START, *shlex.split(run.command)[len(_START) :]] if run.command else None
    if run.command:  # as 0.2.0 stored it, with the model's path as it was typed
        return [*_START, run.model.path, *shlex.split(run.command)[len(_START) + 1 :]]
    # A compile through the Python API has only its options.
    return with_changes([*_START, run.model.path], {name: run.options.get(name) for name in _FLAGS})


def with_changes(command: Sequence[str], changes: Mapping[str, Any]) -> list[str]:
    """Returns a `passlens profile` command with the changes of an action. A changed flag keeps its place."""
    groups = _flag_groups(command)
    for name, value in changes.items():
        if flag := _FLAGS.get(name):
            groups[flag.name] = flag.words(flag.check(value, name))
        else:
            groups[name] = [] if value is None else [name] if value is True else [name, str(value)]
    return [word for words in groups.values() for word in words]


def same_request(first: Sequence[str], second: Sequence[str]) -> bool:
    """Returns whether two commands have the same flags, in any order. Their models are not compared."""
    ours, theirs = (_flag_groups(command[len(_START) + 1 :]) for command in (first, second))
    return ours == theirs


def values_of(run: Run, flag: str) -> list[str]:
    """Returns the values that the run's command gives a flag."""
    return _flag_groups(command_of(run) or ()).get(flag, [])[1::2]


def family_pins(run: Run) -> dict[str, Any]:
    """Returns the change that drops the pins of single problems, which another graph may not have."""
    pins = run.options.get("pins") or {}
    return {"pins": {name: config for name, config in pins.items() if run.problem(name) is None}} if pins else {}


def same_kernels(run: Run) -> dict[str, Any]:
    """Returns the changes that pin every winner, so that a new run tunes nothing and has this run's kernels."""
    pins = {problem.id: problem.winner.config for problem in run.problems if problem.winner}
    return {"pins": pins, "tuning_budget": None}


def _flag_groups(command: Sequence[str]) -> dict[str, list[str]]:
    """Groups a command's words by flag. Those before the first flag go under the empty name."""
    groups: dict[str, list[str]] = {}
    flag = ""
    for word in command:
        flag = word if word.startswith("--") else flag
        groups.setdefault(flag, []).append(word)
    return groups
