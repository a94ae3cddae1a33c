"""Says which compile is worth its time, for a given number of inferences."""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.profile.analysis.tradeoff import Point, cheapest, cheapest_from, crossing, pareto_front, possibly_faster
from passlens.profile.record import Verdict
from passlens.profile.text import units


def worth(measured: Sequence[Point]) -> dict[Point, str]:
    """Says for each point when it is the one to use, why it never is, or that the noise leaves this open."""
    front, starts = pareto_front(measured), cheapest_from(measured)
    found = {point: _why_not(point, front) for point in measured}
    for (point, start), end in zip(starts.items(), [*list(starts.values())[1:], math.inf], strict=False):
        doubted = min((crossing(point, other) for other in possibly_faster(point, measured)), default=math.inf)
        if end < math.inf or doubted == math.inf:
            found[point] = _cheapest_between(start, end)
        elif doubted > start:
            found[point] = f"{_cheapest_between(start, doubted)}, then can't tell"
        else:
            found[point] = f"can't tell from {possibly_faster(point, measured)[0].name}: within the noise"
    return found


def _cheapest_between(start: float, end: float) -> str:
    since = f"from {units.count(start)} " if start else ""
    until = f"up to {units.count(end)} " if end < math.inf else ""
    noun = "inference" if units.count(end if until else start) == "1" else "inferences"
    return f"cheapest {since}{until}{noun}" if since or until else "cheapest for any number of inferences"


def _why_not(point: Point, front: Sequence[Point]) -> str:
    if point.verdict is Verdict.FAILED:
        return "never: it failed verification"
    if point in front:
        return "never: another run is always cheaper"
    other = [each for each in front if each.compile_s <= point.compile_s][-1]
    if other.beats(point):
        return f"never: {units.percent(point.latency_us / other.latency_us - 1)} slower than {other.name}"
    if point.latency_us < other.latency_us:
        return f"can't tell from {other.name}: within the noise"
    return f"no faster than {other.name}: within the noise"


def advice(measured: Sequence[Point], inferences: float) -> str:
    """Names the point with the least total time for one compile and this many inferences."""
    best = cheapest(measured, inferences)
    if best is None:
        return "Every run failed verification, so none is recommended."
    doubt = min(possibly_faster(best, measured), key=lambda point: point.total_s(inferences), default=None)
    if doubt and doubt.total_s(inferences) < best.total_s(inferences):
        totals = (f"{units.seconds(point.total_s(inferences))} for {point.name}" for point in (best, doubt))
        return f"Can't tell: {' against '.join(totals)}, but their latencies differ by less than the noise."
    others = [point for point in pareto_front(measured) if point is not best]
    text = f"Use {best.name}: {units.seconds(best.total_s(inferences))} for the compile and all inferences"
    if other := min(others, key=lambda point: point.total_s(inferences), default=None):
        text += f", against {units.seconds(other.total_s(inferences))} for {other.name}"
    return text + "."
