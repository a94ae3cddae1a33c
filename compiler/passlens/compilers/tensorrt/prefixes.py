"""Separates a message of TensorRT from the prefix that trtexec, Polygraphy or a program's own logger gave it."""

from __future__ import annotations

import re
from typing import NamedTuple

# trtexec's prefix, with and without its stamp; that of Python's logger; and the same in TensorRT 8.0.
_OWN = re.compile(
    r"/\d{4}-\d\d:\d\d:\d\d\] \[([VIWEF])\] ?(?:\[TRT\] )?|\[([VIWEF])\] \[TRT\] "
    r"|\[TRT\] \[([VIWEF])\] ?|\[TensorRT\] ([VIWE])[A-Z ]+: "
)
# A level as Polygraphy and other programs write it: `[I] `, `[INFO] `, `INFO:root:`, ` - INFO - `, `Severity.INFO: `.
_LEVEL = re.compile(
    r"(?<![^\s\]])\[([UXVIWEF!])\](?: |$)"
    r"|\b(?=VERBOSE\b|DEBUG\b|INFO\b|WARN(?:ING)?\b|ERROR\b)(\w)\w+(?::[\w.]+:|\s*[\]:|-]:?\s*|\s+)"
    r"|\b([IWEF])\d{4,8} [\d:.]+ +\d+ \S+:\d+\] "  # glog's, as Triton Inference Server writes it
)
_TAG = re.compile(r"\[(?:TRT|(?:Torch-)?TensorRT[\w ]*)\](?::| -)? *")
# The logger's name or place, where it follows the level: `app - `, `app:log:12 - `, `app | `, `app.trt: `.
_LOGGER = re.compile(r"[a-z_][a-z\d_.]*(?::[\w<>]+)*(?: [-|]|:) ")
_LONGEST_PREFIX = 200
ERROR_LEVELS = ("E", "F", "!")


class Message(NamedTuple):
    """A log line without its prefix."""

    text: str
    level: str | None  # the first letter of the log level
    is_marked: bool  # whether its prefix shows that it is TensorRT's


def is_marked(line: str) -> bool:
    """Returns whether a line's prefix shows that TensorRT printed it."""
    return ("] [" in line or "TensorRT" in line) and bool(_OWN.search(line) or "TensorRT.trtexec" in line)


def message_in(line: str) -> Message:
    """Splits a line into its message and its log level."""
    if own := _OWN.search(line):
        return Message(line[own.end() :].strip(), next(filter(None, own.groups())), True)
    level = _LEVEL.search(line, 0, _LONGEST_PREFIX)
    text = line[level.end() :] if level else line
    letter = next(filter(None, level.groups())) if level else None
    if tag := _TAG.search(text, 0, _LONGEST_PREFIX):
        text = text[tag.end() :]
    elif letter not in (None, *ERROR_LEVELS) and (logger := _LOGGER.match(text)):  # an error may begin with its layer
        text = text[logger.end() :]
    return Message(text.strip(), letter, False)
