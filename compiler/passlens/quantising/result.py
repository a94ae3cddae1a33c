"""What quantising a model has given, as `--json` prints it and as sentences."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.profile.text import units

_MOST_NAMED = 10


@dataclass(frozen=True)
class Result:
    """A quantised file, and its error against the float model."""

    output: str
    form: str
    bytes: int
    float_bytes: int
    quantised_layers: int
    kept_in_float: list[str]  # the nodes that `max_error` needs in float, the most sensitive first
    uncovered: list[str]  # the nodes with weights that the form's kernels do not take, such as depthwise convolutions
    error: float | None  # the relative L2 error of the worst output; None if there were no inputs to measure it on
    calibration_samples: int
    held_out_samples: int  # 0 if the error is that on generated inputs
    warnings: list[str]

    def sentences(self) -> list[str]:
        layers = units.counted(self.quantised_layers + len(self.kept_in_float), "layer")
        share = f"{self.quantised_layers:,} of {layers}" if self.kept_in_float else layers
        used = f", calibrated on {units.counted(self.calibration_samples, 'sample')}"
        lines = [f"Quantised {share} to {self.form}{used if self.calibration_samples else ''}.", self._error()]
        if self.kept_in_float:
            kept = units.first_few(self.kept_in_float, _MOST_NAMED)
            lines.append(f"Left in float, the most sensitive first: {kept}.")
        if self.uncovered:
            uncovered = units.first_few(self.uncovered, _MOST_NAMED)
            lines.append(f"Left in float, since Passlens cannot quantise them to {self.form}: {uncovered}.")
        return [*lines, f"Saved {self.output} ({units.size(self.bytes)}, from {units.size(self.float_bytes)})."]

    def _error(self) -> str:
        if self.error is None:
            return "The error was not measured, since the inputs have no fixed size. Give some as calibration data."
        where = units.counted(self.held_out_samples, "held-out sample") if self.held_out_samples else "generated inputs"
        return f"The relative L2 error against the float model is {self.error:.3g}, on {where}."
