"""Decides how far two runs of one configuration may differ by chance. Every view, report and gate uses this one rule.

A run has a single compile time, and all its timing rounds share one process. So the spread within a run understates the
spread between runs. Work that is the same in both runs shows how far the machine's speed has drifted. The allowance
also includes all that the slower run may have lost to other work on the machine.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from passlens.profile.analysis.disturbance import compile_lost_s, latency_lost_us, slower_cores
from passlens.profile.analysis.kernels import kernel_sum_us, kernel_summaries
from passlens.profile.analysis.matching import candidate_pairs, problem_pairs
from passlens.profile.analysis.passes import by_name, pass_tree, total_seconds
from passlens.profile.record import Origin, Run

START_JITTER_S = 0.3
_COMPILE_FLOOR, _GPU_FLOOR, _CPU_FLOOR = 0.10, 0.02, 0.06
_PROBE_EFFECT = 0.9  # a model slows down less than the CPU speed probe does, since it also waits for memory
_MOST_DRIFT = 0.35  # a larger drift is reported as a change, since the slower machine is then the finding
_CLOCK_US = 1.0
_SHORTEST_PASS_S = 0.002
_LEAST_SHARED = 0.25  # the kernels that two modes share must take this share of kernel time to show drift


@dataclass(frozen=True)
class Allowance:
    """The noise allowed in a comparison, in the unit of the compared figure."""

    usual: float  # between two runs that nothing disturbed
    base_lost: float  # the most that each run may have lost to a disturbance
    new_lost: float

    def against(self, delta: float) -> float:
        """Returns the noise that a change in the direction of `delta` must exceed."""
        return self.usual + (self.new_lost if delta > 0 else self.base_lost)


def compile_allowance(base: Run, new: Run, shorter_s: float) -> Allowance:
    """Returns the noise allowed between two compile times, in seconds."""
    before, after = _pass_seconds(base), _pass_seconds(new)
    pairs = [(before[name], after[name]) for name in before.keys() & after.keys()]
    steps = [pair for pair in pairs if min(pair) > _SHORTEST_PASS_S]
    # The median keeps a regression in a few passes from counting as drift.
    ratios = _ratios(steps)
    drift = statistics.median(ratios) if len(ratios) >= 5 and base.origin is Origin.LIVE else 0.0
    usual = START_JITTER_S + shorter_s * min(_COMPILE_FLOOR + drift, _MOST_DRIFT)
    return Allowance(usual, compile_lost_s(base), compile_lost_s(new))


def latency_allowance(base: Run, new: Run, least_us: float = _CLOCK_US) -> Allowance | None:
    """Returns the noise allowed between two latencies, in microseconds, or None if one was not measured."""
    if base.latency is None or new.latency is None:
        return None
    share = min((_CPU_FLOOR if base.on_cpu else _GPU_FLOOR) + _latency_drift(base, new), _MOST_DRIFT)
    spreads = (base.latency.noise or 0.0) + (new.latency.noise or 0.0)
    usual = max(share * min(base.latency.median, new.latency.median), spreads, least_us)
    return Allowance(usual, _latency_lost_us(base, new), _latency_lost_us(new, base))


def own_latency_noise(run: Run) -> float:
    """Returns by how many microseconds another undisturbed run may differ from this one.

    Throughput divides by the latency, so a whole microsecond of noise would leave a very short run's unbounded.
    """
    allowance = latency_allowance(run, run, min(_CLOCK_US, _MOST_DRIFT * (run.latency_us or 0.0)))
    return allowance.usual if allowance else 0.0


def _latency_lost_us(run: Run, other: Run) -> float:
    return max(latency_lost_us(run), _added_us(run, _slowdown(run, other)))


def drift_us(run: Run, other: Run) -> float:
    """Returns the microseconds that the machine's usual drift in speed added to `run`, compared with `other`.

    It leaves out disturbances. Their bound is so wide that it would call any two latencies equal.
    """
    return _added_us(run, min(_slowdown(run, other), _MOST_DRIFT))


def _slowdown(run: Run, other: Run) -> float:
    return max(_PROBE_EFFECT * (slower_cores(run, other) or 0.0), slower_shared_kernels(run, other))


def _added_us(run: Run, slowdown: float) -> float:
    return (run.latency_us or 0.0) * (1 - 1 / (1 + slowdown))


def slower_shared_kernels(run: Run, other: Run) -> float:
    """Returns how much slower the CPU kernels that two modes share were in `run`, as a share.

    Tuning cannot have caused that, and the CPU speed probe misses a neighbour that takes cache or memory bandwidth. For
    two runs of one mode this returns 0, since there a slower runtime may be the regression that is looked for.
    """
    comparable = run.capabilities.problems_are_kernels and other.capabilities.problems_are_kernels
    if not (run.on_cpu and comparable) or run.mode == other.mode or _setting(run) != _setting(other):
        return 0.0
    own, theirs = _winners_times(run), _winners_times(other)
    shared = own.keys() & theirs.keys()
    own_us, their_us = sum(own[key] for key in shared), sum(theirs[key] for key in shared)
    if their_us <= _LEAST_SHARED * (kernel_sum_us(other) or 0.0):
        return 0.0
    return min(max(own_us / their_us - 1, 0.0), _MOST_DRIFT)


def _winners_times(run: Run) -> dict[tuple[str, str], float]:
    """Returns each winner's microseconds per inference, by problem id and config."""
    return {
        (summary.problem.id, summary.problem.winner.config): summary.time_us
        for summary in kernel_summaries(run)
        if summary.problem.winner and summary.time_us
    }


def latency_noise(base: Run, new: Run) -> float | None:
    """Returns the microseconds that the change in latency from `base` to `new` must exceed to count."""
    allowance = latency_allowance(base, new)
    return allowance.against((new.latency_us or 0.0) - (base.latency_us or 0.0)) if allowance else None


def _latency_drift(base: Run, new: Run) -> float:
    """Estimates the machine's drift from code that both runs timed, if they have no CPU speed probe."""
    if (
        slower_cores(base, new) is not None
        or Origin.LOG in (base.origin, new.origin)
        or _setting(base) != _setting(new)
    ):
        return 0.0
    same_code = _ratios(
        (a.time_us, b.time_us)
        for pair in problem_pairs(base, new)
        for a, b in candidate_pairs(*pair)
        if a and b and "source" in a.artifacts and a.artifacts["source"] == b.artifacts.get("source")
    )
    drift = statistics.median(same_code) if len(same_code) >= 3 else 0.0
    if base.on_cpu and base.reference_latency and new.reference_latency:
        return max([drift, *_ratios([(base.reference_latency.median, new.reference_latency.median)])])
    return drift


def _setting(run: Run) -> object:
    """Returns the settings that must be equal for the same source to run equally fast."""
    options = [run.options.get(name) for name in ("threads", "opt_level")]
    return run.target, run.hardware and run.hardware.device, run.workload.key, run.versions, options


def _ratios(pairs: Iterable[tuple[float | None, float | None]]) -> list[float]:
    return [max(a / b, b / a) - 1 for a, b in pairs if a and b]


def _pass_seconds(run: Run) -> dict[str, float]:
    return {name: total_seconds(spans) for name, spans in by_name(node.span for node in pass_tree(run)).items()}
