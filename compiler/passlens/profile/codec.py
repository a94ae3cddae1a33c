"""Dataclasses to JSON data and back, checked against their annotations. Reading runs no code from the data."""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# The data does not fit the schema. The message says what was expected, and where.
DecodeError = msgspec.ValidationError


def encode(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_plain)


def to_json(value: Any) -> bytes:
    """msgspec neither writes nor reads a file name that is not UTF-8."""
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:
        return json.dumps(encode(value)).encode()


def from_json(schema: type[T], text: bytes) -> T:
    """As `decode`. Only Python's reader, which takes twice as long, can read a file name that is not UTF-8."""
    try:
        return msgspec.json.decode(text, type=schema)
    except msgspec.DecodeError:
        return decode(schema, json.loads(text))


def _plain(numpy_scalar: Any) -> Any:
    return numpy_scalar.item()


def decode(schema: type[T], data: Any) -> T:
    """Unknown keys are passed over, and absent ones take their defaults."""
    return msgspec.convert(data, schema)
