"""A/B timing: times two linked programs of one model against each other, and compares their results."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.ir.lengths import largest_lengths
from passlens.ir.types import Array
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.profile.record import Timing
from passlens.runtime.loader import LoadedProgram

_ROUNDS, _ROUND_US = 5, 1000.0
_NOISE_ELEMENTS = 1 << 16
_TOLERANCE = 0.03  # as for a single candidate; verification later applies the precision's own limit


class AbResult(Struct, frozen=True):
    """The median latencies of the baseline (before) and of the challenger (after)."""

    before_us: float
    after_us: float
    is_faster: bool  # whether the challenger is faster by more than the noise of either


def compare(baseline: LoadedProgram, challenger: LoadedProgram) -> AbResult:
    """Times both programs in alternating rounds, so that a drifting clock speed affects both alike."""
    samples = max(round(_ROUND_US / max(min(baseline.replay.time(2)), 1.0)), 2)
    rounds = [(baseline.replay.time(samples), challenger.replay.time(samples)) for _ in range(_ROUNDS)]
    before, after = (Timing([list(each) for each in side]) for side in zip(*rounds, strict=True))
    noise = max(before.noise or 0.0, after.noise or 0.0)
    return AbResult(round(before.median, 2), round(after.median, 2), before.median - after.median > noise)


def disagreement(first: LoadedProgram, second: LoadedProgram) -> str | None:
    """Describes a float output in which the programs' last inferences differ, or returns None."""
    for name, port in first.linked.outputs.items():
        if port.type.dtype.is_float and port.type.size:
            expected, actual = _output(first, name), _output(second, name)
            finite = np.isfinite(expected)
            error = np.linalg.norm(actual[finite] - expected[finite])
            if not error <= _TOLERANCE * np.linalg.norm(expected[finite]):
                return f"its output '{name}' differs by more than {_TOLERANCE:.0%}"
    return None


def _output(loaded: LoadedProgram, name: str) -> Array:
    port = loaded.linked.outputs[name]
    array = np.empty(port.type.size, port.type.dtype.numpy)
    loaded.device.download(loaded.address_of(port), array)
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def fill_inputs(loaded: LoadedProgram) -> None:
    """Fills a program's inputs for timing.

    Floats are random, since zeros draw less power and run faster. Other types get ones, which are valid both as an
    index and as a mask. A padded program gets its largest lengths.
    """
    graph = loaded.linked.graph if isinstance(loaded.linked, LinkedProgramWithGraph) else None
    noise = np.random.default_rng(0).standard_normal(_NOISE_ELEMENTS, np.float32)
    for name, port in loaded.linked.inputs.items():
        if port.type.size:
            lengths = largest_lengths(graph.inputs[name]) if graph else ()
            values = noise if port.type.dtype.is_float else np.array(lengths or [1])
            loaded.device.upload(
                loaded.address_of(port), np.resize(values.astype(port.type.dtype.numpy), port.type.size)
            )
