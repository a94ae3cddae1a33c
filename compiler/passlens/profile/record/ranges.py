"""What a run that was compiled for ranges of sizes covers, and what it measured at several of them."""

from __future__ import annotations

from dataclasses import dataclass, field

from passlens.profile.record.figures import Count, Timing
from passlens.profile.record.verdicts import Verification


@dataclass
class RangeInfo:
    """The ranges of a run. It has no capacities if the model could not be padded."""

    limits: dict[str, tuple[Count, Count]]  # the least and the largest size of each dimension
    profiled: dict[str, Count] = field(default_factory=dict)  # the sizes at which the run's own figures were measured
    ties: dict[str, str] = field(default_factory=dict)  # for a dimension that must equal another, the other's name
    capacities: list[dict[str, Count]] = field(default_factory=list)  # the largest sizes of each padded program
    unpadded: str | None = None  # why some or all sizes have no padded program


@dataclass
class SizeResult:
    """The latency and the verdict at one size within the ranges."""

    sizes: dict[str, Count]
    capacity: dict[str, Count]  # the largest sizes of the padded program that ran it
    latency: Timing | None = None
    verification: Verification = field(default_factory=Verification)
