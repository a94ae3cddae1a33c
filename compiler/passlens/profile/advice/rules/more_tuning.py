"""Advises a longer mode, where the kernels leave room for it or a run has shown its gain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice import ranges, results
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import bounds, noise, roofline
from passlens.profile.analysis.kernels import kernel_sum_us, kernel_summaries
from passlens.profile.record import Metric, Run
from passlens.profile.text import units
from passlens.profile.text.bounds import where_to_save
from passlens.profile.text.findings import Evidence, Finding

# The share of the time above the roofline that the next longer mode wins back on a GPU. These are fitted. A CPU's
# longer modes have gained no more than the noise.
_WON_BACK = {"balanced": 0.05, "max": 0.08}
_LONGER = {"eager": "balanced", "balanced": "max"}


def tune_more(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    mode = _LONGER.get(run.mode)
    if not (mode and run.capabilities.search_space and run.latency_us):
        return
    if run.options.get("pins") or run.options.get("tuning_budget") is not None:
        return
    changes, title, cost = {"mode": mode}, f"Use {mode} mode", effect_on(run, Metric.COMPILE)
    twin = results.independent_run(run, runs, changes)
    if twin and twin.latency_us:
        if twin.latency_us < run.latency_us:
            text = f"In {mode} mode, the model ran {units.percent(1 - twin.latency_us / run.latency_us)} faster."
            effects = [effect_on(run, Metric.LATENCY), cost]
            yield Action(mode, title, Finding(text, Evidence.TRADEOFF), effects, changes)
        return
    room_us = 0.0 if run.on_cpu else _above_the_roofline_us(run, runs)
    if (gain_us := _WON_BACK[mode] * room_us) > noise.own_latency_noise(run):
        tried = "were not tuned" if run.mode == "eager" else "were tuned on a few configs each"
        text = f"The kernels {tried}, and reach only {1 - room_us / run.latency_us:.0%} of the device's ceilings."
        effects = [ranges.latency_between(run, 1 - 3 * gain_us / run.latency_us, 0.96), cost]
        worst = bounds.most_to_save(run, runs)
        how = [
            where_to_save(worst) if worst else None,
            "The compile will take many times as long." if mode == "max" else None,
        ]
        why = Finding(text, Evidence.KERNELS, problem=worst.kernel.problem.id if worst else None, chart="savings")
        yield Action(mode, title, why, effects, changes, how=" ".join(filter(None, how)))


def _above_the_roofline_us(run: Run, runs: Sequence[Run]) -> float:
    """Returns the time of an inference that the kernels would save if each ran at the device's ceilings."""
    roof, total = roofline.ceilings(run, runs), kernel_sum_us(run)
    if not (roof and total and run.latency_us and roofline.worth_a_roofline(run)):
        return 0.0
    least = sum(min(roof.least_us(row.problem), row.time_us or 0.0) for row in kernel_summaries(run))
    return (1 - least / total) * min(total, run.latency_us)
