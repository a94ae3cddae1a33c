"""The spaces of perf configs for each kind of processor, with the heuristics that rank and prune them."""

from typing import Any

from passlens.kernels.spaces.base import Space

AnySpace = Space[Any, Any, Any]
