"""One module for each family of operators. Importing a module registers its operators."""

from passlens.frontend.call import OPERATORS
from passlens.frontend.operators import (
    activations,
    arithmetic,
    constants,
    indexing,
    linear,
    norms,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "constants",
    "indexing",
    "linear",
    "norms",
    "reductions",
    "shapes",
    "windows",
]
