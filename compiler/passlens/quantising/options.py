"""The options of `passlens quantize`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from passlens.errors import OptionError
from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, option
from passlens.options import member_named


class Form(StrEnum):
    """How a model is quantised."""

    INT8 = "int8"
    FP8 = "fp8"
    INT4 = "int4"

    @classmethod
    def parse(cls, value: str) -> Form:
        return member_named(cls, "form", value)


FORMS = {
    Form.INT8: "8-bit integer weights and activations. Needs calibration data.",
    Form.FP8: "8-bit float (E4M3) weights and activations. Needs calibration data.",
    Form.INT4: "4-bit matmul weights in blocks of 32. Activations stay in float.",
}


@dataclass(frozen=True)
class QuantiseOptions(Declared):
    """The settings with which a model is quantised."""

    form: Form = option(
        "--form",
        kinds.Choice(Form.parse),
        Form.INT8,
        title="Form",
        group=Group.QUANTISING,
        metavar="int8|fp8|int4",
        help="int8 (default) or fp8 for weights and activations, or int4 for matmul weights alone.",
        always_written=True,
    )
    calibration: str | None = option(
        "--calibration",
        kinds.Location(),
        title="Calibration data",
        group=Group.QUANTISING,
        metavar="DATA.npz|FOLDER",
        help="Real inputs: an .npz with an array of samples for each input, or a folder of such files.",
    )
    max_error: float | None = option(
        "--max-error",
        kinds.Number("a number such as 0.02", may_be_zero=False),
        title="Error at most",
        group=Group.QUANTISING,
        metavar="X",
        help="Leave the most sensitive layers in float until the relative L2 error is within this.",
    )

    @property
    def lacks_data(self) -> bool:
        return self.form is not Form.INT4 and self.calibration is None

    def check(self) -> None:
        """Raises OptionError if the form needs calibration data and has none."""
        if self.lacks_data:
            raise OptionError(
                f"{self.form} needs calibration data, to find the range of each activation. "
                "Give real inputs with --calibration DATA.npz, or use --form int4, which needs none."
            )
