"""Names and explains a candidate's perf config and outcome in charts and tables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from passlens.descriptions.configs import Fields
from passlens.descriptions.outcomes import OUTCOMES
from passlens.profile.record import Candidate, Outcome
from passlens_app.presentation.tables import Column

_FIELD = re.compile(r"(\w+)=(\w+)")
_SPELLED_OUT = ("persist", "peel", "strip")  # other fields have the same initials
_TILE = ("m", "n", "k")


class CandidateItem(NamedTuple):
    """A candidate, with its problem's label and the meanings of its config's fields."""

    label: str
    candidate: Candidate
    meanings: Fields


def short_config(config: str) -> str:
    """Shortens a config for an axis. A field goes by its initial, unless that would be ambiguous."""
    return " ".join(short + value for short, (_, value) in _short_fields(config).items()) or config


def readable_config(config: str) -> str:
    """Returns a config for a table's cell, with its fields' whole names and spaces at which it can wrap."""
    return " ".join(f"{name}={value}" for name, value in _short_fields(config).values()) or config


def abbreviation_key(configs: Iterable[str]) -> str:
    """Returns a sentence that spells out the initials in these configs' short names. It is empty if they have none."""
    names = dict.fromkeys((short, name) for config in configs for short, (name, _) in _short_fields(config).items())
    tile = "/".join(name for _, name in names if name in _TILE)
    entries = [f"{tile} = tile sizes"] if tile else []
    entries += [f"{short} = {name}" for short, name in names if short != name]
    return f"In config names, {', '.join(entries)}." if entries else ""


def _short_fields(config: str) -> dict[str, tuple[str, str]]:
    """Returns each field's name and value by its short name. Another compiler's config has no fields."""
    fields: dict[str, tuple[str, str]] = {}
    for name, value in _FIELD.findall(config) if re.fullmatch(r"v\d+:(\w+=\w+,?)+", config) else ():
        fields[name if name[0] in fields or name in _SPELLED_OUT else name[0]] = name, value
    return fields


def explained_fields(config: str, meanings: Fields) -> list[tuple[str, str]]:
    """Returns each field that has a description as `name=value`, with that description."""
    return [(f"{name}={value}", meanings[name]) for name, value in _FIELD.findall(config) if name in meanings]


def field_lines(config: str, meanings: Fields) -> list[str]:
    """Returns a line of a tooltip for each field that has a description."""
    return [f"{field}: {meaning}" for field, meaning in explained_fields(config, meanings)]


def config_tip(tried: CandidateItem) -> str:
    return "\n".join([tried.candidate.config, *field_lines(tried.candidate.config, tried.meanings)])


def full_outcome(candidate: Candidate) -> str:
    return ", ".join([outcome_text(candidate.outcome), *marks(candidate)])


def outcome_tip(tried: CandidateItem) -> str:
    return f"{full_outcome(tried.candidate)}\n{OUTCOMES[tried.candidate.outcome]}"


def marks(candidate: Candidate) -> list[str]:
    """Returns a candidate's labels, such as "winner". One that was never timed is only "chosen"."""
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


CONFIG = Column(
    "Config",
    lambda tried: tried.candidate.config,
    screen=lambda tried: readable_config(tried.candidate.config),
    tip=config_tip,
    meaning="The candidate's perf config. Hover over one to see what its fields mean.",
)
