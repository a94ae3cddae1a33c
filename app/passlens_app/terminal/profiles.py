"""Prints a profile: the answer first, then what to change, and the rest on request."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

from rich.console import Console

from passlens.flags.declaration import flags_of
from passlens.profile.advice import base_of
from passlens.profile.analysis import deployment, tradeoff
from passlens.profile.analysis.deployment import NO_LIMITS, Deployment, Limits
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run
from passlens.profile.text import deployment_advice, facts, side_by_side, tradeoff_advice, units
from passlens.profile.text.findings import Evidence, Finding, failures
from passlens_app.presentation.advice import Opening, opening, shell_line
from passlens_app.terminal.advice import print_actions, print_conclusion, print_findings, print_tried
from passlens_app.terminal.bounds import print_worst_kernels
from passlens_app.terminal.layers import print_errors
from passlens_app.terminal.runs import figures, print_heading, print_tables, size_tables
from passlens_app.terminal.sweeps import deployment_table, tradeoff_table
from passlens_app.terminal.text import plain, print_hanging

_FAILURES_SHOWN = 3


class Detail(IntEnum):
    """How much of a profile is printed."""

    ANSWER = 0
    TABLES = 1  # each run, with all its actions and findings and the main rows of its tables
    EVERYTHING = 2


def print_profile(
    out: Console,
    runs: Sequence[Run],
    detail: Detail = Detail.ANSWER,
    limits: Limits = NO_LIMITS,
    saved: Path | None = None,
) -> None:
    """Prints each sweep of the profile as one answer, and each run that belongs to none by itself.

    `saved` is the file that runs which have just ended were saved to.
    """
    printer = _Printer(out, runs, detail, limits, _show_command(saved, limits) if saved else ())
    choices = deployment.choices(runs, limits)
    chosen_among = {id(run) for choosing in choices for run in choosing.runs}
    for choosing in choices:
        printer.sweep(choosing.runs, choosing)
    for alike in tradeoff.workloads([run for run in runs if id(run) not in chosen_among]):
        if len(alike) > 1:
            printer.sweep(alike, None)
        else:
            printer.run(alike[0])


def _show_command(saved: Path, limits: Limits) -> list[str]:
    flags = [word for name, flag in flags_of(Limits).items() for word in flag.words(getattr(limits, name))]
    return ["passlens", "show", str(saved.absolute()), *flags, "--details"]


class _Printer:
    def __init__(
        self, out: Console, runs: Sequence[Run], detail: Detail, limits: Limits, showing: Sequence[str]
    ) -> None:
        self._out, self._runs, self._detail, self._limits, self._showing = out, runs, detail, limits, showing
        self._names = dict(zip(map(id, runs), run_names(runs), strict=True))

    def run(self, run: Run) -> None:
        out, opened = self._out, opening(run, self._runs, limits=self._limits)
        print_heading(out, run, self._names[id(run)])
        print_conclusion(out, opened)
        print_actions(out, opened, opened.actions if self._detail else opened.top)
        out.print()
        out.print(figures(run, details=bool(self._detail)))
        for sizes in size_tables(run):
            out.print("", sizes, sep="\n")
        out.print()
        print_errors(out, run, self._detail is Detail.EVERYTHING)
        if not self._detail:
            print_worst_kernels(out, run, self._runs)
            self._fold(opened, "the tables")
            return
        # A sweep's table has the findings that compare modes.
        print_findings(out, [*opened.warnings, *(x for x in opened.findings if x.evidence is not Evidence.TRADEOFF)])
        out.print()
        print_tables(out, run, self._runs, self._detail is Detail.EVERYTHING)

    def sweep(self, runs: Sequence[Run], choosing: Deployment | None) -> None:
        """Prints which of several runs to use, their table, and what to change in that one."""
        out = self._out
        answer, best = _answer(runs, choosing)
        opened = dataclasses.replace(opening(best, self._runs, answer, self._limits), failures=self._failures(runs))
        sizes = {facts.sizes(run) for run in runs}
        title = [best.model_name or "unnamed model", *(sizes if len(sizes) == 1 else ()), best.target]
        out.rule(plain(" · ".join(filter(None, title)), "bold"), align="left")
        print_conclusion(out, opened)
        out.print()
        self._tables(runs, choosing)
        for run in self._runs:  # one that tried another size or a part of the model belongs to another sweep
            if (base := base_of(run, runs)) is not None:
                print_tried(out, base, run)
        if self._detail:
            for run in runs:
                self.run(run)
            return
        # Those that were tried stand above.
        if actions := [action for action in opened.top if not action.measured]:
            print_hanging(out, "", plain(f"To improve on {self._names[id(best)]}:", "bold"))
            print_actions(out, opened, actions)
            out.print()
        self._fold(opened, "each run's tables")

    def _tables(self, runs: Sequence[Run], choosing: Deployment | None) -> None:
        if choosing:
            self._out.print(deployment_table(choosing, details=bool(self._detail)))
        workloads = tradeoff.workloads(runs)
        for alike in workloads:
            if len(alike) > 1 and (self._detail or not choosing):
                self._out.print(tradeoff_table(alike, among_others=len(workloads) > 1))
        notes = dict.fromkeys(note for alike in workloads for note in side_by_side.notes(alike))
        print_findings(self._out, [Finding(note, alarming=True) for note in notes])
        # Beside a compiler that needs no export, the notes state it.
        if len(exports := {facts.export_s(run) for run in runs}) == 1 and (export_s := exports.pop()):
            text = f"The ONNX export took {units.seconds(export_s)}, once and apart from these compile times."
            print_hanging(self._out, "", plain(text))

    def _failures(self, runs: Sequence[Run]) -> list[Finding]:
        """Returns the first failure of each run, under the run's name."""
        found = [
            Finding(f"{self._names[id(run)]}: {failure.text}", alarming=True)
            for run in runs
            for failure in failures(run)[:1]
        ]
        if len(found) > _FAILURES_SHOWN + 1:
            found[_FAILURES_SHOWN:] = [
                Finding(f"{len(found) - _FAILURES_SHOWN:,} more runs went wrong.", alarming=True)
            ]
        return found

    def _fold(self, opened: Opening, rest: str) -> None:
        """Prints the first warning, and says how to see what is left out."""
        print_findings(self._out, opened.first_warning)
        counted = opened.after_first_warning().folded
        left_out = f"{counted}, and {rest}" if counted else rest
        if self._showing:  # the same command with --details would compile again
            self._out.print(plain(f"For {left_out}: {shell_line(self._showing)}", "dim"), soft_wrap=True)
        else:
            print_hanging(self._out, "", plain(f"Add --details for {left_out}.", "dim"))


def _answer(runs: Sequence[Run], choosing: Deployment | None) -> tuple[str, Run]:
    """Returns which of the runs to use, in words, and that run. The words are empty if the runs give no answer."""
    if choosing and (choosing.best or choosing.limits != NO_LIMITS):
        closest = choosing.closest
        return deployment_advice.advice(choosing), closest.point.run if closest else facts.usual_run(runs)
    measured = [] if choosing else tradeoff.points(runs)
    if len(measured) > 1:
        best = tradeoff.fastest(measured)
        return tradeoff_advice.advice(measured), best.run if best else facts.usual_run(runs)
    asked = ", as --compile-only asks" if all(run.compile_only for run in runs) else ""
    only_compiled = f"These runs were only compiled{asked}. None was verified or timed, so none is recommended."
    return only_compiled if all(run.only_compiled for run in runs) else "", facts.usual_run(runs)
