"""Builds what the Overview, the terminal and reports open with: a conclusion, ranked actions, and what folds away."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passlens.profile.advice import Action, Basis, advise, results, wording
from passlens.profile.advice.advise import SHOWN
from passlens.profile.analysis.deployment import NO_LIMITS, Limits
from passlens.profile.record import Run
from passlens.profile.text import units
from passlens.profile.text.findings import Finding, failures, findings


@dataclass(frozen=True)
class ShownAction:
    """An action in words. A text is empty where there is nothing to say."""

    text: str
    expected: str  # such as "Expected: compile from 50.3 s to about 14-19 s."
    measured: str  # what trying it gave
    stands: bool  # False if trying it failed, or gained nothing
    why: Finding
    how: str
    command: Sequence[str]
    source: Action  # for the window, which can try it

    @property
    def command_line(self) -> str:
        """The command that tries the action, ready to paste. It is empty if trying it gained nothing."""
        return shell_line(self.command) if self.stands or self.source.incomparable else ""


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

    @property
    def first_warning(self) -> Sequence[Finding]:
        """The one warning that the terminal and reports do not fold away, if there is any."""
        return self.warnings[:1]

    def after_first_warning(self) -> Opening:
        """Returns what is left once the first warning has been shown."""
        return dataclasses.replace(self, warnings=self.warnings[1:])

    def explanation(self, action: ShownAction) -> str:
        """Returns the evidence for an action, and how to make the change."""
        times = action.source.times if action.command_line else 1
        repeat = f"Run the command {'twice' if times == 2 else f'{times} times'}." if times > 1 else ""
        return " ".join(filter(None, [self.reason(action), action.how, repeat]))

    def reason(self, action: ShownAction) -> str:
        """Returns an action's evidence, unless the conclusion has just given it."""
        return "" if action.why.text in self.conclusion else action.why.text


def opening(run: Run, runs: Sequence[Run], answer: str = "", limits: Limits = NO_LIMITS) -> Opening:
    """Returns the opening of a run. `runs` are all the runs of the profile.

    `answer` says which of several runs to use, and takes the place of the run's own conclusion. An action that only
    points to another timed run is then left out, since the answer has weighed it.
    """
    advice, serious = advise(run, runs, limits), failures(run)
    actions = [action for action in advice.actions if not (answer and _is_weighed(action))]
    routine = [finding for finding in findings(run, runs) if finding not in serious]
    return Opening(
        answer or advice.conclusion,
        [shown_action(action, run) for action in actions],
        serious,
        [finding for finding in routine if finding.alarming],
        [finding for finding in routine if not finding.alarming],
    )


def _is_weighed(action: Action) -> bool:
    return action.basis is Basis.MEASURED and bool(action.result and action.result.latency)


def tried_actions(base: Run, new: Run) -> list[ShownAction]:
    """Returns the actions of `base` whose change `new` has, each with what was expected and what `new` measured."""
    if attempt := results.attempted(base, new):
        return [shown_action(attempt, base)]
    # The run is advised alone, so that its estimates are not replaced by what the other run measured.
    tried = []
    for estimate in advise(base, [base]).actions:
        action = results.with_result(estimate, base, [new])
        if action.basis is Basis.MEASURED:
            action = dataclasses.replace(estimate, basis=Basis.TRIED, result=new)
        if action.result:
            tried.append(shown_action(dataclasses.replace(action, command=None), base))
    return tried


def shown_action(action: Action, run: Run) -> ShownAction:
    expected, measured = wording.expectation(action), wording.outcome(action)
    if expected:
        expected = f"{'From another run' if action.basis is Basis.MEASURED else 'Expected'}: {expected}."
    measured = measured and f"Measured: {measured}."
    stands = results.stands(action, run)
    if measured and action.result and results.gained(action.effects[0], run, action.result) is False:
        measured += " That is no gain beyond the noise."
    if action.incomparable:
        measured, stands = f"The result does not count, because {action.incomparable}.", False
    return ShownAction(action.text, expected, measured, stands, action.why, action.how, action.command or (), action)


def shell_line(command: Sequence[str]) -> str:
    """Returns a command as one line of printable text, which a shell reads back as the same words."""
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in command)


def shell_lines(command: Sequence[str], fits: Callable[[str], bool]) -> list[str]:
    """Returns a command as lines that fit, each but the last ending in a backslash, for a page that cannot wrap it."""
    lines = [""]
    for word in command:
        gap = " " if lines[-1] else ""
        for piece in _pieces(word, lambda text: fits(f"{shell_line([text])} \\")):
            if lines[-1] and not fits(f"{lines[-1]}{gap}{shell_line([piece])} \\"):
                lines[-1:] = f"{lines[-1]}{gap}\\", ""
                gap = ""
            lines[-1] += gap + shell_line([piece])
            gap = ""
    return lines


def _pieces(word: str, fits: Callable[[str], bool]) -> list[str]:
    """Halves a word until each piece fits. A shell joins pieces that have no space between them."""
    if len(word) <= 1 or fits(word):
        return [word]
    return [*_pieces(word[: len(word) // 2], fits), *_pieces(word[len(word) // 2 :], fits)]


def _escaped(word: str) -> str:
    """Quotes a word as `$'...'`, with an octal escape for every byte that is not plain text."""
    plain = bytes(range(32, 127)).translate(None, b"\\'!")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
