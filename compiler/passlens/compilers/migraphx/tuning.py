"""Tuning problems and their candidates, from as much as a log's trace level tells."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field

from passlens.profile.record import UNNAMED, Candidate, Outcome, Problem, Timing

_ARCHITECTURE = re.compile(r"(gfx[0-9a-f]+)\S*\s+(\d+)\b")
_DESCRIPTION = re.compile(r"(?:\bconv\w* +)?-[A-Za-z]\w* .*")
_NOT_NAMED = "the log gives neither its config nor its time"
_THREW = "its compile threw an exception"
_MAX_CONFIGS, _MAX_EXCEPTIONS = 20_000, 20


@dataclass
class _Contest:
    op: str
    count: int = 0  # of configs, failures included; 0 where the log does not say
    key: str | None = None
    candidates: dict[str, Candidate] = field(default_factory=dict)
    skipped: int = 0
    decided: bool = False


class Tuning:
    """Keeps at most `room` candidates, and counts the rest as `dropped`."""

    def __init__(self, room: int) -> None:
        self.room, self.dropped = room, 0
        self.architecture: tuple[str, int] | None = None
        self.counted = self.named = False  # whether the log has trace level 1, and 2
        self._problems: list[Problem] = []
        self._untuned: dict[str, Problem] = {}
        self._seen: Counter[str] = Counter()
        self._exceptions: dict[str, str] = {}
        self._open: _Contest | None = None
        self._awaited: Candidate | None = None

    def begin(self, op: str, count: str) -> None:
        self._close()
        self.counted = True
        if int(count) != 1:
            self._open = _Contest(op, min(int(count), _MAX_CONFIGS))
        elif op in self._untuned:
            self._untuned[op].uses += 1
        elif self._take(1):
            only = Candidate(f"{UNNAMED}1", Outcome.UNMEASURED, "it was the only config", selected=True)
            self._untuned[op] = Problem(f"{op} untuned", f"{op} with one config", op, op, candidates=[only])

    def describe(self, key: str) -> None:
        if self._open is None or self._open.key or self._open.decided:
            self.begin("unknown op", "0")
        assert self._open
        self._open.key = key.strip('"').replace("\\t", "\t")
        if found := _ARCHITECTURE.search(self._open.key):
            self.architecture = found[1], int(found[2])

    def solution(self, config: str) -> None:
        """A precise benchmark names its solution again, and its time replaces the coarse one."""
        self.named = True
        self._awaited = self._candidate(config)

    def time(self, milliseconds: float) -> bool:
        """Whether a candidate was waiting for it."""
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

    def fastest(self, config: str) -> None:
        contest = self._open
        # Among named candidates, an unknown name is a line that was cut short.
        if contest and (config in contest.candidates or not contest.candidates):
            winner = self._candidate(config)
            winner.selected, winner.reason = True, None if winner.timing else "the log does not give its time"
            contest.decided = True
        self._awaited = None

    def skipped(self, count: str, op: str) -> None:
        if self._open is None or self._open.op not in (op, "unknown op"):
            self._close()
            self._open = _Contest(op)
        self._open.op, self._open.skipped = op, min(int(count), _MAX_CONFIGS)
        self._close()

    def exception(self, op: str, text: str) -> None:
        if len(self._exceptions) < _MAX_EXCEPTIONS:
            self._exceptions.setdefault(op, text)

    def problems(self) -> list[Problem]:
        self._close()
        return [*self._problems, *self._untuned.values()]

    def _candidate(self, config: str) -> Candidate:
        if self._open is None or self._open.decided:
            self.begin("unknown op", "0")
        assert self._open
        candidates, fresh = self._open.candidates, Candidate(config, Outcome.UNMEASURED, "the log gives no time for it")
        return candidates.setdefault(config, fresh) if len(candidates) < _MAX_CONFIGS else fresh

    def _take(self, count: int) -> bool:
        if fits := count <= self.room:
            self.room -= count
        else:
            self.dropped += count
        return fits

    def _close(self) -> None:
        contest, self._open, self._awaited = self._open, None, None
        if contest is None:
            return
        candidates = list(contest.candidates.values())
        failed = max(contest.skipped - sum(candidate.outcome.skipped for candidate in candidates), 0)
        others = max(contest.count - len(candidates) - failed, 0)
        if not self._take(max(len(candidates) + failed + others, 1)):
            return
        for outcome, reason in [(Outcome.COMPILE_ERROR, _THREW)] * failed + [(Outcome.UNMEASURED, _NOT_NAMED)] * others:
            candidates.append(Candidate(f"{UNNAMED}{len(candidates) + 1}", outcome, reason))
        if text := self._exceptions.get(contest.op):
            message = f"The log does not say which config threw what. Its first exception in {contest.op}: {text}"
            for candidate in candidates:
                candidate.message = message if candidate.outcome.skipped else None
        self._problems.append(Problem(*self._identify(contest), contest.op, contest.op, candidates=candidates))

    def _identify(self, contest: _Contest) -> tuple[str, str]:
        """An id that leaves the device out, so that it matches across machines and versions; and a name."""
        found = contest.key and _DESCRIPTION.search(contest.key)
        description = " ".join((found[0] if found else contest.key or "").split())
        identity = hashlib.sha256(description.encode()).hexdigest()[:16] if description else contest.op
        self._seen[identity] += 1
        if not description:
            return (f"{identity} #{self._seen[identity]}",) * 2
        return identity + f" #{self._seen[identity]}" * (self._seen[identity] > 1), _name(description)


def _name(description: str) -> str:
    flags = dict(re.findall(r"(?:^| )-(\w+) (\S+)", description))
    kind = description.partition(" ")[0]
    if kind.startswith("conv") and flags.keys() >= set("ncHWkyx"):
        return "conv {n}x{c}x{H}x{W} k{k} {y}x{x} ".format(**flags) + kind.removeprefix("conv")
    if flags.keys() >= set("tmnk"):
        batch = "" if flags.get("g", "1") == "1" else f"b{flags['g']} "
        return f"gemm {batch}m{flags['m']} n{flags['n']} k{flags['k']} {flags['t']}"
    return description[:120]
