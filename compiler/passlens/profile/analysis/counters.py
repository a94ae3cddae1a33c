"""Sums the counters of each kernel's launches, and finds those that another run read for the same kernel."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from passlens.profile.record import Run
from passlens.profile.record.counters import Counters

_TOTALS = ("duration_us", "dram_bytes", "l2_bytes", "spill_bytes")
_SHARES = [field.name for field in dataclasses.fields(Counters) if field.name not in (*_TOTALS, "stalls")]
_MAIN_STALLS = 3


def kernel_counters(run: Run, runs: Sequence[Run]) -> dict[str, Counters]:
    """Returns the counters of one use of each kernel, by problem id.

    A run that has none takes those of the latest run that launched exactly the same kernels on the same device.
    """
    counted = (each for each in (run, *reversed(runs)) if each.launches and each.launches[0].counters)
    source = next((each for each in counted if each is run or _program(each) == _program(run)), None)
    launches: dict[str | None, list[Counters]] = defaultdict(list)
    for launch in source.launches if source else ():
        if launch.counters:
            launches[launch.problem].append(launch.counters)
    return {each.id: _of_one_use(launches[each.id], max(each.uses, 1)) for each in run.problems if launches[each.id]}


def _program(run: Run) -> object:
    winners = {each.id: (w.config, w.artifacts.get("source")) for each in run.problems if (w := each.winner)}
    device = run.hardware and (run.hardware.device, run.hardware.remote)
    # A decoder's prompt and its step have the same winners, but launch others, and on other lengths.
    work = [launch.problem for launch in run.launches], {each.id: each.bytes for each in run.problems}
    return device, run.workload.key, run.options.get("opt_level"), winners, work


def _of_one_use(launches: Sequence[Counters], uses: int) -> Counters:
    """Adds up the amounts, and averages the shares with each launch weighted by its duration."""
    duration = sum(each.duration_us for each in launches)
    weights = [each.duration_us / duration if duration else 1 / len(launches) for each in launches]
    figures: dict[str, Any] = {}
    for name in (*_TOTALS[1:], *_SHARES):
        values = [getattr(each, name) for each in launches]
        if None in values:
            continue
        if name in _TOTALS:
            figures[name] = sum(values) // uses
        else:
            figures[name] = round(sum(value * weight for value, weight in zip(values, weights, strict=True)), 4)
    stalls: dict[str, float] = defaultdict(float)
    for each, weight in zip(launches, weights, strict=True):
        for reason, share in each.stalls.items():
            stalls[reason] += share * weight
    main = {reason: round(share, 4) for reason, share in sorted(stalls.items(), key=lambda x: -x[1])[:_MAIN_STALLS]}
    return Counters(round(duration / uses, 3), **figures, stalls=main)
