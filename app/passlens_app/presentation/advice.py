"""Builds what the Overview, the terminal and reports open with: a conclusion, ranked actions, and what folds away."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.advice import Action, Basis, advise, results, wording
from passlens.profile.advice.advise import SHOWN
from passlens.profile.record import Run
from passlens.profile.text import units
from passlens.profile.text.findings import Finding, failures, findings
from passlens_app.presentation.experiments import why_incomparable


@dataclass(frozen=True)
class ShownAction:
    """An action in words. A text is empty where there is nothing to say."""

    text: str
    expected: str  # such as "Expected: compile 50.3 s to about 14-19 s."
    measured: str  # what trying it gave
    stands: bool  # False if trying it failed, or gained nothing
    why: Finding
    how: str
    command: Sequence[str]
    source: Action  # for the window, which can try it


@dataclass(frozen=True)
class Opening:
    """What a run comes to. Its failures, conclusion and top actions always show, and the rest folds away."""

    conclusion: str
    actions: Sequence[ShownAction] = ()
    failures: Sequence[Finding] = ()
    warnings: Sequence[Finding] = ()
    findings: Sequence[Finding] = ()

    @property
    def top(self) -> Sequence[ShownAction]:
        return self.actions[:SHOWN]

    @property
    def folded(self) -> str:
        """Counts what folds away, such as "1 more action, 2 warnings, 6 findings"."""
        counts = {
            "more action": len(self.actions) - len(self.top),
            "warning": len(self.warnings),
            "finding": len(self.findings),
        }
        return ", ".join(units.counted(count, noun) for noun, count in counts.items() if count)

    def reason(self, action: ShownAction) -> str:
        """Returns an action's evidence, unless the conclusion has just given it."""
        return "" if action.why.text in self.conclusion else action.why.text


def opening(run: Run, runs: Sequence[Run]) -> Opening:
    """Returns the opening of a run. `runs` are all the runs of the profile."""
    advice, serious = advise(run, runs), failures(run)
    routine = [finding for finding in findings(run, runs) if finding not in serious]
    return Opening(
        advice.conclusion,
        [shown_action(action, run) for action in advice.actions],
        serious,
        [finding for finding in routine if finding.alarming],
        [finding for finding in routine if not finding.alarming],
    )


def shown_action(action: Action, run: Run) -> ShownAction:
    expected, measured = wording.expectation(action), wording.outcome(action)
    if expected:
        expected = f"{'From another run' if action.basis is Basis.MEASURED else 'Expected'}: {expected}."
    measured = measured and f"Measured: {measured}."
    stands = results.stands(action, run)
    if action.result and (reason := why_incomparable(run, action.result)):
        measured, stands = f"The result does not count, because {reason}.", False
    return ShownAction(action.text, expected, measured, stands, action.why, action.how, action.command or (), action)


def shell_line(command: Sequence[str]) -> str:
    """Returns a command as one line of printable text, which a shell reads back as the same words."""
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in command)


def _escaped(word: str) -> str:
    """Quotes a word as `$'...'`, with an octal escape for every byte that is not plain text."""
    plain = bytes(range(32, 127)).translate(None, b"\\'!")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
