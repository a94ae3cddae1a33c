"""The type that each `--precision` gives the operands of matmuls and convolutions."""

from __future__ import annotations

from passlens.ir.ops import Operands
from passlens.options import Precision

OPERANDS = {
    Precision.NATIVE: Operands.F32,
    Precision.TF32: Operands.TF32,
    Precision.FP16: Operands.F16,
    Precision.BF16: Operands.BF16,
}
