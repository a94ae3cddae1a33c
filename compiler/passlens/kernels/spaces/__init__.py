"""Config spaces with their heuristics, for each kind of processor."""

from typing import Any

from passlens.kernels.spaces.base import Space

AnySpace = Space[Any, Any, Any]
