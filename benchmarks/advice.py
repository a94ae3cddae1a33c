"""Tries the actions that Passlens advises, and counts how many results fall inside their expected range.

Usage: python benchmarks/advice.py FOLDER [--target cuda] [--models DIR] [--only NAME...] [--seconds N]

Each model is profiled in a few ordinary situations, and every action advised there is run. FOLDER keeps each run, so
the command resumes where it stopped. With `--seconds 0` it runs nothing, and scores today's rules on the kept runs.
Missing models are exported to DIR, which needs PyTorch and transformers.
"""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from profiled import export, print_table

from passlens.options import Options
from passlens.profile import file
from passlens.profile.advice import Action, advise, figure, results, wording
from passlens.profile.record import Effect, Metric, Profile, Run, RunState, Verdict
from passlens.system.temporary import folder as temporary_folder
from passlens_app import resources
from passlens_app.jobs.job import Job
from passlens_app.jobs.trying import jobs_to_try
from passlens_app.terminal.progress import run_jobs

# `passlens profile` measures the device's ceilings in each run. Here, all models share those of one sample's run.
SAMPLE = str(resources.ROOT / "samples/transformer.onnx")
FITTED = ("perceptron", "minilm", "vit-tiny", "resnet18")
HELD_OUT = ("gru-mini", "gpt2-mini", "convnext-mini", "unet-mini")  # no constant of a rule was chosen on these


@dataclass(frozen=True)
class Situation:
    """A run that a user might ask advice on."""

    name: str
    values: Mapping[str, Any]
    kinds: Sequence[str]  # the actions to try from it
    beside: Mapping[str, Any] | None = None  # another run of the same profile


def stages(target: str) -> list[list[Situation]]:
    """Returns the situations in stages. All models finish a stage before the next, costlier one begins."""
    cheaper = ("eager", "balanced", "budget", "tune_list", "pins")
    few_builders = {"mode": "eager", "jobs": 1 if target == "cpu" else 2, "compile_only": True}
    first = [
        Situation("balanced", {}, (*cheaper, "cache", "batch", "precision")),
        Situation("eager", {"mode": "eager"}, ("balanced",)),
        Situation("few builders", few_builders, ("builders",)),
        Situation(
            "bf16", {"mode": "eager", "precision": "bf16", "tolerance": 2e-3}, ("wider_precision", "keep_float32")
        ),
    ]
    last = [Situation("balanced", {}, ("max",)), Situation("max", {"mode": "max"}, cheaper)]
    if target != "cpu":
        first.append(Situation("float32", {"precision": "native"}, ("precision", "eager")))
        first.append(Situation("batch 8", {"dim_params": {"batch": 8}}, ("eager",)))
        last.append(Situation("beside max", {}, ("variant",), beside={"mode": "max"}))
    return [first, last]


class Runs:
    """The runs that a folder keeps. One that is missing is made, if there is still time."""

    def __init__(self, folder: Path, seconds: float, scratch: Path) -> None:
        self._folder, self._deadline, self._scratch = folder, time.monotonic() + seconds, scratch
        folder.mkdir(parents=True, exist_ok=True)

    def of(self, *jobs: Job) -> Run | None:
        """Returns the run of the last job, after the others have run."""
        stem = Path(jobs[-1].model).stem
        request = dataclasses.replace(jobs[-1], model=stem).command()
        path = self._folder / f"{stem}-{hashlib.sha256(request.encode()).hexdigest()[:10]}{file.SUFFIX}"
        if not path.exists():
            if time.monotonic() >= self._deadline:
                return None
            started, profile = time.monotonic(), Profile()
            for job in jobs:
                run_jobs([self._isolated(job, path.stem)], profile)
            file.save(Profile([_without_artifacts(profile.runs[-1])]), path)
            print(f"{time.monotonic() - started:5.1f} s  {request}", flush=True)
        return file.load(path).runs[0]

    def _isolated(self, job: Job, name: str) -> Job:
        """Returns the job with an empty cache of its own, if it has one. Only the sample measures the ceilings."""
        checks = dataclasses.replace(job.checks, time_reference=job.model == SAMPLE)
        job = job.with_values({"cache": job.options.cache and str(self._scratch / name)})
        return dataclasses.replace(job, checks=checks)


def _without_artifacts(run: Run) -> Run:
    """Drops the references to IR and source, which no rule reads."""
    for span in run.spans:
        span.ir_before = span.ir_after = None
    for problem in run.problems:
        problem.ir = None
        for candidate in problem.candidates:
            candidate.artifacts = {}
    return run


