"""Plants known causes of slowness in kernels, and counts how often each kernel's sentence names its cause.

Usage: python benchmarks/causes.py FOLDER [--target cuda] [--only fitted|held-out] [--build-only]

It needs an idle NVIDIA GPU and Nsight Compute. FOLDER keeps the profiles, so a second call measures nothing, and scores
today's rules on them. `--build-only` only fills FOLDER's kernel cache.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cliff_models import Model
from planted_causes import SETS, Case
from profiled import print_table

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile import file
from passlens.profile.analysis.bounds import kernel_bounds
from passlens.profile.record import Problem, Profile, Run, RunState, Verdict
from passlens.profile.text.bounds import sentence
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs


def kept_run(job: Job, path: Path) -> Run:
    """Returns the run that a file keeps, after making it if the file is missing."""
    if not path.exists():
        ending = run_jobs([job], profile := Profile())
        if ending.state is not RunState.FINISHED:
            raise SystemExit(f"{job.command()}\n{ending.traceback or ''}{ending.error}")
        file.save(profile, path)
    return file.load(path).runs[0]


def problem_of(run: Run, number: int) -> Problem:
    """Returns the kernel that does the work of a case, whose nodes are named after its number."""
    own = (each for each in run.problems if any(node.startswith(f"/case{number}/") for node in each.onnx_nodes))
    return max(own, key=lambda each: each.flops or 0)


def save_model(cases: Sequence[Case], path: Path) -> None:
    m = Model()
    outputs = [case.build(m) for case in cases]
    proto, number = m.proto(*outputs), 0
    for node in proto.graph.node:
        node.name = f"/case{number}/{node.name}"
        number += node.output[0] == outputs[number]
    path.write_bytes(proto.SerializeToString())


def planted(name: str, folder: Path, target: str, checks: Checks) -> Run:
    """Profiles a set of cases with their pins. A first compile finds the problem ids to pin."""
    model, cases = folder / f"{name}.onnx", SETS[name]
    if not (path := folder / f"{name}{'-built' if checks.compile_only else ''}{file.SUFFIX}").exists():
        if not model.exists():
            save_model(cases, model)
        job = Job(str(model), Options(target, "eager", "fp16", cache=str(folder / "cache")), Checks(compile_only=True))
        unpinned = kept_run(job, folder / f"{name}-unpinned{file.SUFFIX}")
        pins = {problem_of(unpinned, number).id: case.pin for number, case in enumerate(cases) if case.pin}
        return kept_run(dataclasses.replace(job.with_values({"pins": pins}), checks=checks), path)
    return file.load(path).runs[0]


def score(cases: Sequence[Case], run: Run) -> list[str]:
    """Prints each case's sentences, and returns the counts of right ones without counters and with them."""
    if run.verification.status is Verdict.FAILED or not any(launch.counters for launch in run.launches):
        raise SystemExit(" ".join([run.verification.message or "", *run.warnings]))
    plain = dataclasses.replace(run, launches=[dataclasses.replace(each, counters=None) for each in run.launches])
    rows, counts = [], []
    for title, measured in (("no", plain), ("yes", run)):
        bounds, right = kernel_bounds(measured, []), 0
        for number, case in enumerate(cases):
            bound = bounds[problem_of(run, number).id]
            right += bound.cause == case.cause
            rows.append([case.name, case.cause, title, "" if bound.cause == case.cause else "WRONG", sentence(bound)])
        counts.append(f"{right} of {len(cases)}")
    print_table(["Case", "Planted", "Counters", "", "Sentence"], rows)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--only", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--build-only", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    checks = Checks(compile_only=True) if arguments.build_only else Checks(counters=True)
    runs = {name: planted(name, arguments.folder.absolute(), arguments.target, checks) for name in arguments.only}
    if not arguments.build_only:
        rows = [[name, *score(SETS[name], run)] for name, run in runs.items()]
        print_table(["Cases", "Right without counters", "Right with counters"], rows)


if __name__ == "__main__":
    main()
