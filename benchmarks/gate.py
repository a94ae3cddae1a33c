"""Measures how often `passlens diff --fail-on` gives a false alarm or misses a regression on this machine.

    python benchmarks/gate.py record FOLDER [GROUP...]    about a minute for each group, with nothing else running
    python benchmarks/gate.py judge FOLDER

Every profile is a real eager run of the sample transformer on the CPU. A slowdown is planted in the worker, as real
work that takes real time.
"""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from unittest import mock

from passlens.driver import compile as driver
from passlens.measure.checks import Checks
from passlens.measure.profiled_run import profile_model
from passlens.options import Mode, Options
from passlens.profile import file
from passlens.profile.analysis.disturbance import slower_cores
from passlens.profile.diff.comparison import Comparison
from passlens.profile.diff.gate import Limit
from passlens.profile.events import RunEnded
from passlens.profile.record import Run, RunState
from passlens.profile.recorder import Recorder
from passlens.profile.text import gate_messages, run_warnings
from passlens.system.processes import usable_cores
from passlens_app import resources

LATENCY, COMPILE_TIME = Limit.parse("latency=5%"), Limit.parse("compile-time=20%")
SLOWDOWN, COMPILE_FACTOR = 0.15, 8
# Each run of a group says whether every core is kept busy, and which slowdown is planted.
GROUPS = {
    "idle": [(False, "nothing")] * 8,
    "mixed": [(False, "nothing"), (True, "nothing")] * 4,
    "slower": [(False, "latency")] * 10,
    "longer": [(True, "compile")] * 3,
}


def record(folder: Path, groups: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for group in groups:
        for number, (busy, planted) in enumerate(GROUPS[group]):
            path = folder / f"{group}-{number}.passlens"
            with spinning(usable_cores() if busy else 0):
                subprocess.run([sys.executable, __file__, "one", path, planted], check=True)


@contextlib.contextmanager
def spinning(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def one_run(path: Path, planted: str) -> None:
    """Profiles the model in this fresh process, as a worker would."""
    options = Options("cpu", Mode.EAGER)
    recorder = Recorder(options)
    with contextlib.ExitStack() as patches:
        if planted == "compile":
            patches.enter_context(mock.patch.object(driver._Compile, "run", longer(driver._Compile.run)))
        if planted == "latency":
            from passlens.runtime.compiled_program import CompiledProgram

            patches.enter_context(mock.patch.object(CompiledProgram, "time", slower(CompiledProgram.time)))
        profile_model(resources.ROOT / "samples/transformer.onnx", options, Checks(time_reference=False), recorder)
    recorder.emit(RunEnded(RunState.FINISHED))
    file.save(recorder.profile, path)


def spin(seconds: float) -> float:
    start = time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        pass
    return spent


def longer(compile_model: Callable[..., object]) -> Callable[..., object]:
    def planted(*arguments: object) -> object:
        start = time.perf_counter()
        program = compile_model(*arguments)
        spin((time.perf_counter() - start) * (COMPILE_FACTOR - 1))
        return program

    return planted


def slower(timer: Callable[..., list[float]]) -> Callable[..., list[float]]:
    return lambda *arguments: [us + spin(us * SLOWDOWN / 1e6) * 1e6 for us in timer(*arguments)]


def judge(folder: Path) -> None:
    runs = {group: [file.load(path).runs[0] for path in sorted(folder.glob(f"{group}-*"))] for group in GROUPS}
    busy = runs["mixed"][1::2]
    slowed = list(itertools.product(runs["idle"], runs["slower"]))
    both = [LATENCY, COMPILE_TIME]
    rows = [
        ("Identical, idle", itertools.permutations(runs["idle"], 2), both),
        ("Identical, every core busy in half", itertools.permutations(runs["mixed"], 2), both),
        ("15% slower, idle", slowed, [LATENCY]),
        ("15% slower, idle, CPU speed probes within 10%", filter(has_equal_cpu_speed, slowed), [LATENCY]),
        ("Eightfold compile time, busy", itertools.product(runs["mixed"], runs["longer"]), [COMPILE_TIME]),
    ]
    print("| Runs | Pairs | Tripped | Inconclusive | Passed |\n|---|---|---|---|---|")
    for title, pairs, limits in rows:
        tally = Counter(outcome(base, new, limits) for base, new in pairs)
        print(f"| {title} | {tally.total()} | {tally['tripped']} | {tally['inconclusive']} | {tally['passed']} |")
    latencies = [run.latency_us for run in runs["idle"]]
    print(f"The identical idle runs took {min(latencies):.0f} to {max(latencies):.0f} µs.")
    for name, group in (("idle", runs["idle"] + runs["mixed"][::2] + runs["slower"]), ("busy", busy + runs["longer"])):
        print(f"{sum(bool(run_warnings.warnings(run)) for run in group)} of {len(group)} {name} runs carry a warning.")


def has_equal_cpu_speed(pair: tuple[Run, Run]) -> bool:
    return all((slower_cores(*order) or 0) <= 0.1 for order in itertools.permutations(pair))


def outcome(base: Run, new: Run, limits: list[Limit]) -> str:
    comparison = Comparison(base, new)
    if any(gate_messages.breach(limit, comparison) for limit in limits):
        return "tripped"
    return "inconclusive" if any(gate_messages.doubt(limit, comparison) for limit in limits) else "passed"


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", folder, *groups]:
            record(Path(folder), groups or GROUPS)
        case ["judge", folder]:
            judge(Path(folder))
        case ["one", path, planted]:
            one_run(Path(path), planted)
        case ["--help" | "-h"]:
            print(__doc__)
        case _:
            sys.exit(__doc__)
