"""`passlens doctor`."""

from __future__ import annotations

import dataclasses

from passlens_app.cli.output import AsJson, print_json
from passlens_app.doctor import diagnose
from passlens_app.terminal.text import add_row, console, plain, table


def doctor(as_json: AsJson = False) -> None:
    """Show the devices, drivers and versions here, and how to mend what is missing."""
    diagnosis = diagnose()
    if as_json:
        print_json(dataclasses.asdict(diagnosis))
        return
    checks, versions = (
        table("This machine", "", "", "Found, or how to mend it"),
        table("Versions", "Package", "Version"),
    )
    for check in diagnosis.checks:
        add_row(checks, check.name, plain("yes", "green") if check.ok else plain("no", "yellow"), check.detail)
    for row in diagnosis.versions.items():
        add_row(versions, *row)
    console().print(checks, versions, plain(f"The target auto takes: {diagnosis.auto or 'nothing'}"))


COMMANDS = (doctor,)
