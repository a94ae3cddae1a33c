"""Chooses what to deploy, by comparing throughput and latency over batch sizes, precisions and modes."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, option
from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.noise import drift_us, latency_allowance, own_latency_noise
from passlens.profile.analysis.run_names import run_names
from passlens.profile.analysis.tradeoff import Point
from passlens.profile.record import Origin, Run, Verdict
from passlens.profile.record.setting import Quantised


@dataclass(frozen=True)
class Limits(Declared):
    """The limits that a configuration must stay within to be deployed."""

    max_latency: float | None = option(
        "--max-latency",
        kinds.Duration(),
        title="Latency at most",
        group=Group.DEPLOY,
        metavar="TIME",
        help="Name the best run whose latency is within this, such as 5ms.",
    )
    max_error: float | None = option(
        "--max-error",
        kinds.Number("a number such as 1e-3"),
        title="Error at most",
        group=Group.DEPLOY,
        metavar="X",
        help="Name the best run whose relative L2 error is within this.",
    )

    @property
    def latency_us(self) -> float:
        return math.inf if self.max_latency is None else self.max_latency * 1e6


NO_LIMITS = Limits()


def batch_size(run: Run) -> int:
    """Returns the number of items in one inference, or 1 if the run does not say."""
    workload = run.workload
    if workload.shapes is None:
        return int(workload.batch) if workload.batch and workload.batch.isdecimal() else 1
    return next((workload.shapes[name][axis] for name, axis in batch_axes(run)), 1)


def batch_axes(run: Run) -> list[tuple[str, int]]:
    """Returns the batch axes as (input, axis) pairs.

    These are the axes with "batch" in their names. If there are none, they are the first axes that are as long as the
    first input's first axis.
    """
    shapes = {name: sizes for name, sizes in (run.workload.shapes or {}).items() if sizes}
    declared = {each.name: each.dims or [] for each in run.model.inputs} if run.model else {}
    named = [
        (name, axis)
        for name, sizes in shapes.items()
        for axis, dim in enumerate(declared.get(name, [])[: len(sizes)])
        if isinstance(dim, str) and "batch" in dim.lower()
    ]
    first = next(iter(shapes.values()), [])
    if named or len(first) < 2:  # a lone axis is more often samples or tokens than a batch
        return named
    return [(name, 0) for name, sizes in shapes.items() if sizes[0] == first[0]]


def throughput(run: Run) -> float | None:
    """Returns the items per second when inferences run back to back."""
    return batch_size(run) * 1e6 / run.latency_us if run.latency_us else None


def _item_shapes(run: Run) -> dict[str, list[int]]:
    batched = batch_axes(run)
    shapes = (run.workload.shapes or {}).items()
    return {name: [size for axis, size in enumerate(sizes) if (name, axis) not in batched] for name, sizes in shapes}


def quantised_from(run: Run) -> Quantised | None:
    return run.model.quantised if run.model else None


def _float_name(run: Run) -> str | None:
    return origin.float_name if (origin := quantised_from(run)) else run.model_name


def _error_of(point: Point) -> float | None:
    """Returns the largest error of the point's runs. A quantised model's is that against its float model."""
    if not (origins := list(filter(None, map(quantised_from, point.runs)))):
        return point.error
    return max((origin.error for origin in origins if origin.error is not None), default=None)


def same_work_per_item(runs: Sequence[Run]) -> list[list[Run]]:
    """Groups the runs that do the same work per item, at any batch size and in any quantised form.

    A failed run joins its model's group.
    """
    groups: dict[object, list[Run]] = {}
    for run in runs:
        if run.latency_us:
            sha256 = origin.float_sha256 if (origin := quantised_from(run)) else run.workload.sha256
            work = dataclasses.replace(run.workload, sha256=sha256, shapes=_item_shapes(run), batch=None)
            groups.setdefault(work.key, []).append(run)
    for run in (run for run in runs if not run.latency_us and run.origin is Origin.LIVE):
        same_model = [group for group in groups.values() if _float_name(run) in (_float_name(group[0]), None)]
        alike = [group for group in same_model if _item_shapes(group[0]) == _item_shapes(run)]
        if fitting := alike or same_model:
            fitting[0].append(run)
    return list(groups.values())


class Exclusion(Enum):
    """A reason why a configuration cannot be deployed, whatever its latency."""

    UNVERIFIED = auto()
    ERROR_UNKNOWN = auto()
    ERROR_TOO_LARGE = auto()


@dataclass(frozen=True, eq=False)
class Offer:
    """One configuration that could be deployed."""

    point: Point
    exclusion: Exclusion | None  # None if nothing but its latency can rule it out

    @property
    def name(self) -> str:
        return self.point.name

    @property
    def compile_s(self) -> float | None:
        """The compile time, or None for a log that gives only a latency."""
        return None if self.point.run.compile_s is None else self.point.compile_s

    @property
    def error(self) -> float | None:
        return _error_of(self.point)

    @property
    def batch(self) -> int:
        return batch_size(self.point.run)

    @property
    def throughput(self) -> float:
        return self.batch * 1e6 / self.point.latency_us

    @property
    def noise_us(self) -> float:
        """How far the latency of another undisturbed run may be from this one's."""
        return max(own_latency_noise(self.point.timed_run), self.point.noise_us)

    def least_latency_us(self, beside: Offer) -> float:
        """Returns the latency minus its noise, and minus all that a disturbance may have added to it."""
        compared = latency_allowance(beside.point.timed_run, self.point.timed_run)
        assert compared
        return self.point.latency_us - compared.new_lost - self.noise_us

    def may_match(self, best: Offer) -> bool:
        """Returns whether, given the noise, this offer's throughput could be as high as the best one's."""
        if self.batch == best.batch:
            return not best.point.beats(self.point)
        return self.batch * 1e6 >= best.throughput * self.least_latency_us(best)

    def ties_with(self, best: Offer) -> bool:
        """Returns whether this offer may match the best one even if no disturbance slowed it."""
        if self.batch == best.batch:
            return not best.point.leads(self.point)
        least_us = self.point.latency_us - drift_us(self.point.timed_run, best.point.timed_run) - self.noise_us
        return self.batch * 1e6 >= best.throughput * least_us


