"""Defines when two runs do the same work. Runs of different workloads never count as repeats of each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """A model and the shapes of its inputs. A field that is None is unknown."""

    model: str | None = None  # its name
    sha256: str | None = None
    shapes: dict[str, list[int]] | None = None  # as bound by flags or by the arrays of --inputs
    batch: str | None = None  # as a log's command gives it; a log has no shapes
    until: str | None = None  # the node or tensor at which the model was cut
    values: dict[str, list[int | float]] = field(default_factory=dict)  # typed, by input; they can change the work
    ranges: dict[str, str] = field(default_factory=dict)  # by dimension, such as "1..512"; `shapes` is one size in them
    tokens: dict[str, int] = field(default_factory=dict)  # those of the KV cache, the prompt and the generated text

    @property
    def key(self) -> tuple[object, ...]:
        """A value that is equal for equal workloads. A renamed model is still the same model."""
        shapes = sorted((name, tuple(sizes)) for name, sizes in (self.shapes or {}).items())
        values = tuple(sorted((name, tuple(numbers)) for name, numbers in self.values.items()))
        sizes = *shapes, *sorted(self.ranges.items()), *self.tokens.items()
        return self.sha256 or self.model, self.batch, self.until, values, *sizes

    def differences(self, other: Workload) -> list[str]:
        """Returns the known differences, each in the form "this against that"."""
        found = []
        if self.sha256 and other.sha256:
            if self.sha256 != other.sha256 and self.model == other.model:
                found.append(f"the model {self.sha256[:8]} against {other.sha256[:8]}")
            elif self.sha256 != other.sha256:
                found.append(f"{self.model} against {other.model}")
        elif self.model and other.model and self.model != other.model:
            found.append(f"{self.model} against {other.model}")
        if self.batch and other.batch and self.batch != other.batch:
            found.append(f"batch {self.batch} against {other.batch}")
        if self.until != other.until:
            found.append(f"up to {self.until or 'its end'} against up to {other.until or 'its end'}")
        if bool(self.tokens) != bool(other.tokens):
            found.append(" against ".join("generation" if x.tokens else "one inference" for x in (self, other)))
        for name, count in self.tokens.items():
            if other.tokens.get(name, count) != count:
                found.append(f"{name} {count} against {other.tokens[name]}")
        theirs = other.shapes or {}
        for name, sizes in (self.shapes or {}).items():
            if theirs.get(name, sizes) != sizes:
                found.append(f"{name} is {shape_text(sizes)} against {shape_text(theirs[name])}")
        for name in self.values | other.values:
            if (own := self.values.get(name)) != (others := other.values.get(name)):
                found.append(f"{name} is {values_text(own)} against {values_text(others)}")
        for name in self.ranges | other.ranges:
            if (span := self.ranges.get(name, "one size")) != (other_span := other.ranges.get(name, "one size")):
                found.append(f"{name} is {span} against {other_span}")
        return found


def values_text(numbers: Sequence[float] | None) -> str:
    """Returns the first few values that were typed for an input, in the form `0.667,1,0.8`."""
    if numbers is None:
        return "not typed"
    return ",".join(map(str, numbers[:4])) + (",…" if len(numbers) > 4 else "")


def shape_text(sizes: list[int]) -> str:
    """Returns a shape in the form `1x3x224x224`."""
    return "x".join(map(str, sizes)) or "a scalar"
