"""Reads the builder's timing of tactics.

Each layer is tuned once per combination of formats, which makes one problem.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, field

from passlens.profile.record import Candidate, Outcome, Problem, SkipKind, Timing

_MAX_CANDIDATES = 20_000  # per problem
_UNNAMED_LAYER = "a layer that the log does not name"
_REFORMAT = re.compile(r"Optimizer Reformat\((.*?)(?: -> <out>)?\)|Optimizer Reformat")


def tactic_id(text: str) -> str:
    """Returns a tactic's id in hexadecimal, as TensorRT prints it after 8.2, which used signed decimals."""
    number = int(text, 16) if text.startswith("0x") else int(text)
    return f"{number % (1 << 64):#x}"


@dataclass
class Tuned:
    """The tactics that were tried for one layer and combination of formats."""

    layer: str | None
    formats: str
    reformat: bool = False
    candidates: dict[tuple[str, str], Candidate] = field(default_factory=dict)  # by runner and tactic
    winner: tuple[str, str] | None = None
    onnx_nodes: list[str] | None = None  # for an operation inside a fused region, which names its own


class Tactics:
    """The tactics of one build. It keeps at most `room` candidates, and counts the rest as `dropped`."""

    def __init__(self, room: int) -> None:
        self.room, self.dropped = room, 0
        self.tuned: list[Tuned] = []
        self.layer: str | None = None
        self._known: set[tuple[str | None, str]] = set()
        self._open: Tuned | None = None
        self._inner: Tuned | None = None
        self._runner = ""
        self._names: dict[str, str] = {}  # the current runner's tactic names, which TensorRT 8 prints on separate lines

    def begin_layer(self, layer: str | None) -> None:
        self.layer, self._open, self._inner = layer or None, None, None

    def begin_formats(self, kind: str, formats: str) -> None:
        reformat = kind == "Reformat"
        self._open, self._inner, self._runner = Tuned(None if reformat else self.layer, formats, reformat), None, ""

    def begin_runner(self, layer: str, runner: str) -> None:
        if self._open is None:
            self._open = Tuned(layer, "")
        self._open.layer, self._runner, self._names = layer, runner, {}

    def name_tactic(self, name: str, tactic: str) -> None:
        self._names = {tactic_id(tactic): name}

    def timed(self, name: str | None, settings: str, tactic: str, milliseconds: str) -> None:
        """Adds a timed tactic. `settings` look like `numSplitK: 2 numBuffers: 1`."""
        tuned, tactic = self._current(), tactic_id(tactic)
        name = name or self._names.get(tactic, "")
        earlier = tuned.candidates.get((self._runner, tactic))
        if earlier and earlier.timing:  # a tactic that is timed again keeps both times
            tactic += f" #{len(tuned.candidates) + 1}"
        config = f"{self._runner} {name} {settings.replace(': ', '=')} {tactic}"
        self._put(tuned, (self._runner, tactic), _measured(" ".join(config.split()), milliseconds))

    def fastest(self, tactic: str) -> None:
        """Selects a reformat's fastest tactic. A reformat has one runner, so the log has no line that chooses it."""
        if self._open and self._open.reformat:
            self.choose(self._runner, tactic)

    def choose(self, runner: str, tactic: str) -> None:
        """Marks a tactic as the winner of the current problem."""
        if self._open is None:
            return
        tactic = tactic_id(tactic)
        # TensorRT 8.0 numbers the runners here.
        matching = [key for key in self._open.candidates if key[1] == tactic and (key[0] == runner or runner.isdigit())]
        if not matching and self.room > 0:
            matching = [(runner, tactic)]
            only = Candidate(f"{runner} {tactic}", Outcome.UNMEASURED, "the log gives no time for it")
            self._put(self._open, matching[0], only)
        self._open.winner = matching[0] if matching else None

    def cached(self, layer: str, formats: str, runner: str, tactic: str, milliseconds: str) -> None:
        """Adds a result from the timing cache, unless this build has timed the layer itself under another strategy."""
        self._open = None
        if (layer, formats) not in self._known:
            key = runner, tactic_id(tactic)
            candidate = _measured(" ".join(key), milliseconds)
            candidate.outcome, candidate.reason = Outcome.CACHED, "its time is from the timing cache"
            self._put(Tuned(layer, formats, bool(_REFORMAT.match(layer)), winner=key), key, candidate)

    def no_tactics(self, runner: str, layer: str | None) -> None:
        tuned = self._current()
        tuned.layer = tuned.layer or layer
        skip = Candidate(runner, Outcome.PRUNED, "it has no tactic for these formats", obstacle=SkipKind.DOES_NOT_APPLY)
        self._put(tuned, (runner, ""), skip)

    def skipped(self, tactic: str, outcome: Outcome, reason: str, message: str) -> None:
        """Adds a skipped tactic. A log that is not verbose has these lines too, but does not name their layer."""
        tuned, tactic = self._current(), tactic_id(tactic)
        if tuned.layer is None and (self._runner, tactic) in tuned.candidates:
            tactic += f" #{len(tuned.candidates) + 1}"
        config = f"{self._runner} {tactic}".strip()
        self._put(tuned, (self._runner, tactic), Candidate(config, outcome, reason, message))

    def begin_inner(self, operation: str, onnx_nodes: list[str]) -> None:
        """Starts an operation inside a fused region, where TensorRT tunes each matmul and convolution separately."""
        self._inner = Tuned(operation, self._current().formats, onnx_nodes=onnx_nodes)

    def inner_timed(self, number: str, milliseconds: str, kernel: str) -> bool:
        """Adds a row of that operation's table, which is sorted fastest first. Returns whether one was being tuned."""
        if self._inner:
            self._inner.winner = self._inner.winner or ("", number)
            self._put(self._inner, ("", number), _measured(f"{kernel} #{number}", milliseconds))
        return self._inner is not None

    def problems(self) -> list[tuple[Tuned, Problem]]:
        """Returns each tuned layer with its problem."""
        seen: Counter[str] = Counter()
        found = []
        for tuned in self.tuned:
            for key, candidate in tuned.candidates.items():
                candidate.selected = key == tuned.winner
            name = _name(tuned)
            identity = f"{tuned.layer} {tuned.formats}"
            seen[identity] += 1
            repeat = f" #{seen[identity]}" if seen[identity] > 1 else ""
            family = (tuned.winner or next(iter(tuned.candidates)))[0] or "fused"
            problem = Problem(identity + repeat, name + repeat, family, family, candidates=[*tuned.candidates.values()])
            found.append((tuned, problem))
        return found

    def _current(self) -> Tuned:
        if self._open is None:
            self._open = Tuned(self.layer, "")
        return self._open

    def _put(self, tuned: Tuned, key: tuple[str, str], candidate: Candidate) -> None:
        if key not in tuned.candidates:
            if self.room <= 0 or len(tuned.candidates) >= _MAX_CANDIDATES:
                self.dropped += 1
                return
            self.room -= 1
        if not tuned.candidates:
            self.tuned.append(tuned)
            self._known.add((tuned.layer, tuned.formats))
        tuned.candidates[key] = candidate


def _measured(config: str, milliseconds: str) -> Candidate:
    time = float(milliseconds)
    if not 0 <= time < math.inf:
        return Candidate(config, Outcome.LAUNCH_ERROR, "TensorRT could not time it")
    return Candidate(config, Outcome.MEASURED, timing=Timing([[time * 1e3]]))


def _name(tuned: Tuned) -> str:
    layer = tuned.layer or _UNNAMED_LAYER
    if reformat := _REFORMAT.fullmatch(layer):
        layer = f"reformat {reformat[1] or ''}".strip()
    return f"{layer}: {tuned.formats}" if tuned.formats else layer
