"""Says which compile is worth its time, and why. The Tradeoff and Deploy views share this answer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.profile.analysis.tradeoff import (
    Point,
    cheapest,
    cheapest_from,
    crossing,
    disturbed_rivals,
    fastest,
    pareto_front,
    possibly_faster,
)
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import Verdict
from passlens.profile.text import units

_WORTH_ANOTHER_SWEEP = 0.1  # a gain above this share of the latency is too large to dismiss as noise


def worth(measured: Sequence[Point]) -> dict[Point, str]:
    """Says for each point when it is the one to use, why it never is, or that the noise leaves this open."""
    front, starts = pareto_front(measured), cheapest_from(measured)
    if len(measured) == len(front) == 1:
        return {measured[0]: "no other run to compare with"}
    found = {point: _why_not(point, front) for point in measured}
    for (point, start), end in zip(starts.items(), [*list(starts.values())[1:], math.inf], strict=False):
        doubted = min((crossing(point, other) for other in possibly_faster(point, measured)), default=math.inf)
        if end < math.inf or doubted == math.inf:
            found[point] = _cheapest_between(start, end)
        elif doubted > start:
            found[point] = f"{_cheapest_between(start, doubted)}, then can't tell"
        else:
            found[point] = f"can't tell from {possibly_faster(point, measured)[0].name}: within run-to-run noise"
    for point in disturbed_rivals(front[-1], measured) if front else ():
        found[point] = found[point].removeprefix("never: ") + "; its timing was disturbed"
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
    if other.leads(point):
        return f"never: {units.percent(point.latency_us / other.latency_us - 1)} slower than {other.name}"
    if point.latency_us < other.latency_us:
        return f"can't tell from {other.name}: within run-to-run noise"
    return f"no faster than {other.name}: within run-to-run noise"


def advice(measured: Sequence[Point], inferences: float | None = None) -> str:
    """Names the point to use: the one to deploy, or the one with the least total time for this many inferences."""
    best = fastest(measured)
    if best is None:
        return "Every run failed verification, so none is recommended."
    if len(measured) == 1:
        return f"Only {best.name} has been timed, so there is nothing to weigh it against."
    if inferences is None:
        return f"Use {best.name}. {reason(best, measured)}{_doubt(best, measured)}"
    chosen = cheapest(measured, inferences)
    assert chosen
    text = _least_total(chosen, measured, inferences)
    if chosen is not best:
        count = units.count(cheapest_from(measured)[best])
        text += f" To deploy, use {best.name}: it is the fastest, and pays off after {count} inferences."
    return text + _doubt(best, measured)


def _doubt(best: Point, measured: Sequence[Point]) -> str:
    return sweep_again([f"'{point.name}'" for point in disturbed_rivals(best, measured)])


def sweep_again(disturbed: Sequence[str]) -> str:
    """Returns a sentence to append to an answer, which names the runs that may be faster than they measured."""
    return f" The timing of {listed(disturbed)} was disturbed, so sweep again on a quiet machine." if disturbed else ""


def listed(names: Sequence[str]) -> str:
    """Lists up to three names, or two and the number of the others."""
    shown = [*names[:2], f"{len(names) - 2} more"] if len(names) > 3 else names
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def reason(best: Point, measured: Sequence[Point]) -> str:
    """Says why `best`, which `fastest` chose from several points, is worth its compile time."""
    starts = cheapest_from(measured)
    quicker = [point for point in starts if point is not best]
    sentences: list[str] = []
    if quicker:
        *shorter, previous = quicker
        gain = units.percent(1 - best.latency_us / previous.latency_us)
        choices = previous.name + "".join(
            f", or {point.name} below {units.count(starts[following])}"
            for point, following in reversed(list(zip(shorter, quicker[1:], strict=True)))
        )
        sentences += (
            f"It cuts the latency of {previous.name} by {gain}, which repays its longer compile after "
            f"{units.count(starts[best])} inferences.",
            f"For fewer inferences per compile, use {choices}.",
        )
    if doubt := min(possibly_faster(best, measured), key=lambda point: point.latency_us, default=None):
        share, longer = 1 - doubt.latency_us / best.latency_us, units.seconds(doubt.compile_s - best.compile_s)
        sentences.append(
            f"With {doubt.name}, the compile took {longer} longer, and the gain of {units.percent(share)} is within "
            "the noise."
        )
        if share > _WORTH_ANOTHER_SWEEP:
            sentences.append("Sweep again on a quiet machine to tell them apart.")
    return (" ".join(sentences) or _no_gain(best, measured)) + _first_token(best, measured)


def _first_token(best: Point, measured: Sequence[Point]) -> str:
    """Returns a sentence to append if another point's prompt is faster. The points are weighed by a step alone."""
    others = (point for point in measured if point is not best and point.verdict is not Verdict.FAILED)
    shifts = ((Comparison(best.timed_run, point.timed_run).first_token, point.name) for point in others)
    sooner = [(shift, name) for shift, name in shifts if shift and shift.significant and shift.delta < 0]
    if not sooner:
        return ""
    shift, name = min(sooner, key=lambda pair: pair[0].after)
    after, before = map(units.seconds, (shift.after, shift.before))
    return f" That is by a step's latency. With {name}, the first token comes after {after} in place of {before}."


def _no_gain(best: Point, measured: Sequence[Point]) -> str:
    if all(point.verdict is Verdict.FAILED for point in measured if point is not best):
        return "No other run passed verification."
    return "Longer compiles gave no lower latency."


def _least_total(best: Point, measured: Sequence[Point], inferences: float) -> str:
    doubt = min(possibly_faster(best, measured), key=lambda point: point.total_s(inferences), default=None)
    if doubt and doubt.total_s(inferences) < best.total_s(inferences):
        totals = (f"{units.seconds(point.total_s(inferences))} for {point.name}" for point in (best, doubt))
        return f"Can't tell: {' against '.join(totals)}, but their latencies differ by less than the noise."
    others = [point for point in pareto_front(measured) if point is not best]
    text = f"Use {best.name}: {units.seconds(best.total_s(inferences))} for the compile and all inferences"
    if other := min(others, key=lambda point: point.total_s(inferences), default=None):
        text += f", against {units.seconds(other.total_s(inferences))} for {other.name}"
    return text + "."
