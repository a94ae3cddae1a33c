"""What a pass is, and what it may know besides the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from passlens.ir.graph import Graph
from passlens.options import Options


@dataclass(frozen=True)
class Context:
    options: Options
    for_gpu: bool
    rewrites: Counter[str] = field(default_factory=Counter)  # a pass counts what it did here, by name


# A pass is named after its function. It returns the graph that it was given when it changes nothing.
Pass = Callable[[Graph, Context], Graph]
