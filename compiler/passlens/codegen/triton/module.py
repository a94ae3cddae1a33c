"""Turns generated text into a Triton function, and spells the types of its signature."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import Any

from passlens.ir.dtypes import DType

_FILE_NAME = "<passlens kernel>"
_POINTEES = {
    DType.BOOL: "u8",
    DType.F16: "fp16",
    DType.F32: "fp32",
    DType.F64: "fp64",
    DType.F8E4M3FN: "fp8e4nv",
    DType.F8E4M3FNUZ: "fp8e4b8",
    DType.F8E5M2: "fp8e5",
    DType.F8E5M2FNUZ: "fp8e5b16",
}


def load_function(name: str, text: str) -> Any:
    """Runs the text and returns its function of this name.

    Triton reads a function's source when it is decorated. `linecache` lets it do so without a file.
    """
    linecache.cache[_FILE_NAME] = (len(text), None, text.splitlines(keepends=True), _FILE_NAME)
    namespace: dict[str, Any] = {"__name__": "passlens_kernel"}
    exec(compile(text, _FILE_NAME, "exec"), namespace)
    return namespace[name]


def pointer_type(dtype: DType) -> str:
    """Returns the type of a pointer to `dtype`, as a Triton signature spells it."""
    return "*" + _POINTEES.get(dtype, str(dtype))


def map_type(dtype: DType, box: Sequence[int]) -> str:
    """Returns the type of a TMA tensor map with this box, as a Triton signature spells it."""
    return f"tensordesc<{pointer_type(dtype)[1:]}{list(box)}>"


def gluon_map_type(dtype: DType, box: Sequence[int]) -> str:
    """Returns the type of a tensor map for Gluon, which also needs the box's layout in shared memory."""
    swizzle = min(box[-1] * dtype.size, 128)
    layout = f"NVMMASharedLayout(swizzle_byte_width={swizzle}, element_bitwidth={dtype.bits}, rank={len(box)})"
    return f"{map_type(dtype, box)[:-1]},{layout}>"
