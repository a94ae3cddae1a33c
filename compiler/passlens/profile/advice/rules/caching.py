"""Advises a cache or more builders, where building and timing kernels take much of the compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice import ranges
from passlens.profile.advice.action import Action
from passlens.profile.advice.replay import Replay, builder_count, can_replay, is_worth_it
from passlens.profile.record import Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

FOLDER = "~/.cache/passlens/kernels"  # the machine that compiles expands it, so it serves a remote run too

# These are fitted. A warm compile starts no helper processes, which slow a cold one's first steps on a CPU. It
# ranks and loads each GPU kernel, which a cold one does while it waits for builds.
_NO_HELPERS, _GPU_KERNEL_S = 0.9, 0.02
_ONLY_LATER = 0.5  # a cache's weight: it does nothing for the first compile, or after the model changes


def keep_a_cache(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    # The estimate does not cover the trials of a search for float32 layers.
    if not can_replay(run) or (run.kept_float32 and run.kept_float32.search):
        return
    replay = Replay(run)
    # A warm compile still writes each winner's source, which is the key to its binary.
    writing = sum(problem.winner.stages.get("generate", 0.0) for problem in run.problems if problem.winner)
    warm = replay.other_s + writing + replay.device_wait_s()
    warm = _NO_HELPERS * warm if run.on_cpu else warm + _GPU_KERNEL_S * len(run.problems)
    if is_worth_it(run, warm):
        why, effects = Finding(f"{replay.cost_text}.", Evidence.PASSES), [ranges.compile_near(run, warm)]
        yield Action("cache", "Keep a cache", why, effects, {"cache": FOLDER}, times=2, weight=_ONLY_LATER)


def use_more_builders(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    builders, cores = builder_count(run), (run.hardware and run.hardware.host_cores) or 0
    if not can_replay(run) or builders >= cores or run.options.get("tuning_budget") is not None:
        return
    replay = Replay(run)
    everything = replay.choose(lambda _: True)
    saved = replay.compile_s(everything, timed=True) - replay.compile_s(everything, timed=True, builders=cores)
    if is_worth_it(run, shorter := (run.compile_s or 0.0) - saved):
        text = f"Building kernels took {units.seconds(replay.stages.get(Stage.BUILD))} with "
        text += f"{units.counted(builders, 'builder')}, on a machine with {cores} cores."
        why, effects = Finding(text, Evidence.PASSES), [ranges.compile_near(run, shorter)]
        yield Action("builders", f"Build on all {cores} cores", why, effects, {"jobs": None})