class Deployment:
    """The choice of the best configuration within one group of `same_work_per_item`."""

    def __init__(self, runs: Sequence[Run], limits: Limits = NO_LIMITS) -> None:
        self.runs, self.limits = runs, limits
        names = dict(zip(map(id, runs), run_names(runs), strict=True))
        points = [point for point in tradeoff.points(runs, need_compile_time=False) if point.latency_us]
        self.offers = sorted((Offer(point, _exclusion(point, limits)) for point in points), key=_order)
        # The runs that have no latency, because they failed or did not fit, with their names.
        self.unmeasured = [(names[id(run)], run) for run in runs if not any(point.holds(run) for point in points)]
        eligible = [offer for offer in self.offers if offer.exclusion is None]
        within = [offer for offer in eligible if offer.point.latency_us <= limits.latency_us]
        best = max(within, key=lambda offer: offer.throughput, default=None)
        # The points that do the same work as the best one. Among them the choice is the one that Tradeoff makes.
        self.same_work = _points_like(best, within) if best else []
        chosen = tradeoff.fastest(self.same_work)
        self.best = best = next((offer for offer in within if offer.point is chosen), best)
        still_open = [
            offer
            for offer in eligible
            if offer is not best
            and offer.least_latency_us(best or offer) <= limits.latency_us
            and (best is None or offer.may_match(best))
        ]
        # The offers that cannot be ruled out, given the noise.
        self.ties = [
            offer
            for offer in still_open
            if offer.point.latency_us - offer.noise_us <= limits.latency_us and (best is None or offer.ties_with(best))
        ]
        # The offers that lose by more than their noise, but by less than a disturbance may have cost them.
        self.disturbed = [offer for offer in still_open if offer not in self.ties]

    @property
    def closest(self) -> Offer | None:
        """The best offer, or else the verified one that exceeds the limits by the smallest factor."""

        def excess(offer: Offer) -> float:
            point, most_error = offer.point, self.limits.max_error
            error = (offer.error or 0.0) / max(most_error, sys.float_info.epsilon) if most_error is not None else 0.0
            return max(point.latency_us / self.limits.latency_us, 1.0) * max(error, 1.0)

        verified = (offer for offer in self.offers if offer.exclusion in (None, Exclusion.ERROR_TOO_LARGE))
        return self.best or min(verified, key=excess, default=None)

    @property
    def has_choices(self) -> bool:
        """Whether the runs differ in batch size, precision or quantised form, or the user has set a limit."""
        settings = {(batch_size(run), run.precision, quantised_from(run) and run.workload.sha256) for run in self.runs}
        return len(settings) > 1 or self.limits != NO_LIMITS


def around(run: Run, runs: Sequence[Run], limits: Limits = NO_LIMITS) -> Deployment:
    """Returns the choice that includes this run."""
    return Deployment(
        next((group for group in same_work_per_item(runs) if any(each is run for each in group)), [run]), limits
    )


def choices(runs: Sequence[Run], limits: Limits = NO_LIMITS) -> list[Deployment]:
    """Returns a choice for each group of runs in which there is something to choose."""
    return [each for each in (Deployment(group, limits) for group in same_work_per_item(runs)) if each.has_choices]


def _points_like(best: Offer, offers: Sequence[Offer]) -> list[Point]:
    """Returns the points of the offers that can be weighed against `best` by compile time, shortest compile first."""
    if best.compile_s is None:
        return []
    timed = [offer.point for offer in offers if offer.compile_s is not None]
    alike = tradeoff.comparable(best.point.run, [point.run for point in timed])
    return sorted((point for point in timed if any(map(point.holds, alike))), key=lambda point: point.compile_s)


def _order(offer: Offer) -> tuple[int, float]:
    return offer.batch, offer.point.latency_us


def _exclusion(point: Point, limits: Limits) -> Exclusion | None:
    if point.verdict is not Verdict.PASSED:
        return Exclusion.UNVERIFIED
    if limits.max_error is None:
        return None
    if (error := _error_of(point)) is None:
        return Exclusion.ERROR_UNKNOWN
    return Exclusion.ERROR_TOO_LARGE if error > limits.max_error else None
