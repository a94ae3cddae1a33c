"""How a candidate is named in a chart or a table."""

from __future__ import annotations

import re
from typing import NamedTuple

from passlens.profile.record import (
    Candidate,
    Outcome,
)

_SPELLED_OUT = ("persist", "peel", "strip")  # their initials stand for other fields elsewhere


class Tried(NamedTuple):
    """A candidate, with its problem's label."""

    label: str
    candidate: Candidate


def short_config(config: str) -> str:
    """The details have the whole string; on an axis each field's initial has to do, unless another can have it."""
    if not re.fullmatch(r"v\d+:(\w+=\w+,?)+", config):
        return config
    fields: dict[str, str] = {}
    for name, value in re.findall(r"(\w+)=(\w+)", config):
        fields[name if name[0] in fields or name in _SPELLED_OUT else name[0]] = value
    return " ".join(name + value for name, value in fields.items())


def marks(candidate: Candidate) -> list[str]:
    """One that was never timed has won nothing."""
    found = []
    if candidate.selected and candidate.trial:
        found.append("won in the model")
    elif candidate.selected:
        found.append("chosen" if candidate.outcome is Outcome.UNMEASURED else "winner")
    if candidate.heuristic:
        found.append("eager pick")
    return found


def outcome_text(outcome: Outcome) -> str:
    return outcome.replace("_", " ")
