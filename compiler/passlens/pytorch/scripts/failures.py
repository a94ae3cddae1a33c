"""Reduces PyTorch's errors, which run to pages, to their cause and the line of the model at which it arose."""

from __future__ import annotations

import contextlib
import re
import textwrap
import traceback
from collections.abc import Iterator
from pathlib import Path

_LINES, _LINE_LENGTH = 3, 300
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_NOT_THE_MODEL = re.compile(r"[/\\](torch|onnx\w*|sympy|passlens|python3\.\d+(?![/\\]\w+-packages))[/\\]|^<")


class Refusal(Exception):
    """The model cannot be opened. The message gives the cause and the remedy."""


@contextlib.contextmanager
def explaining(what: str, remedy: str, with_place: bool = False) -> Iterator[None]:
    """Turns any error in the block into a Refusal of a few lines, which starts with `what`."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        cause: BaseException = error
        # The ONNX exporter wraps each error in a page of advice.
        while cause.__cause__ and type(cause).__module__.startswith("torch.onnx"):
            cause = cause.__cause__
        lines = [*_first_lines(cause), *(_place(cause) if with_place else ())]
        raise Refusal("\n".join([f"{what}:", *(f"  {line}" for line in lines), remedy])) from error


def _first_lines(error: BaseException) -> list[str]:
    paragraph = _COLOURS.sub("", f"{type(error).__name__}: {str(error).strip()}").partition("\n\n")[0]
    return [textwrap.shorten(line, _LINE_LENGTH, placeholder="…") for line in paragraph.splitlines()[:_LINES]]


def _place(error: BaseException) -> list[str]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _NOT_THE_MODEL.search(frame.filename)]
    return [f"at {Path(frame.filename).name}:{frame.lineno}: {frame.line}" for frame in frames[-1:]]
