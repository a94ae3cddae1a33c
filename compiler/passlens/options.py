"""Everything that steers a compile, as one frozen value that every profile records."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from passlens.errors import OptionError


class Mode(StrEnum):
    """How much time a compile may spend on a faster program."""

    EAGER = "eager"
    BALANCED = "balanced"
    MAX = "max"

    @classmethod
    def parse(cls, value: str | int) -> Mode:
        """A name in any letter case, or 0-100, which goes to the nearest mode with ties downward."""
        text = str(value).strip().lower()
        if re.fullmatch(r"[+-]?\d+", text):
            level = int(text)
            if not 0 <= level <= 100:
                warnings.warn(f"Mode {level} is outside 0-100; using {min(max(level, 0), 100)}.", stacklevel=2)
            return cls.EAGER if level <= 25 else cls.BALANCED if level <= 75 else cls.MAX
        if text not in set(cls):
            raise OptionError(f"Unknown mode '{value}'. Use eager, balanced, max, or an integer from 0 to 100.")
        return cls(text)


class Precision(StrEnum):
    """The type in which float32 matrix operands are multiplied. All other arithmetic stays in float32."""

    NATIVE = "native"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"

    @classmethod
    def parse(cls, value: str) -> Precision:
        text = str(value).strip().lower()
        if text not in set(cls):
            raise OptionError(f"Unknown precision '{value}'. Use native, tf32, fp16 or bf16.")
        return cls(text)


@dataclass(frozen=True)
class Options:
    """The options of one compile."""

    target: str = "auto"
    mode: Mode = Mode.BALANCED
    precision: Precision = Precision.NATIVE
    input_dims: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dim_params: Mapping[str, int] = field(default_factory=dict)
    # Perf configs to use without tuning, by problem id or by kernel family (matmul, attention, reduce, pointwise).
    pins: Mapping[str, str] = field(default_factory=dict)
    # Builder processes, and threads of the cpu target. None means one for each core.
    jobs: int | None = None
    threads: int | None = None
    opt_level: int = 3
    deterministic: bool = False  # leaves out kernels that sum atomically, whose rounding varies from run to run
    skip_passes: Sequence[str] = ()
    tuning_budget: float | None = None  # seconds
    tune_list: str | None = None  # a file to use in place of the architecture's quick-tune list
    cache: str | None = None  # a folder for binaries and winners; None compiles cold

    def __post_init__(self) -> None:
        # Callers and JSON hand over strings and lists; this is the one place that makes them canonical.
        dims = {name: _sizes(f"Input '{name}'", sizes) for name, sizes in self.input_dims.items()}
        params = {name: _sizes(f"Dimension '{name}'", [size])[0] for name, size in self.dim_params.items()}
        object.__setattr__(self, "target", str(self.target).strip().lower())
        object.__setattr__(self, "mode", Mode.parse(self.mode))
        object.__setattr__(self, "precision", Precision.parse(self.precision))
        object.__setattr__(self, "input_dims", dims)
        object.__setattr__(self, "dim_params", params)
        object.__setattr__(self, "skip_passes", tuple(self.skip_passes))
        for name in ("tune_list", "cache"):
            object.__setattr__(self, name, getattr(self, name) and os.fspath(getattr(self, name)))
        if self.opt_level not in range(4):
            raise OptionError(f"The optimisation level must be 0, 1, 2 or 3, not {self.opt_level}.")
        if self.tuning_budget is not None and not 0 <= self.tuning_budget < math.inf:
            raise OptionError(f"The tuning budget must be a number of seconds, 0 or more, not {self.tuning_budget}.")
        for name in ("jobs", "threads"):
            count = getattr(self, name)
            if count is not None and count < 1:
                raise OptionError(f"The number of {name} must be at least 1, not {count}.")

    def to_dict(self) -> dict[str, Any]:
        """The options as JSON data; `Options(**data)` reads them back."""
        data = dataclasses.asdict(self)
        data["input_dims"] = {name: list(sizes) for name, sizes in self.input_dims.items()}
        data["skip_passes"] = list(self.skip_passes)
        return data | {"mode": self.mode.value, "precision": self.precision.value}


def _sizes(what: str, sizes: Any) -> tuple[int, ...]:
    try:
        result = tuple(size.__index__() for size in sizes)
    except (AttributeError, TypeError):
        raise OptionError(f"{what} needs whole numbers as sizes, not {sizes!r}.") from None
    if any(size < 0 for size in result):
        raise OptionError(f"{what} has a negative size ({min(result)}). Give the size that you will run with.")
    return result
