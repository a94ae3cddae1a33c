"""Separates a serialised model's weights from its graph, so that the weights are never parsed or copied."""

from __future__ import annotations

from collections.abc import Iterator

# Field numbers of onnx.proto, on the path ModelProto.graph -> GraphProto.initializer -> TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def split_weights(model: memoryview) -> tuple[bytes, list[memoryview | None]]:
    """Returns the serialised model without its initializers' raw data, and that data for each initializer.

    Raises ValueError if the bytes are not a complete protobuf message.
    """
    weights: list[memoryview | None] = []

    def strip(message: memoryview, path: tuple[int, ...]) -> bytes:
        kept: list[bytes | memoryview] = []
        for number, whole, payload in _fields(message):
            if number != path[0] or payload is None:
                kept.append(whole)
            elif len(path) == 1:
                weights[-1] = payload
            else:
                if len(path) == 2:
                    weights.append(None)
                inner = strip(payload, path[1:])
                kept += [_encode_varint(number << 3 | _BYTES), _encode_varint(len(inner)), inner]
        return b"".join(kept)

    return strip(model, (_GRAPH, _INITIALIZER, _RAW_DATA)), weights


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Yields each field's number, its whole encoding, and its payload if it is length-delimited."""
    at = 0
    while at < len(message):
        start, payload = at, None
        tag, at = _decode_varint(message, at)
        if tag & 7 == _VARINT:
            _, at = _decode_varint(message, at)
        elif tag & 7 == _BYTES:
            length, at = _decode_varint(message, at)
            payload = message[at : at + length]
            at += length
        elif tag & 7 in (_FIXED64, _FIXED32):
            at += 8 if tag & 7 == _FIXED64 else 4
        else:
            raise ValueError("it is not a protobuf message")
        if at > len(message):
            raise ValueError("it ends in the middle of a field")
        yield tag >> 3, message[start:at], payload


def _decode_varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("it ends in the middle of a number")


def _encode_varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
