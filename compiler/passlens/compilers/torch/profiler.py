"""Reads the kernel times in the Chrome trace that torch.profiler exports."""

from __future__ import annotations

import bisect
import itertools
import json
import re
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from passlens.compilers.json_entries import JsonEntries
from passlens.compilers.unread import Unread
from passlens.profile.record import Amount

MAX_EVENTS = 1_000_000  # of the kinds that are kept
_EVENTS = re.compile(r'"traceEvents"\s*:\s*(?=\[)')
_DEVICE = re.compile(
    r'"name": *"([^"]+)",\s*"totalGlobalMem": *\d+,\s*"computeMajor": *(\d+),\s*"computeMinor": *(\d+)'
)
_ON_DEVICE, _LAUNCHES = ("kernel", "gpu_memcpy", "gpu_memset"), ("cuda_runtime", "cuda_driver")
_KEPT = (*_ON_DEVICE, *_LAUNCHES, "cpu_op", "user_annotation")
STEP_MARK, _REGION = "ProfilerStep#", "Torch-Compiled Region: "
NODE_MARK = "Node of the graph: "  # a live run without Inductor sets it
# An operator, or a kernel of Inductor. The other host events only wrap those.
_OPERATOR = re.compile(r"(?!autograd::|torch::|inductor::_)\w+::(\w+)|(?:graph_\d+_)?((?:triton|cpp)_\w+)")


class _Details(msgspec.Struct):
    correlation: int | None = None  # what a device's kernel shares with the call that launched it


class _Event(msgspec.Struct):
    name: str
    cat: str
    ts: Amount  # microseconds
    dur: Amount
    pid: int | str = 0
    tid: int | str = 0
    args: _Details = msgspec.field(default_factory=_Details)


class _Interval(NamedTuple):
    start: float
    end: float
    name: str


@dataclass(slots=True)
class Executed:
    """One call of an operator or of a generated kernel, with what it ran."""

    name: str  # without its namespace
    frame: str | None  # the compile id of the compiled function that it ran in
    start: float
    kernels: list[tuple[str, float]] = field(default_factory=list)  # their names and microseconds
    node: str | None = None  # the node of Dynamo's graph that it ran for, if that is marked


def is_profile(head: str) -> bool:
    """Returns whether a file that begins with `head` was exported by torch.profiler."""
    return bool(re.match(r"\s*\{", head) and re.search('"(schemaVersion|External id)"', head) and _EVENTS.search(head))


