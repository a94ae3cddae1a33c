"""Predicts the speed and build time of a problem's untried configs from those that have been tried.

This is Bayesian optimisation: a Gaussian process over the configs' fields, with expected improvement as the criterion.
Its predictions only order the search, and are never shown as times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from passlens.ir.types import Array
from passlens.kernels.config import PerfConfig

# These are fitted to exhaustive searches on an H100. Speeds are relative to the heuristic's pick.
_REACH = 7.0  # the correlation of two configs falls to 1/e over this many doublings of their fields
_SPEED_SPREAD, _SPEED_NOISE = 0.28, 0.03
_OTHER_SCHEDULE = 2.0  # using a field that the other config leaves out counts as this many more doublings
_BUILD_NOISE = 0.25  # relative to the spread of the logarithms of build times
_LOGISTIC = 1.7  # with this slope, the logistic distribution is closest to the normal one, though its tails are longer
_LEAST_BUILD_S = 0.05  # a shorter build found its binary in a cache, and says nothing about the others


class Prospect(Struct, frozen=True):
    """What trying a config is expected to bring, and to cost."""

    gain: float  # the expected improvement, as a share of the best time so far
    build_s: float


class Forecast:
    """The predictions for one problem. Its configs are given in the heuristic's order, which is the prior."""

    def __init__(self, configs: Sequence[PerfConfig]) -> None:
        texts = list(map(str, configs))
        self._places = {text: place for place, text in enumerate(texts)}
        self._fields = np.log2(1 + np.array([astuple(config) for config in configs], np.float64))
        # A field that some configs leave out, such as `split`, selects another schedule.
        schedules = [tuple(f"{name}=" in text for name in configs[0].__struct_fields__) for text in texts]
        self._features = np.array(schedules)
        self._rows: dict[int, Array] = {}
        # The heuristic ranks the configs of one schedule far better than it compares schedules.
        sizes, earlier, prior = Counter(schedules), Counter[tuple[bool, ...]](), []
        for schedule in schedules:
            prior.append(1 / (1 + earlier[schedule] / sizes[schedule]))
            earlier[schedule] += 1
        self._prior = np.array(prior)

    def prospects(
        self, times: Mapping[str, float], builds: Mapping[str, float], started: Collection[str]
    ) -> dict[str, Prospect]:
        """Returns the prospect of each config that has not been started, given the times and build times so far.

        A config that is started but not yet timed already lowers its neighbours' uncertainty. So builders that work
        at the same time try different parts of the space.
        """
        gains, seconds = self._gains(times, started), self._build_seconds(builds)
        return {
            config: Prospect(float(gains[place]), float(seconds[place]))
            for config, place in self._places.items()
            if config not in started
        }

    def _gains(self, times: Mapping[str, float], started: Collection[str]) -> Array:
        noise = _SPEED_NOISE / _SPEED_SPREAD
        timed = self._places_of(times)
        speeds = 1 / np.array(list(times.values()), np.float64)
        speeds *= self._prior[min(timed)] / speeds[np.argmin(timed)] if timed else 1
        mean = self._prior + (speeds - self._prior[timed]) @ self._weights(timed, noise)
        known = self._places_of(started)
        explained = (self._weights(known, noise) * self._correlations(known)).sum(0)
        scale = _SPEED_SPREAD * np.sqrt(1 - explained) / _LOGISTIC
        best = speeds.max() if timed else 1.0
        return np.asarray(scale * np.logaddexp(0, (mean - best) / scale) / best)

    def _build_seconds(self, builds: Mapping[str, float]) -> Array:
        builds = {config: seconds for config, seconds in builds.items() if seconds >= _LEAST_BUILD_S}
        logarithms = np.log(np.array(list(builds.values()), np.float64))
        usual = logarithms.mean() if builds else np.log(_LEAST_BUILD_S)
        return np.asarray(np.exp(usual + (logarithms - usual) @ self._weights(self._places_of(builds), _BUILD_NOISE)))

    def _places_of(self, configs: Collection[str]) -> list[int]:
        return [self._places[config] for config in configs]

    def _weights(self, known: list[int], noise: float) -> Array:
        """Returns the weight of each known config (a row) in the prediction for each config (a column)."""
        rows = self._correlations(known)
        return np.linalg.solve(rows[:, known] + noise**2 * np.eye(len(known)), rows)

    def _correlations(self, known: list[int]) -> Array:
        """Returns the correlation of each known config (a row) with each config. Few rows are ever needed."""
        for place in set(known) - self._rows.keys():
            differs = self._features != self._features[place]
            distances = np.abs(self._fields - self._fields[place]) + _OTHER_SCHEDULE * differs
            self._rows[place] = np.exp(-distances.sum(1) / _REACH)
        return np.array([self._rows[place] for place in known]).reshape(len(known), len(self._places))
