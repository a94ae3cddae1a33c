"""Prints a conclusion, its actions, and the findings behind it."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from passlens.profile.record import Run
from passlens.profile.text.findings import Finding
from passlens_app.presentation.advice import Opening, ShownAction, tried_actions
from passlens_app.terminal.text import plain, print_hanging


def print_conclusion(out: Console, opening: Opening) -> None:
    """Prints what went wrong, if anything did, and the conclusion."""
    for failure in opening.failures:
        print_hanging(out, "", plain(failure.text, "bold red"))
    if opening.conclusion:
        print_hanging(out, "", plain(opening.conclusion, "bold"))


def print_actions(out: Console, opening: Opening, actions: Sequence[ShownAction]) -> None:
    for number, action in enumerate(actions, 1):
        out.print()
        print_hanging(out, f"{number}. ", plain(action.text, "bold cyan"))
        for line in filter(None, [_effects(action), plain(opening.explanation(action))]):
            print_hanging(out, "   ", line)
        if action.command_line:
            # The terminal wraps it, so that it is copied as one line.
            out.print(plain(f"   {action.command_line}", "green"), soft_wrap=True)


def print_tried(out: Console, base: Run, new: Run) -> None:
    """Prints each action of `base` that `new` has tried, with what was measured beside what was expected."""
    for action in tried_actions(base, new):
        print_hanging(out, "", Text(" ").join([plain(f"Tried: {action.text}.", "bold cyan"), _effects(action)]))


def _effects(action: ShownAction) -> Text:
    """Returns what an action should do, beside what it did if it was tried."""
    parts = plain(action.expected), plain(action.measured, "bold green" if action.stands else "bold red")
    return Text(" ").join(part for part in parts if part)


def print_findings(out: Console, findings: Sequence[Finding]) -> None:
    for finding in findings:
        mark, style = ("! ", "yellow") if finding.alarming else ("• ", "")
        print_hanging(out, mark, plain(finding.text, style))
