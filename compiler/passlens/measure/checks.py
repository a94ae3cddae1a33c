"""The options of what follows a compile."""

from __future__ import annotations

import math
from dataclasses import dataclass

from passlens.errors import OptionError


@dataclass(frozen=True)
class Checks:
    """How a compiled program is verified and timed."""

    inputs_file: str | None = None  # an .npz; its arrays also give the inputs their shapes
    tolerance: float | None = None  # on the relative L2 error; None takes the precision's
    time_reference: bool = True  # also measure what a whole sweep shares: the reference's latency, the ceilings

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 < self.tolerance < math.inf:
            raise OptionError(f"The tolerance must be a positive number such as 1e-3, not {self.tolerance}.")
