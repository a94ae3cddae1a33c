"""Colours source, IR, assembly and diffs, a line at a time."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from passlens_app.presentation import colours
from passlens_app.window import theme

# Pygments has no lexer for MLIR, our IR or AMD assembly, and these all read alike.
_MACHINE_TEXT = re.compile(
    r"""(?P<comment>//.*|(?:^|\s);.*|\#\s.*|loc\(.*) | (?P<string>"[^"]*") | (?P<name>[%$@][\w.$]+)
    | (?P<keyword>(?:(?<=\ =\ )|^\s*)[a-z][\w.]+)
    | (?P<type>\b(?:tensor|bf16|[fiu]\d+|bool)\b) | (?P<number>(?<![\w.])-?(?:0x[\da-f]+|\d[\d.e]*))""",
    re.VERBOSE,
)
_TOKENS = {"Comment": "comment", "String": "string", "Number": "number", "Type": "type", "Keyword": "keyword"}
_COLOURS = {  # for a light and for a dark background
    "comment": (colours.LIGHT.faint, colours.DARK.faint),
    "string": ("#00704f", "#5fcfa9"),
    "name": ("#9c3d78", "#e3a3c7"),
    "keyword": (colours.BLUE, colours.SKY),
    "type": ("#00704f", "#5fcfa9"),
    "number": ("#a84a00", colours.ORANGE),
    "+": (colours.BLUE, colours.SKY),
    "-": ("#b34700", "#f0904d"),
}


def language_of(text: str) -> str:
    """Returns the language of a kernel's source: "python" for Triton, otherwise "c"."""
    return "python" if "triton" in text[:2000] else "c"


def coloured(line: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Yields the start, length and colour of each highlighted part of a line."""
    for start, length, kind in _stretches(line, language):
        on_light, on_dark = _COLOURS[kind]
        yield start, length, on_dark if theme.current is colours.DARK else on_light


def _stretches(line: str, language: str) -> Iterator[tuple[int, int, str]]:
    if language == "diff":
        if kind := {"+": "+", "-": "-", "@": "comment"}.get(line[:1]):
            yield 0, len(line), kind
    elif language in ("python", "c"):
        for start, token, text in _lexer(language).get_tokens_unprocessed(line + "\n"):  # type: ignore[attr-defined]
            if kind := next((_TOKENS[part] for part in reversed(token) if part in _TOKENS), None):
                yield start, len(text), kind
    else:
        for match in _MACHINE_TEXT.finditer(line):
            yield match.start(), len(match[0]), match.lastgroup or "comment"


@functools.cache
def _lexer(language: str) -> object:
    from pygments.lexers import get_lexer_by_name  # on first use: it is slow to load

    return get_lexer_by_name(language)