@dataclass(frozen=True)
class Tried:
    """An action, the run that it was advised for, and the run that tried it."""

    model: str
    situation: str
    action: Action
    base: Run
    result: Run

    def measured(self) -> Iterator[tuple[Effect, float]]:
        """Yields each effect that has a range, with its result. A run that lacks the figure counts as a miss."""
        for effect in self.action.effects:
            if effect.expected:
                value = figure(self.result, effect.metric)
                yield effect, math.inf if value is None else value

    @property
    def is_worse(self) -> bool:
        """Whether the action failed, or made its own figure worse beyond the noise."""
        effect, result = self.action.effects[0], self.result
        after = figure(result, effect.metric)
        if result.state is not RunState.FINISHED or result.verification.status is Verdict.FAILED or after is None:
            return True
        return after / effect.work - (effect.before or math.inf) > results.allowance(effect.metric, self.base, result)


def try_actions(model: Job, situation: Situation, runs: Runs, samples: Sequence[Run]) -> Iterator[Tried | None]:
    """Yields each action's result, or None for one that there was no time for."""
    base = runs.of(model.with_values(situation.values))
    others = [runs.of(model.with_values(situation.beside))] if situation.beside else []
    if base is None or None in others:
        yield None
        return
    for action in advise(base, [base, *others, *samples]).actions:
        if action.kind in situation.kinds:
            jobs = [dataclasses.replace(job, model=model.model, attempt=None) for job in jobs_to_try(action, base)]
            if all(effect.metric is Metric.COMPILE for effect in action.effects):
                jobs = [job.with_values({"compile_only": True}) for job in jobs]
            result = runs.of(*jobs)
            yield result and Tried(Path(model.model).stem, situation.name, action, base, result)


def print_results(tried: Sequence[Tried]) -> None:
    rows = []
    for each in tried:
        for effect, value in each.measured():
            before, after = (wording.amount(effect.metric, x or 0.0) for x in (effect.before, value))
            verdict = ("" if effect.holds(value) else "outside") + (" WORSE" if each.is_worse else "")
            expected = wording.span(effect.metric, effect.expected)
            rows.append([each.model, each.situation, each.action.kind, effect.metric, before, expected, after, verdict])
    print_table(["Model", "From", "Action", "Figure", "Before", "Expected", "Measured", ""], rows)


def print_rates(groups: Mapping[str, Sequence[Tried]]) -> None:
    rows = []
    for name, tried in groups.items():
        if not (figures := [pair for each in tried for pair in each.measured()]):
            continue
        own = [
            effect.holds(value)
            for each in tried
            for effect, value in each.measured()
            if effect is each.action.effects[0]
        ]
        inside = sum(effect.holds(value) for effect, value in figures)
        widest = max(effect.expected[1] / effect.expected[0] for effect, _ in figures)
        models, worse = len({each.model for each in tried}), sum(each.is_worse for each in tried)
        counts = [f"{sum(own)} of {len(own)}", f"{inside} of {len(figures)}"]
        rows.append([name, str(models), str(len(tried)), *counts, f"{widest:.2f}", str(worse)])
    print_table(["", "Models", "Actions", "Own figure inside", "All figures inside", "Widest range", "Worse"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--models", type=Path, default=Path("models"), metavar="DIR")
    parser.add_argument("--only", nargs="*", default=[*FITTED, *HELD_OUT], metavar="NAME")
    parser.add_argument("--seconds", type=float, default=math.inf, metavar="N", help="start no run after this long")
    arguments = parser.parse_args()
    usual = Options(
        arguments.target, precision="native" if arguments.target == "cpu" else "fp16", dim_params={"batch": 1}
    )
    outcomes: list[Tried | None] = []
    with temporary_folder() as scratch:
        runs = Runs(arguments.folder, arguments.seconds, Path(scratch))
        probes = [Job(SAMPLE, Options(arguments.target, "eager", each)) for each in (usual.precision, "native")]
        samples = [run for job in probes if (run := runs.of(job))]
        paths = export(arguments.only, arguments.models) if arguments.seconds else map(Path, arguments.only)
        models = [Job(str(path), usual) for path in paths]
        for stage in stages(arguments.target):
            for model, situation in itertools.product(models, stage):
                outcomes += try_actions(model, situation, runs, samples)
    tried = [each for each in outcomes if each]
    print_results(tried)
    print_rates({kind: [x for x in tried if x.action.kind == kind] for kind in sorted({x.action.kind for x in tried})})
    halves = {"Fitted on": FITTED, "Held out": HELD_OUT, "All": FITTED + HELD_OUT}
    print_rates({name: [each for each in tried if each.model in half] for name, half in halves.items()})
    if missing := outcomes.count(None):
        print(f"{missing} runs are still to be made. Repeat the command to make them.")


if __name__ == "__main__":
    main()
