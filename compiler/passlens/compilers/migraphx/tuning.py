"""Reads tuning problems and their candidates, in as much detail as the log's trace level gives."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field

from passlens.profile.record import UNNAMED, Candidate, Outcome, Problem, Timing

_ARCHITECTURE = re.compile(r"(gfx[0-9a-f]+)\S*\s+(\d+)\b")
_DESCRIPTION = re.compile(r"(?:\bconv\w* +)?-[A-Za-z]\w* .*")
_SHAPE_TYPE = re.compile(r"\btype: (\w+)_type\b")
_SHAPE_SIZES = re.compile(r"\blens: \{([\d, ]*)\}")
_NOT_NAMED = "the log gives neither its config nor its time"
_THREW = "its compile threw an exception"
_MAX_CONFIGS, _MAX_EXCEPTIONS = 20_000, 20


@dataclass
class _Benchmark:
    """The tuning of one problem."""

    op: str
    count: int = 0  # the number of configs, failures included; 0 if the log does not say
    key: str | None = None
    candidates: dict[str, Candidate] = field(default_factory=dict)
    skipped: int = 0
    decided: bool = False

    @property
    def description(self) -> str:
        """The problem's key without its device, so that it matches across machines and versions."""
        found = _DESCRIPTION.search(self.key or "")
        return " ".join((found[0] if found else self.key or "").split())

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.description.encode()).hexdigest()[:16] if self.description else self.op


