"""Dataclasses to JSON data and back, checked against their annotations. Reading runs no code from the data."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")
_Reader = Callable[[Any], Any]
_PLAIN = frozenset([str, int, float, bool, type(None)])
_fields: Callable[[Any], tuple[dataclasses.Field[Any], ...]] = functools.cache(dataclasses.fields)


class DecodeError(ValueError):
    """The data does not have the form that the schema asks for."""


def encode(value: Any) -> Any:
    """JSON data for `value`. Optional fields that hold nothing are left out."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in _fields(type(value)))
        return {field.name: encode(item) for field, item in pairs if item is not None or field.default is not None}
    return value


def decode(schema: type[T], data: Any) -> T:
    """The inverse of `encode`. Unknown keys are passed over, and absent ones take their defaults."""
    try:
        return typing.cast(T, _reader(typing.cast(Any, schema))(data))
    except (TypeError, ValueError, AttributeError) as error:
        raise DecodeError(str(error)) from error


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, found {type(data).__name__}")
    return data


@functools.cache
def _reader(schema: Any) -> _Reader:
    origin, arguments = typing.get_origin(schema), typing.get_args(schema)
    if schema is Any:
        return lambda data: data
    if origin in (types.UnionType, typing.Union):
        choices = [choice for choice in arguments if choice is not types.NoneType]
        inner = _reader(choices[0]) if len(choices) == 1 else lambda data: _expect(data, *choices)
        return lambda data: None if data is None else inner(data)
    if origin is list:
        item = _reader(arguments[0])
        return lambda data: [item(entry) for entry in _expect(data, list)]
    if origin is dict:
        value = _reader(arguments[1])
        return lambda data: {key: value(entry) for key, entry in _expect(data, dict).items()}
    if dataclasses.is_dataclass(schema):
        make: Any = schema
        fields = {name: _reader(hint) for name, hint in typing.get_type_hints(schema).items()}
        return lambda data: make(**{key: fields[key](item) for key, item in data.items() if key in fields})
    if issubclass(schema, Enum):
        return typing.cast(_Reader, schema)
    kinds = (float, int) if schema is float else (schema,)
    return lambda data: _expect(data, *kinds)