class Timings:
    """The calls of one step of a profiled program, each with the median of its times over the steps."""

    def __init__(self, blocks: Iterator[str]) -> None:
        head, events = _EVENTS.split(next(blocks), maxsplit=1)
        device = _DEVICE.search(head)
        self.device: str | None = device[1] if device else None
        self.capability: str | None = device[2] + device[3] if device else None
        self.is_hip = '"roctracer_version"' in head or '"hip_runtime_version"' in head
        self.process: int | str | None = None
        self.is_too_long = False
        self.unread = Unread()
        self._operators: dict[int | str, list[_Interval]] = defaultdict(list)  # by thread
        self._regions: list[_Interval] = []
        self._steps: list[_Interval] = []
        self._nodes: list[_Interval] = []
        self._launches: dict[int | None, tuple[int | str, float]] = {}  # the thread and the time, by correlation
        self._kernels: list[tuple[float, int | None, str, float]] = []
        entries = JsonEntries(itertools.chain([events], blocks))
        self._read(entries)
        self.is_whole = entries.is_whole
        self.on_device = bool(self._kernels)
        self.has_compiled_code = bool(self._regions)
        self.step_noun = "step" if self._steps else "call"
        executed = sorted(self._executed(), key=lambda call: call.start)
        nodes = _outermost(self._nodes)
        for call in executed:
            call.node = marked.name if (marked := _around(nodes, call.start)) else None
        steps = _by_step(executed, sorted(self._steps) or self._outermost_calls())
        self.outside = len(executed) - sum(map(len, steps)) if steps else 0  # calls that no step holds
        self.steps = len(steps)
        runs = Counter(region.name for region in self._regions)
        self.repeated = {frame for frame, count in runs.items() if count > self.steps}  # which run several times a step
        self.calls, self.unlike = _typical(steps[1:] or steps or [executed])  # the first step warms up

    def _read(self, entries: JsonEntries) -> None:
        kept = (each for each in entries if isinstance(each, dict) and each.get("cat") in _KEPT)
        for count, entry in enumerate(kept):
            if count == MAX_EVENTS:
                self.is_too_long = True
                return
            try:
                self._add(msgspec.convert(entry, _Event))
            except msgspec.ValidationError:
                self.unread.add(json.dumps(entry))

    def _add(self, event: _Event) -> None:
        start, end, name = event.ts, event.ts + event.dur, event.name
        if event.cat in _ON_DEVICE:
            self._kernels.append((start, event.args.correlation, sys.intern(name), event.dur))
            return
        self.process = event.pid
        if event.cat in _LAUNCHES:
            self._launches[event.args.correlation] = event.tid, start
        elif name.startswith(STEP_MARK):
            self._steps.append(_Interval(start, end, name))
        elif name.startswith(_REGION):
            self._regions.append(_Interval(start, end, name.removeprefix(_REGION)))
        elif name.startswith(NODE_MARK):
            self._nodes.append(_Interval(start, end, name.removeprefix(NODE_MARK)))
        elif found := _OPERATOR.fullmatch(name):
            self._operators[event.tid].append(_Interval(start, end, sys.intern(found[1] or found[2])))

    def _executed(self) -> Iterator[Executed]:
        """Yields the outermost operators. If the trace has a device's kernels, only those that launched any count."""
        outermost = {thread: _outermost(own) for thread, own in self._operators.items()}
        frames = _Frames(self._regions)
        if not self.on_device:
            for start, end, name in itertools.chain.from_iterable(outermost.values()):
                yield Executed(name, frames.at(start), start, [(name, end - start)])
            return
        calls: dict[_Interval, Executed] = {}
        for start, correlation, name, time_us in sorted(self._kernels, key=lambda kernel: kernel[0]):
            thread, launched = self._launches.get(correlation, ("", start))
            if operator := _around(outermost.get(thread, []), launched):
                call = calls.setdefault(operator, Executed(operator.name, frames.at(launched), operator.start))
                call.kernels.append((name, time_us))
            else:  # a CUDA graph's replay, or a trace without the host's events
                yield Executed(name, frames.at(launched), launched, [(name, time_us)])
        yield from calls.values()

    def _outermost_calls(self) -> list[_Interval]:
        """Returns the calls of the compiled function that ran first, which stand for steps where none is marked."""
        regions = _outermost(self._regions)
        return [region for region in regions if region.name == regions[0].name]


class _Frames:
    """Finds the innermost compiled function that ran at a given time."""

    def __init__(self, regions: Iterable[_Interval]) -> None:
        self._times: list[float] = []
        self._names: list[str | None] = [None]
        running: list[str] = []
        edges = [edge for start, end, name in regions for edge in ((start, False, name), (end, True, name))]
        for time, is_end, name in sorted(edges):
            (running.remove if is_end else running.append)(name)
            self._times.append(time)
            self._names.append(running[-1] if running else None)

    def at(self, time: float) -> str | None:
        return self._names[bisect.bisect(self._times, time)]


def _outermost(intervals: Iterable[_Interval]) -> list[_Interval]:
    kept: list[_Interval] = []
    for interval in sorted(intervals, key=lambda each: (each.start, -each.end)):
        if not kept or interval.start >= kept[-1].end:
            kept.append(interval)
    return kept


def _around(intervals: list[_Interval], time: float) -> _Interval | None:
    """Returns the interval that holds a time. The intervals are in order, and do not overlap."""
    place = bisect.bisect(intervals, time, key=lambda each: each.start) - 1
    return intervals[place] if place >= 0 and time <= intervals[place].end else None


def _by_step(executed: Iterable[Executed], steps: list[_Interval]) -> list[list[Executed]]:
    """Returns the calls of each step that has any."""
    calls: dict[_Interval, list[Executed]] = defaultdict(list)
    for call in executed:
        if step := _around(steps, call.start):
            calls[step].append(call)
    return list(calls.values())


def _typical(steps: list[list[Executed]]) -> tuple[list[Executed], int]:
    """Returns the median of the steps that ran the most common kernels, and how many steps ran others."""
    names = [tuple((call.name, *(name for name, _ in call.kernels)) for call in step) for step in steps]
    usual, count = Counter(names).most_common(1)[0]
    typical = []
    for calls in zip(*(step for step, own in zip(steps, names, strict=True) if own == usual), strict=True):
        samples = zip(*(call.kernels for call in calls), strict=True)
        kernels = [(each[0][0], round(statistics.median(us for _, us in each), 3)) for each in samples]
        typical.append(replace(calls[0], kernels=kernels))
    return typical, len(steps) - count
