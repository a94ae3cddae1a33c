"""Measures how far a quantised model's outputs are from its float model's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from passlens.ir.types import Array
from passlens.verify.distance import distance

Outputs = Mapping[str, Array]


def pooled_error(pairs: Iterable[tuple[Outputs, Outputs]]) -> float:
    """Returns the relative L2 error of the worst output, over all pairs of actual and expected outputs.

    It is infinite if a shape differs, or a NaN or an infinity is misplaced. Integer outputs, such as class numbers,
    count only in a model that has no float output.
    """
    errors, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
    for actual, expected in pairs:
        numeric = {name: x for name, x in expected.items() if isinstance(x, np.ndarray) and x.dtype.kind not in "OSU"}
        floats = {name: x for name, x in numeric.items() if x.dtype.kind not in "biu"}
        for name, array in (floats or numeric).items():
            if np.shape(actual[name]) != array.shape or (apart := distance(actual[name], array)).misplaced:
                errors[name] = math.inf
                continue
            errors[name] += array.size * (apart.error * apart.typical) ** 2
            sizes[name] += array.size * apart.typical**2 if apart.largest else 0.0
    return max((math.sqrt(errors[name] / (sizes[name] or 1.0)) for name in errors), default=0.0)
