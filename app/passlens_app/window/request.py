"""What the window's controls ask for: as jobs, and as the command line that asks for the same."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens_app.jobs.job import Job


class Request:
    def __init__(self, model: str, values: Mapping[str, Any]) -> None:
        """`values` go by the names in Options, Checks, Job and Job.sweep. Raises Error for one that makes no sense."""
        rest = dict(values)
        self._budgets, self._repeats = rest.pop("budgets", ()), rest.pop("repeats", 1)
        checks, remote = Checks(rest.pop("inputs_file", None), rest.pop("tolerance", None)), rest.pop("remote", None)
        self.job = Job(model, Options(**rest), checks, remote)
        self.sweep = self.job.sweep(self._budgets, self._repeats)

    def sweep_command(self) -> str:
        words = shlex.split(self.job.command())
        at = words.index("--mode", 3)
        words[1], words[at : at + 2] = "sweep", []
        words += (word for budget in self._budgets for word in ("--budget", f"{budget:g}"))
        return shlex.join(words + ["--repeat", str(self._repeats)] * (self._repeats > 1))
