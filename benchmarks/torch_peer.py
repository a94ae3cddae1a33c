"""Profiles torch.compile on the modules from which the benchmark models were exported."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from profiled import compile_and_latency

import passlens
from passlens.compilers.torch.live import Loader, TorchCompile
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Profile, Verdict
from passlens.profile.recorder import Recorder
from passlens_app.jobs.runner import shared_answers_file

_BUILDERS = 3


def profile_together(exports: Mapping[str, Path], options: Options) -> Iterator[tuple[str, Profile | str]]:
    """Compiles these models at the same time, and then times and verifies one at a time.

    Yields each model's name with a profile of its run, or with the reason why it has none.
    """
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # so that PyTorch's process finds the models
    if len(exports) > 1:  # each would start a builder for every core
        options = dataclasses.replace(options, jobs=_BUILDERS)
    recorders = {model: Recorder(options) for model in exports}
    with contextlib.ExitStack() as processes, ThreadPoolExecutor(len(exports)) as threads:

        def compile_one(model: str) -> Callable[[], None]:
            compiler = TorchCompile(sys.executable, Loader("models.loading:load", {"name": model.partition(":")[0]}))
            checks = Checks(shared_answers=shared_answers_file())
            return processes.enter_context(compiler.compiled(str(exports[model]), options, checks, recorders[model]))

        compiles = {model: threads.submit(compile_one, model) for model in exports}
        for future in compiles.values():
            future.exception()  # waits, since nothing may be timed beside a compile
        for model, future in compiles.items():
            try:
                measure = future.result()
                measure()
            except passlens.Error as error:
                yield model, f"torch.compile failed: {error}"
                continue
            run = recorders[model].run
            if run.verification.status is Verdict.PASSED:
                yield model, Profile([run], recorders[model].profile.artifacts)
            else:
                yield (
                    model,
                    f"torch.compile ({compile_and_latency(run)}) failed verification: {run.verification.message}",
                )
