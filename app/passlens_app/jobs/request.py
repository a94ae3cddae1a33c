"""Turns a command's flags or the window's controls into jobs, and into the equivalent command line."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlens.compilers import choice
from passlens.errors import OptionError
from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, Several, flags_of, option
from passlens.measure.token_counts import check_token_counts
from passlens.options import MODES, SECONDS, Mode
from passlens.pytorch.source import TorchSource
from passlens_app.jobs.job import JOB_FLAGS, Job, command_line

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Sweep(Declared):
    """The options that only a sweep has."""

    modes: Sequence[Mode] = option(
        "--modes",
        kinds.Many(kinds.Choice(Mode.parse)),
        (),
        title="Modes",
        group=Group.SWEEP,
        metavar="MODE,...",
        help="Run only these modes, such as eager,balanced (default: all three).",
        glossary={"": MODES},
    )
    budgets: Sequence[float] = option(
        "--budget",
        kinds.Many(SECONDS),
        (),
        title="Budgets",
        group=Group.SWEEP,
        metavar="SECONDS",
        help="Add a max-mode run for each of these tuning budgets, in seconds.",
    )
    repeats: int = option(
        "--repeat",
        kinds.Whole(1, MOST_RUNS),
        1,
        title="Repeats",
        group=Group.SWEEP,
        metavar="N",
        help="Repeat each run this many times, for error bars.",
    )

    def efforts(self, budget: float | None) -> list[tuple[Mode, float | None]]:
        """Returns each (mode, tuning budget) pair, from least effort to most. `budget` is the job's own."""
        modes = [(mode, None if mode is Mode.EAGER else budget) for mode in Mode if mode in (self.modes or Mode)]
        lesser = [effort for effort in modes if effort[0] is not Mode.MAX]
        budgeted = [(Mode.MAX, seconds) for seconds in sorted(self.budgets)]
        return list(dict.fromkeys([*lesser, *budgeted, *modes]))

    def plain_efforts(self) -> list[tuple[Mode, float | None]]:
        """Returns each mode with no tuning budget."""
        return [(mode, None) for mode in Mode if mode in (self.modes or Mode)]


SWEEP_FLAGS = {name: flag for name, flag in JOB_FLAGS.items() if name != "mode"} | flags_of(Sweep)


class Request:
    """A validated request for one compile or a sweep. An invalid value raises Error."""

    def __init__(self, model: str, values: Mapping[str, Any], quantised: Sequence[str] = ()) -> None:
        """Takes option values keyed by the names in JOB_FLAGS and SWEEP_FLAGS. Swept values are `Several`.

        A sweep also runs each of the `quantised` forms of the model.
        """
        self._quantised = quantised
        self._varied = {name: value for name, value in values.items() if isinstance(value, Several)}
        self._sweep = Sweep(**{name: value for name, value in values.items() if name in flags_of(Sweep)})
        fixed = {name: value for name, value in values.items() if name not in self._varied}
        # A budget without a mode asks for the best result within that time, and only max mode can be exhaustive.
        mode = Mode.MAX if fixed.get("tuning_budget") is not None or fixed.get("exhaustive") else Mode.BALANCED
        self._job = Job.of(model, {"mode": mode, **fixed})
        if self._job.torch.save_onnx and not TorchSource.of(model):
            raise OptionError("--save-onnx is for a PyTorch model: a .pt2 file, or hf:NAME. Leave it out.")
        compilers = self._varied["compiler"].values if "compiler" in self._varied else [self._job.compiler]
        if choice.TORCH in map(choice.parse_name, compilers) and not TorchSource.of(model):
            raise OptionError(choice.NEEDS_PYTORCH_MODEL)
        check_token_counts(self._job.options, self._job.checks)
        others = [name for name in map(choice.parse_name, compilers) if name != choice.PASSLENS]
        if others and self._job.options.kv_cache:
            raise OptionError(
                f"Only Passlens's own compiler generates with --kv-cache, not {others[0]}. Leave out --kv-cache, and "
                "give the sizes of one step with --dim-param."
            )
        self._path_owner = _path_owner(self._job.compiler_path, compilers)

    @property
    def is_grid(self) -> bool:
        """Whether some option has several values, so that only a sweep can do what is asked."""
        return bool(self._varied)

    @property
    def job(self) -> Job:
        if self.is_grid:
            titles = " and ".join(JOB_FLAGS[name].title.lower() for name in self._varied)
            raise OptionError(f"One compile cannot take several values ({titles}). Give one, or run a sweep.")
        return self._job

    @property
    def sweep(self) -> list[Job]:
        """The sweep's jobs: each mode and budget at each point of the grid.

        Repeats run round by round, so that drift in the machine's speed affects all jobs equally. The reference latency
        and the roofline ceilings do not depend on the mode, so only a point's last job measures them.
        """
        efforts = self._sweep.efforts(self._job.options.tuning_budget)
        axes = [several.values for several in self._varied.values()]
        against = self._job.with_values({"float_model": self._job.model, "save_onnx": None})
        forms = [self._job, *(dataclasses.replace(against, model=path) for path in self._quantised)]
        if (count := math.prod(map(len, axes)) * len(efforts) * len(forms) * self._sweep.repeats) > MOST_RUNS:
            raise OptionError(f"This sweep has {count:,} runs, and the limit is {MOST_RUNS:,}. Give fewer values.")
        jobs = []
        for repeat, form, point in itertools.product(range(self._sweep.repeats), forms, itertools.product(*axes)):
            job = form.with_values(dict(zip(self._varied, point, strict=True)))
            if job.compiler == choice.TORCH and form is not self._job:
                continue  # it takes no ONNX file
            if choice.family(job.compiler) != self._path_owner:
                job = dataclasses.replace(job, compiler_path=None)
            # Only Passlens's own tuner keeps to a budget.
            own = efforts if job.compiler == choice.PASSLENS else self._sweep.plain_efforts()
            for effort in own:
                last = repeat == self._sweep.repeats - 1 and effort == own[-1]
                checks = dataclasses.replace(job.checks, time_reference=last)
                values = {"mode": effort[0], "tuning_budget": effort[1]}
                jobs.append(dataclasses.replace(job.with_values(values), checks=checks))
        return jobs

    def sweep_command(self) -> str:
        values = self._job.values() | self._sweep.option_values() | self._varied
        return command_line("sweep", self._job.model, SWEEP_FLAGS, values)


def _path_owner(path: str | None, compilers: Sequence[str]) -> str | None:
    """Returns the compiler that --compiler-path belongs to. If two could take it, the file name decides."""
    if path is None:
        return None
    takers = {choice.family(choice.parse_name(name)) for name in compilers} - {choice.PASSLENS}
    if not takers:
        raise OptionError("Passlens's own compiler has no path. Add --compiler migraphx or --compiler onnxruntime.")
    return takers.pop() if len(takers) == 1 else choice.likely_owner(path)
