"""The output flags, printing and exit statuses that all commands share."""

from __future__ import annotations

import json
from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from passlens.profile.analysis.deployment import NO_LIMITS, Limits
from passlens.profile.record import Profile
from passlens.profile.summary import summarise
from passlens_app.terminal.layers import print_layers
from passlens_app.terminal.profiles import Detail, print_profile
from passlens_app.terminal.text import console, plain

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document to standard output, and nothing else.")]
SameWork = Annotated[
    bool,
    typer.Option(
        "--same-work", help="Treat the logs as having the same model and sizes as the other runs, to compare them."
    ),
]
Details = Annotated[
    bool, typer.Option("--details", help="Also show every run's warnings, findings, passes and kernels.")
]
Everything = Annotated[bool, typer.Option("--all", help="As --details, with every pass, kernel and skipped config.")]


class Status(IntEnum):
    FINE = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 3


def complain(message: str, kind: str = "error") -> None:
    """Prints an error or a warning to standard error."""
    label = (f"{kind}: ", "bold red" if kind == "error" else "yellow")
    console(stderr=True).print(Text.assemble(label, plain(message)), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def detail_of(details: bool, everything: bool) -> Detail:
    return Detail.EVERYTHING if everything else Detail.TABLES if details else Detail.ANSWER


def present(
    profile: Profile,
    as_json: bool,
    detail: Detail,
    layers: bool = False,
    limits: Limits = NO_LIMITS,
    saved: Path | None = None,
) -> None:
    if as_json:
        print_json(summarise(profile, limits))
    elif layers:
        print_layers(console(), profile, detail is Detail.EVERYTHING)
    else:
        print_profile(console(), profile.runs, detail, limits, saved)
