"""Compares cold eager compile times with those of another checkout.

Usage: python benchmarks/eager.py MODEL.onnx... --against FOLDER [--rounds 3] [--keep FOLDER]

The checkouts alternate. Each compile has a fresh worker, as in `passlens profile`, and the worker reports the time.
The worker is then stopped, so the program is neither verified nor timed. Only bytecode and the page cache are warm.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from profiled import print_table

from passlens.options import Options
from passlens.profile import events, file
from passlens.profile.record import Profile, RunState
from passlens.profile.recorder import new_run

HERE = Path(__file__).resolve().parents[1]


def cold_compile(checkout: Path, model: Path, options: dict[str, Any]) -> list[bytes]:
    """Returns the worker's events, up to the one that has the compile time."""
    (worker,) = (checkout / "app").glob("passlens_app/**/worker.py")
    module = ".".join(worker.relative_to(checkout / "app").with_suffix("").parts)
    folders = [*(checkout / part for part in ("compiler", "app", "resources")), *filter(None, sys.path[1:])]
    job = {"model": str(model), "options": options, "checks": {}}
    reading, writing = os.pipe()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        os.fdopen(reading, "rb") as channel,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(writing)],
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[writing],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "TMPDIR": scratch},
            start_new_session=True,
        ) as process,
    ):
        os.close(writing)
        process.stdin.write(json.dumps(job).encode() + b"\n")
        lines = []
        try:
            for line in channel:
                lines.append(line)
                if compile_seconds(line):
                    return lines
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    raise SystemExit(f"{checkout} did not compile {model}: {b''.join(lines[-1:]).decode()}")


def compile_seconds(line: bytes) -> float | None:
    return json.loads(line).get("compile_s")


def as_profile(compiles: list[list[bytes]], options: dict[str, Any]) -> Profile:
    profile = Profile()
    for lines in compiles:
        builder = events.RunBuilder(profile, new_run(Options(**options)))
        for event in [*map(events.from_line, lines), events.RunEnded(RunState.CANCELLED)]:
            builder.apply(event)
    return profile


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--against", type=Path, required=True, metavar="FOLDER", help="the other checkout")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--dim-param", action="append", default=[], metavar="NAME=4", help="for every model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save this checkout's profile of each model here")
    parser.add_argument("--no-warm-up", action="store_true", help="both have just run, so their bytecode is written")
    arguments = parser.parse_args()
    sizes = {name: int(size) for name, size in (each.split("=") for each in arguments.dim_param)}
    options = {"target": arguments.target, "mode": "eager", "precision": arguments.precision, "dim_params": sizes}
    checkouts = [HERE, arguments.against.resolve()]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if not arguments.no_warm_up:
        for checkout in checkouts:
            cold_compile(checkout, arguments.models[0], options)

    rows = []
    for model in arguments.models:
        rounds = [[cold_compile(checkout, model, options) for checkout in checkouts] for _ in range(arguments.rounds)]
        ours, theirs = ([compile_seconds(lines[-1]) for lines in side] for side in zip(*rounds, strict=True))
        ratio = statistics.median(ours) / statistics.median(theirs)
        rows.append([model.stem, summary(ours), summary(theirs), f"{ratio:.2f}"])
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
            profile = as_profile([lines for lines, _ in rounds], options)
            file.save(profile, arguments.keep / f"{model.stem}{file.SUFFIX}")
    print_table(["Eager compile", "This checkout", "The other", "Ratio"], rows)


if __name__ == "__main__":
    main()
