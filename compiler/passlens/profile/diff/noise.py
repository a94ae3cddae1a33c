"""How far two runs of one configuration may differ: the one rule of every view, report and gate.

A run holds one compile time, and its rounds of timing share one process. So the spread inside a run understates the
spread between runs, and work that is the same in both serves as a yardstick of how much the machine has drifted.
To that comes all that the slower run may have lost to the machine's other work.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter

from passlens.profile.diff.changes import candidate_pairs, pass_changes, problem_pairs
from passlens.profile.disturbance import compile_lost_s, latency_lost_us
from passlens.profile.record import Origin, Run

START_JITTER_S = 0.3
_COMPILE_FLOOR, _GPU_FLOOR, _CPU_FLOOR = 0.10, 0.02, 0.05
_MOST_DRIFT = 0.35  # beyond this, a machine that has become slower is itself the finding
_CLOCK_US = 1.0
_SHORTEST_YARDSTICK_S = 0.002


@dataclass(frozen=True)
class Allowance:
    """In the unit of the figure."""

    usual: float  # between two runs that nothing disturbed
    base_lost: float  # the most that each may have lost to a disturbance
    new_lost: float

    def against(self, delta: float) -> float:
        """The noise that a change in this direction must exceed."""
        return self.usual + (self.new_lost if delta > 0 else self.base_lost)


def compile_allowance(base: Run, new: Run, shorter_s: float) -> Allowance:
    """In seconds."""
    steps = [
        (change.before, change.after)
        for change in pass_changes(base, new)
        if min(change.before or 0, change.after or 0) > _SHORTEST_YARDSTICK_S
    ]
    # The median, so that a regression in a few passes does not pass for drift.
    ratios = _ratios(steps)
    drift = statistics.median(ratios) if len(ratios) >= 5 and base.origin is Origin.LIVE else 0.0
    usual = START_JITTER_S + shorter_s * min(_COMPILE_FLOOR + drift, _MOST_DRIFT)
    return Allowance(usual, compile_lost_s(base), compile_lost_s(new))


def latency_allowance(base: Run, new: Run) -> Allowance | None:
    """In microseconds."""
    if base.latency is None or new.latency is None:
        return None
    (faster_us, faster), (_, slower) = sorted(
        [(base.latency.median, base), (new.latency.median, new)], key=itemgetter(0)
    )
    share = min((_CPU_FLOOR if base.on_cpu else _GPU_FLOOR) + _latency_drift(faster, slower), _MOST_DRIFT)
    spreads = (base.latency.noise or 0.0) + (new.latency.noise or 0.0)
    return Allowance(max(share * faster_us, spreads, _CLOCK_US), latency_lost_us(base), latency_lost_us(new))


def latency_noise(base: Run, new: Run) -> float | None:
    """In microseconds."""
    allowance = latency_allowance(base, new)
    return allowance.against((new.latency_us or 0.0) - (base.latency_us or 0.0)) if allowance else None


def _latency_drift(faster: Run, slower: Run) -> float:
    """How much slower the machine itself was for the slower run."""
    paces = [run.timing_disturbance.pace_us for run in (faster, slower) if run.timing_disturbance]
    if len(paces) == 2 and paces[0] and paces[1]:
        return max(paces[1] / paces[0] - 1, 0.0)
    if Origin.LOG in (faster.origin, slower.origin) or _setting(faster) != _setting(slower):
        return 0.0
    same_code = _ratios(
        (a.time_us, b.time_us)
        for pair in problem_pairs(faster, slower)
        for a, b in candidate_pairs(*pair)
        if a and b and "source" in a.artifacts and a.artifacts["source"] == b.artifacts.get("source")
    )
    drift = statistics.median(same_code) if len(same_code) >= 3 else 0.0
    if faster.on_cpu and faster.reference_latency and slower.reference_latency:
        return max([drift, *_ratios([(faster.reference_latency.median, slower.reference_latency.median)])])
    return drift


def _setting(run: Run) -> object:
    """What makes equal source run equally fast."""
    options = [run.options.get(name) for name in ("threads", "opt_level")]
    return run.target, run.hardware and run.hardware.device, run.workload.key, run.versions, options


def _ratios(pairs: Iterable[tuple[float | None, float | None]]) -> list[float]:
    return [max(a / b, b / a) - 1 for a, b in pairs if a and b]
