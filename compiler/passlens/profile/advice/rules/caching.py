"""Advises a cache, where building and timing kernels take much of the compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis.passes import pass_tree, stage_seconds
from passlens.profile.record import Metric, Run, Stage
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding

FOLDER = "~/.cache/passlens/kernels"  # the machine that compiles expands it, so it serves a remote run too


def keep_a_cache(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if not (run.capabilities.search_space and run.compile_s) or run.options.get("cache"):
        return
    stages = stage_seconds(pass_tree(run))
    saved = stages.get(Stage.BUILD, 0.0) + stages.get(Stage.BENCHMARK, 0.0)
    if saved < max(0.3 * run.compile_s, 0.5):
        return
    left = run.compile_s - saved
    why = f"Building and timing kernels took {units.percent(saved / run.compile_s)} of this compile."
    effect = effect_on(run, Metric.COMPILE, (0.8 * left, 1.55 * left))
    yield Action("cache", "Keep a cache", Finding(why, Evidence.PASSES), [effect], {"cache": FOLDER}, times=2)
