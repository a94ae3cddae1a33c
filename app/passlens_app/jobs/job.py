"""What a worker is asked to do, as JSON and as the command line that asks for the same."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from passlens.errors import OptionError
from passlens.measure.checks import Checks
from passlens.options import Mode, Options
from passlens.profile.record import Run
from passlens.profile.recorder import new_run


@dataclass(frozen=True)
class Job:
    """One profiled run."""

    model: str
    options: Options = field(default_factory=Options)
    checks: Checks = field(default_factory=Checks)
    remote: str | None = None  # an ssh destination to run on; the worker there never sees this field

    def to_line(self) -> str:
        data = {"model": self.model, "options": self.options.to_dict(), "checks": dataclasses.asdict(self.checks)}
        return json.dumps(data) + "\n"

    @classmethod
    def from_line(cls, line: str | bytes) -> Job:
        data = json.loads(line)
        return cls(data["model"], Options(**data["options"]), Checks(**data["checks"]))

    def sweep(self, budgets: Sequence[float] = (), repeats: int = 1) -> list[Job]:
        """The same job in each mode, and in max mode within each budget.

        Repeats go round by round, so that a machine's drift falls on all alike. The reference's latency is the same
        for all, so only the last job measures it.
        """
        if repeats < 1:
            raise OptionError(f"A sweep must run at least once, not {repeats} times.")
        given = self.options.tuning_budget
        budgeted = [(Mode.MAX, budget) for budget in sorted(set(budgets))]
        points = dict.fromkeys([(Mode.EAGER, None), (Mode.BALANCED, given), *budgeted, (Mode.MAX, given)])
        once = dataclasses.replace(self.checks, time_reference=False)
        jobs = [
            dataclasses.replace(
                self, options=dataclasses.replace(self.options, mode=mode, tuning_budget=budget), checks=once
            )
            for mode, budget in [*points] * repeats
        ]
        return [*jobs[:-1], dataclasses.replace(jobs[-1], checks=self.checks)]

    def new_run(self) -> Run:
        return dataclasses.replace(new_run(self.options), command=self.command())

    def command(self) -> str:
        options, checks = self.options, self.checks
        flags: list[tuple[str, object]] = [
            ("--target", options.target),
            ("--mode", options.mode),
            ("--precision", options.precision),
            *(("--input-dim", f"{name}={','.join(map(str, sizes))}") for name, sizes in options.input_dims.items()),
            *(("--dim-param", f"{name}={size}") for name, size in options.dim_params.items()),
            *(("--pin", f"{selector}={config}") for selector, config in options.pins.items()),
            ("--jobs", options.jobs),
            ("--threads", options.threads),
            ("--opt-level", None if options.opt_level == Options.opt_level else options.opt_level),
            *(("--skip-pass", name) for name in options.skip_passes),
            ("--tuning-budget", options.tuning_budget),
            ("--tune-list", options.tune_list),
            ("--cache", options.cache),
            ("--remote", self.remote),
            ("--inputs", checks.inputs_file),
            ("--tolerance", checks.tolerance),
        ]
        words = [str(word) for flag in flags if flag[1] is not None for word in flag]
        return shlex.join(["passlens", "profile", self.model, *words, *["--deterministic"] * options.deterministic])
