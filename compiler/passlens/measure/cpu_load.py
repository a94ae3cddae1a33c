"""Measures what else used this machine's cores during part of a run, from Linux's /proc."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from passlens.profile.record import Disturbance

PROC = Path("/proc")


class LoadWatch:
    """A measurement of CPU load that starts on construction. This process and its descendants are the run's own."""

    def __init__(self) -> None:
        self._start = _read_counters()

    def disturbance(self) -> Disturbance | None:
        """Returns the load since the start, or None if the system does not report it."""
        start, end = self._start, _read_counters()
        if start is None or end is None:
            return None
        own_s = max(end.own_s - start.own_s, 0.0)
        threads = [(now, start.threads.get(thread, _Thread(0, 0))) for thread, now in end.threads.items()]
        running = sum(now.running_ns - before.running_ns for now, before in threads)
        waiting = sum(now.waiting_ns - before.waiting_ns for now, before in threads)
        # Threads and processes that have ended leave no record of their waiting. Assume that they waited like the rest.
        waited_s = own_s * max(waiting, 0) / max(running, 1)
        other_s = max(end.busy_s - start.busy_s - own_s, 0.0)
        stolen_s = max(end.stolen_s - start.stolen_s, 0.0)
        return Disturbance(
            end.at - start.at, round(own_s, 3), round(waited_s, 3), round(other_s, 3), round(stolen_s, 3)
        )


@dataclass(frozen=True)
class _Thread:
    running_ns: int
    waiting_ns: int  # ready to run, with no core


@dataclass(frozen=True)
class _Counters:
    at: float
    busy_s: float  # summed over the cores that this process may use
    stolen_s: float  # the mean of those cores
    own_s: float
    threads: dict[str, _Thread]


def _read_counters() -> _Counters | None:
    try:
        lines = [line.split() for line in (PROC / "stat").read_text().splitlines()]
    except OSError:
        return None
    usable = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    cores = [list(map(int, line[1:9])) for line in lines if line and line[0] in usable]
    at, ticks = time.monotonic(), _own_processes()
    threads = {name: thread for pid in ticks for name, thread in _threads(pid).items()}
    if not any(map(any, cores)) or not threads:  # some sandboxes show only zeros
        return None
    user, nice, system, _, _, _, _, stolen = map(sum, zip(*cores, strict=True))
    tick_s = 1 / os.sysconf("SC_CLK_TCK")
    return _Counters(
        at, (user + nice + system) * tick_s, stolen * tick_s / len(cores), sum(ticks.values()) * tick_s, threads
    )


def _own_processes() -> dict[int, int]:
    """Returns the clock ticks used by this process and each descendant, including their ended children."""
    children: dict[int, list[int]] = {}
    ticks = {}
    for pid in (int(entry.name) for entry in PROC.iterdir() if entry.name.isdigit()):
        with contextlib.suppress(OSError, IndexError):  # it may have ended meanwhile
            after_name = (PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(after_name[1]), []).append(pid)
            ticks[pid] = sum(map(int, after_name[11:15]))  # utime, stime, cutime and cstime
    own = [os.getpid()]
    for pid in own:
        own += children.get(pid, ())
    return {pid: ticks.get(pid, 0) for pid in own}


def _threads(pid: int) -> dict[str, _Thread]:
    threads = {}
    with contextlib.suppress(OSError):
        for task in (PROC / str(pid) / "task").iterdir():
            with contextlib.suppress(OSError, ValueError):
                running_ns, waiting_ns, _ = map(int, (task / "schedstat").read_text().split())
                threads[task.name] = _Thread(running_ns, waiting_ns)
    return threads