class Tuning:
    """The tuning problems of one compile. It keeps at most `room` candidates, and counts the rest as `dropped`."""

    def __init__(self, room: int) -> None:
        self.room, self.dropped = room, 0
        self.architecture: tuple[str, int] | None = None
        self.counted = self.named = False  # whether the log has trace level 1, and 2
        self._problems: list[Problem] = []
        self._untuned: dict[str, Problem] = {}
        self._seen: Counter[str] = Counter()
        self._exceptions: dict[str, str] = {}
        self._open: _Benchmark | None = None
        self._awaited: Candidate | None = None

    def begin(self, op: str, count: str) -> None:
        """Starts the tuning of an op that has `count` configs."""
        self.close()
        self.counted = True
        if int(count) != 1:
            self._open = _Benchmark(op, min(int(count), _MAX_CONFIGS))
        elif op in self._untuned:
            self._untuned[op].uses += 1
        elif self._take(1):
            only = Candidate(f"{UNNAMED}1", Outcome.UNMEASURED, "it was the only config", selected=True)
            self._untuned[op] = Problem(f"{op} untuned", f"{op} with one config", op, op, candidates=[only])

    def describe(self, key: str) -> None:
        """Gives the current problem its key, which may also name the GPU."""
        if self._open is None or self._open.key or self._open.decided:
            self.begin("unknown op", "0")
        assert self._open
        self._open.key = key.strip('"').replace("\\t", "\t")
        if found := _ARCHITECTURE.search(self._open.key):
            self.architecture = found[1], int(found[2])

    @property
    def under_way(self) -> bool:
        return self._open is not None and not self._open.decided

    @property
    def begun(self) -> bool:
        return bool(self._open or self._problems or self._untuned)

    def solution(self, config: str) -> None:
        """Notes the config that is timed next. A precise benchmark names it again, and replaces the coarse time."""
        self.named = True
        self._awaited = self._candidate(config)

    def time(self, milliseconds: float) -> bool:
        """Gives a time to the candidate that was named last. Returns whether one was waiting for it."""
        candidate, self._awaited = self._awaited, None
        if candidate and milliseconds > 0:
            candidate.outcome, candidate.reason = Outcome.MEASURED, None
            candidate.timing = Timing([[milliseconds * 1e3]])
        return candidate is not None

    def no_binary(self, config: str | None) -> None:
        if config:
            self.solution(config)
        if self._awaited:
            self._awaited.outcome, self._awaited.reason = Outcome.COMPILE_ERROR, _THREW
        self._awaited = None

    def benchmark_failed(self, text: str | None) -> bool:
        """Marks the candidate that was named last as failed. Returns whether there was one."""
        awaited = self._awaited
        if awaited:
            self.launch_failed(awaited.config, text)
        return awaited is not None

    def launch_failed(self, config: str, text: str | None) -> None:
        candidate, self._awaited = self._candidate(config), None
        if candidate.timing is None:
            candidate.outcome, candidate.reason = Outcome.LAUNCH_ERROR, "its benchmark threw an exception"
        candidate.message = text

    def fastest(self, config: str) -> None:
        benchmark = self._open
        # Among named candidates, an unknown name is a line that was cut short.
        if benchmark and (config in benchmark.candidates or not benchmark.candidates):
            winner = self._candidate(config)
            winner.selected, winner.reason = True, None if winner.timing else "the log does not give its time"
            benchmark.decided = True
        self._awaited = None

    def skipped(self, count: str, op: str) -> None:
        if self._open is None or self._open.op not in (op, "unknown op"):
            self.close()
            self._open = _Benchmark(op)
        self._open.op, self._open.skipped = op, min(int(count), _MAX_CONFIGS)
        self.close()

    def exception(self, op: str, text: str) -> None:
        if len(self._exceptions) < _MAX_EXCEPTIONS:
            self._exceptions.setdefault(op, text)

    def problems(self) -> list[Problem]:
        """Returns all problems so far. One that is still being tuned has only the candidates named so far."""
        found = [*self._problems, *self._untuned.values()]
        if self._open and (self._open.key or self._open.candidates):
            found.append(self._problem(self._open, list(self._open.candidates.values())))
        return found

    def _candidate(self, config: str) -> Candidate:
        if self._open is None or self._open.decided:
            self.begin("unknown op", "0")
        assert self._open
        candidates, fresh = self._open.candidates, Candidate(config, Outcome.UNMEASURED, "the log gives no time for it")
        return candidates.setdefault(config, fresh) if len(candidates) < _MAX_CONFIGS else fresh

    def _take(self, count: int) -> bool:
        """Reserves room for `count` candidates. Returns whether they fit."""
        if fits := count <= self.room:
            self.room -= count
        else:
            self.dropped += count
        return fits

    def close(self) -> None:
        """Ends the current problem, and adds unnamed candidates for those that the log only counted."""
        benchmark, self._open, self._awaited = self._open, None, None
        if benchmark is None:
            return
        candidates = list(benchmark.candidates.values())
        not_built = [candidate for candidate in candidates if candidate.outcome is Outcome.COMPILE_ERROR]
        failed = max(benchmark.skipped - len(not_built), 0)
        if benchmark.count:  # a config that failed to launch is named already, and may be counted as skipped too
            failed = min(failed, max(benchmark.count - len(candidates), 0))
        others = max(benchmark.count - len(candidates) - failed, 0)
        if not self._take(max(len(candidates) + failed + others, 1)):
            return
        for _ in range(failed):
            candidates.append(Candidate(f"{UNNAMED}{len(candidates) + 1}", Outcome.COMPILE_ERROR, _THREW))
        for _ in range(others):
            candidates.append(Candidate(f"{UNNAMED}{len(candidates) + 1}", Outcome.UNMEASURED, _NOT_NAMED))
        if text := self._exceptions.get(benchmark.op):
            message = f"The log does not say which config threw which exception. The first in {benchmark.op}: {text}"
            for candidate in candidates:
                if candidate.outcome is Outcome.COMPILE_ERROR:
                    candidate.message = message
        self._problems.append(self._problem(benchmark, candidates))
        self._seen[benchmark.identity] += 1

    def _problem(self, benchmark: _Benchmark, candidates: list[Candidate]) -> Problem:
        op, identity = benchmark.op, benchmark.identity
        number = self._seen[identity] + 1
        if number > 1 or not benchmark.description:
            identity += f" #{number}"
        name = _name(op, benchmark.description) if benchmark.description else identity
        return Problem(identity, name, op, op, candidates=candidates)


def _name(op: str, description: str) -> str:
    flags = dict(re.findall(r"(?:^| )-(\w+) (\S+)", description))
    kind = description.partition(" ")[0]
    if kind.startswith("conv") and flags.keys() >= set("ncHWkyx"):
        return "conv {n}x{c}x{H}x{W} k{k} {y}x{x} ".format(**flags) + kind.removeprefix("conv")
    if flags.keys() >= set("tmnk"):
        batch = "" if flags.get("g", "1") == "1" else f"b{flags['g']} "
        return f"gemm {batch}m{flags['m']} n{flags['n']} k{flags['k']} {flags['t']}"
    types, sizes = _SHAPE_TYPE.findall(description), _SHAPE_SIZES.findall(description)
    if types and sizes:  # a reduction's key lists the shapes of its inputs, and then that of its result
        first, last = (text.replace(", ", "x") for text in (sizes[0], sizes[-1]))
        return f"{op} {first} to {last} {types[0]}"
    return description[:120]
