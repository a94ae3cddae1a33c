"""Removes an exporter's doc strings and metadata. PyTorch puts stack traces there, which name the user's folders."""

from __future__ import annotations

import onnx
from google.protobuf.message import Message

_NOTES = ("doc_string", "metadata_props")


def remove_exporter_notes(model: onnx.ModelProto) -> None:
    """Clears doc strings and metadata in place at every depth, including functions, subgraphs and tensors."""
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        for field in message.DESCRIPTOR.fields:  # ListFields would copy each tensor's data
            if field.name in _NOTES:
                message.ClearField(field.name)
            elif field.message_type is not None:
                value = getattr(message, field.name)
                if not isinstance(value, Message):
                    pending += value
                elif message.HasField(field.name):
                    pending.append(value)
