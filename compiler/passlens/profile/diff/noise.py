"""How far two runs of one configuration may differ.

A run holds one compile time, and its rounds of timing share one process. So the spread inside a run understates the
spread between runs, and work that is the same in both serves as a yardstick of how much the machine has drifted.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable

from passlens.profile.diff.changes import candidate_pairs, pass_changes, problem_pairs
from passlens.profile.record import Run

START_JITTER_S = 0.3
_COMPILE_FLOOR, _GPU_FLOOR, _CPU_FLOOR = 0.10, 0.02, 0.05
_MOST_DRIFT = 0.35  # beyond this, a machine that has become slower is itself the finding
_CLOCK_US = 1.0
_SHORTEST_YARDSTICK_S = 0.002


def compile_noise(base: Run, new: Run, shorter_s: float) -> float:
    """In seconds."""
    steps = [
        (change.before, change.after)
        for change in pass_changes(base, new)
        if min(change.before or 0, change.after or 0) > _SHORTEST_YARDSTICK_S
    ]
    # The median, so that a regression in a few passes does not pass for drift.
    ratios = _ratios(steps)
    drift = statistics.median(ratios) if len(ratios) >= 5 and not base.source else 0.0
    return START_JITTER_S + shorter_s * min(_COMPILE_FLOOR + drift, _MOST_DRIFT)


def latency_noise(base: Run, new: Run) -> float | None:
    """In microseconds."""
    if base.latency is None or new.latency is None:
        return None
    on_cpu, drift = base.target == "cpu", 0.0
    if not (base.source or new.source) and _setting(base) == _setting(new):
        same_code = _ratios(
            (a.time_us, b.time_us)
            for pair in problem_pairs(base, new)
            for a, b in candidate_pairs(*pair)
            if a and b and "source" in a.artifacts and a.artifacts["source"] == b.artifacts.get("source")
        )
        drift = statistics.median(same_code) if len(same_code) >= 3 else 0.0
        if on_cpu and base.reference_latency and new.reference_latency:
            drift = max([drift, *_ratios([(base.reference_latency.median, new.reference_latency.median)])])
    share = min((_CPU_FLOOR if on_cpu else _GPU_FLOOR) + drift, _MOST_DRIFT)
    allowance = max(share * min(base.latency.median, new.latency.median), _CLOCK_US)
    return max(allowance, (base.latency.noise or 0.0) + (new.latency.noise or 0.0))


def _setting(run: Run) -> object:
    """What makes equal source run equally fast."""
    options = [run.options.get(name) for name in ("threads", "opt_level", "input_dims", "dim_params")]
    return run.target, run.hardware and run.hardware.device, run.model and run.model.sha256, run.versions, options


def _ratios(pairs: Iterable[tuple[float | None, float | None]]) -> list[float]:
    return [max(a / b, b / a) - 1 for a, b in pairs if a and b]
