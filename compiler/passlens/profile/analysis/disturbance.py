"""How much of a run's figures the machine's other work can explain, and the warnings that say so.

Whatever disturbs a run only ever makes it slower.
"""

from __future__ import annotations

from passlens.profile.record import Disturbance, Run, Timing

# Less than this is the coarseness of the system's own accounts.
_LEAST_LOST_S = 0.05
_WORTH_A_WARNING = 0.15  # of a stretch's time
# From this share on, even the quietest rounds may have been hit. A thread that loses its core holds up all the
# others, so the latency can be many times too high.
_NO_QUIET_ROUND, _WORST_STALL = 0.25, 10
_MOST_DRIFT = 1.35  # the usual round over the quietest
_SHORTEST_STEADY_US = 10.0  # a shorter inference varies more than that by itself
_THROTTLED_CLOCK = 0.9


def compile_lost_s(run: Run) -> float:
    """The most of the compile time that was not the compile's own."""
    found = run.compile_disturbance
    if found is None or not found.waited_s + found.own_s:
        return 0.0
    # Threads wait side by side, so no more of the wall time was lost than the share that a thread spent waiting.
    waiting_share = found.waited_s / (found.waited_s + found.own_s)
    return _noticeable(min(found.other_s, found.waited_s, found.seconds * waiting_share) + found.stolen_s)


def latency_lost_us(run: Run) -> float:
    """The most of the latency that was not the model's own."""
    found, latency = run.timing_disturbance, run.latency
    if found is None or latency is None:
        return 0.0
    on_gpu = 1 - (found.gpu_clock or 1.0) / (1 + (found.gpu_users or 0))
    stalled = _stalled_share(found) if _needs_cores(run) else 0.0
    # The more rounds were passed over, the less likely it is that the quietest were hit.
    exposure = len(latency.fastest_rounds) / len(latency.rounds)
    on_cores = 1 - 1 / _WORST_STALL if stalled >= _NO_QUIET_ROUND else stalled * exposure
    return latency.median * max(on_gpu, on_cores)


def slower_cores(run: Run, other: Run) -> float | None:
    """By what share the same cores were slower in this run's timing than in the other's. None where it is unknown."""
    own, theirs = (each.timing_disturbance.pace_us if each.timing_disturbance else None for each in (run, other))
    devices = {each.hardware.device if each.hardware else None for each in (run, other)}
    return max(own / theirs - 1, 0.0) if own and theirs and len(devices) == 1 else None


def compile_was_disturbed(run: Run) -> bool:
    found = run.compile_disturbance
    return found is not None and compile_lost_s(run) > _WORTH_A_WARNING * found.seconds


def timing_was_disturbed(run: Run) -> bool:
    found = run.timing_disturbance
    return found is not None and (was_busy(run, found) or bool(found.gpu_users))


def was_busy(run: Run, timing: Disturbance) -> bool:
    return _needs_cores(run) and _stalled_share(timing) > _WORTH_A_WARNING


def _needs_cores(run: Run) -> bool:
    """A GPU's inferences are queued ahead and timed by the GPU, unless the host has a part in them."""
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
