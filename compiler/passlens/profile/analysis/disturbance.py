"""Estimates how much of a run's times is due to other work on the machine.

Such a disturbance can only make a run slower.
"""

from __future__ import annotations

from passlens.profile.record import Disturbance, Run, Timing

# The operating system's accounting is too coarse to show a smaller loss.
_LEAST_LOST_S = 0.05
_WORTH_A_WARNING = 0.15  # as a share of the measured period
# Above 25% outside load, even the fastest rounds may have been slowed. A thread that loses its core holds up all the
# others, so up to 90% of the latency counts as interference.
_HEAVY_LOAD, _WORST_STALL = 0.25, 10
_MOST_DRIFT = 1.35  # the ratio of the median round to the fastest rounds
_SHORTEST_STEADY_US = 10.0  # a shorter inference varies more than that by itself
_THROTTLED_CLOCK = 0.9


def compile_lost_s(run: Run) -> float:
    """Returns an upper bound on the seconds that the compile lost to other work."""
    found = run.compile_disturbance
    if found is None or not found.waited_s + found.own_s:
        return 0.0
    # Threads wait in parallel, so the share of wall time lost is at most the share that a thread spent waiting.
    waiting_share = found.waited_s / (found.waited_s + found.own_s)
    return _noticeable(min(found.other_s, found.waited_s, found.seconds * waiting_share) + found.stolen_s)


def latency_lost_us(run: Run) -> float:
    """Returns an upper bound on the microseconds that other work added to the latency."""
    found, latency = run.timing_disturbance, run.latency
    if found is None or latency is None:
        return 0.0
    on_gpu = 1 - (found.gpu_clock or 1.0) / (1 + (found.gpu_users or 0))
    stalled = _stalled_share(found) if _needs_cores(run) else 0.0
    # The more rounds there are to choose from, the less likely it is that the fastest were slowed.
    exposure = len(latency.fastest_rounds) / len(latency.rounds)
    on_cores = 1 - 1 / _WORST_STALL if stalled >= _HEAVY_LOAD else stalled * exposure
    return latency.median * max(on_gpu, on_cores)


def slower_cores(run: Run, other: Run) -> float | None:
    """Returns how much slower the CPU speed probe was in `run` than in `other`, as a share, or None if unknown."""
    own, theirs = (each.timing_disturbance.pace_us if each.timing_disturbance else None for each in (run, other))
    devices = {each.hardware.device if each.hardware else None for each in (run, other)}
    return max(own / theirs - 1, 0.0) if own and theirs and len(devices) == 1 else None


def compile_was_disturbed(run: Run) -> bool:
    """Returns whether the compile lost enough time to other work to deserve a warning."""
    found = run.compile_disturbance
    return found is not None and compile_lost_s(run) > _WORTH_A_WARNING * found.seconds


def timing_was_disturbed(run: Run) -> bool:
    """Returns whether the cores were busy or the GPU was shared while the model was timed."""
    found = run.timing_disturbance
    return found is not None and (was_busy(run, found) or bool(found.gpu_users))


def was_busy(run: Run, timing: Disturbance) -> bool:
    """Returns whether other programs took enough CPU time to affect the latency."""
    return _needs_cores(run) and _stalled_share(timing) > _WORTH_A_WARNING


def _needs_cores(run: Run) -> bool:
    """Returns whether CPU load can affect the latency. Work that is all on a GPU is queued ahead and timed there."""
    return run.on_cpu or bool(run.segments)


def _stalled_share(found: Disturbance) -> float:
    return _noticeable(min(found.other_s, found.waited_s) + found.stolen_s) / found.seconds


def _noticeable(seconds: float) -> float:
    return seconds if seconds >= _LEAST_LOST_S else 0.0


def has_drifted(latency: Timing) -> bool:
    """Returns whether most timing rounds were much slower than the fastest ones."""
    return latency.usual > _MOST_DRIFT * max(latency.median, _SHORTEST_STEADY_US)


def was_throttled(timing: Disturbance) -> bool:
    """Returns whether the GPU ran well below its highest clock."""
    return timing.gpu_clock is not None and timing.gpu_clock < _THROTTLED_CLOCK
