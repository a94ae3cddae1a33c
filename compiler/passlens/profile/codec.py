"""Converts dataclasses to JSON and back, and checks them against their annotations.

Reading runs no code from the data.
"""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Raised when the data does not fit the schema. The message says what was expected, and where.
DecodeError = msgspec.ValidationError


def encode(value: Any) -> Any:
    """Returns a value as the plain lists, dicts and scalars that JSON can hold."""
    return msgspec.to_builtins(value, enc_hook=_plain)


def to_json(value: Any) -> bytes:
    """Returns a value as JSON. Python's writer handles file names that are not UTF-8, which msgspec refuses."""
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:
        return json.dumps(encode(value)).encode()


def from_json(schema: type[T], text: bytes) -> T:
    """Parses JSON and checks it as `decode` does.

    Only Python's reader, which takes twice as long as msgspec's, can read a file name that is not UTF-8.
    """
    try:
        return msgspec.json.decode(text, type=schema)
    except msgspec.DecodeError:
        return decode(schema, json.loads(text))


def _plain(numpy_scalar: Any) -> Any:
    return numpy_scalar.item()


def decode(schema: type[T], data: Any) -> T:
    """Builds a `schema` from JSON data. Unknown keys are ignored, and missing keys take their defaults."""
    return msgspec.convert(data, schema, str_keys=True)
