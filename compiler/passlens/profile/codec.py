"""Dataclasses to JSON data and back, checked against their annotations. Reading runs no code from the data.

The `json` module makes the text: msgspec's own refuses a file name that is not UTF-8, which a record may hold.
"""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# The data does not fit the schema. The message says what was expected, and where.
DecodeError = msgspec.ValidationError


def encode(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda numpy_scalar: numpy_scalar.item())


def decode(schema: type[T], data: Any) -> T:
    """Unknown keys are passed over, and absent ones take their defaults."""
    return msgspec.convert(data, schema)
