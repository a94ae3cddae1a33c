"""Picks the facts out of Dynamo's messages, and removes the user's folders from them."""

from __future__ import annotations

import contextlib
import re

from passlens.compilers.torch.records import decode
from passlens.profile.record.frames import GraphBreak

_LONGEST = 400  # in characters, for each fact
_START = r"""(?<![^\s"'(\[=,])(?:/|~/|\.\./|[A-Za-z]:\\)(?=[^\s/*])"""
# A source file's folders may hold spaces. Any other path ends at the first one.
_FOLDERS = re.compile(rf"""{_START}(?:[^"'\n:]{{0,500}}?[/\\](?=[^/\\\s"']+\.py\b)|[^\s"':]{{0,500}}[/\\](?=[\w.<]))""")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](.*)")
_PLACE = re.compile(r"^Graph break in user code at (.+:\d+)$", re.MULTILINE)
_USER_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in .*\n(?: {4}(.*))?', re.MULTILINE)
# The reason stands on the line before the explanation. Before version 2.7 there is only a `Reason:` line.
_EXPLAINED = re.compile(r"^(?:.*Reason: )?(?:[\w.]+: )?(.+)\n +Explanation: (.*)", re.MULTILINE)
_REASON = re.compile(r"Reason: (.+)")
_HINT = re.compile(r"^ +Hint: (.+)", re.MULTILINE)
_GUARD_OWNER = re.compile(r"^[!\d/]+: ")
_GUARD_PLACE = re.compile(r"# .*?([^/\\\s]+:\d+) in \S+$")


def without_folders(text: str) -> str:
    """Cuts each absolute path down to its file's name, or to its place in an installed package."""
    return _FOLDERS.sub(lambda found: inside[1] if (inside := _PACKAGE.search(found[0])) else "", text)


def brief(text: str) -> str:
    """Returns a message as one line of limited length, without folders."""
    line = " ".join(without_folders(text[: 10 * _LONGEST]).split())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"


def graph_break(message: str) -> GraphBreak:
    """Reads the payload of `dynamo_graph_break_reason`."""
    own, _, _ = message.partition("Traceback (most recent call last)")  # the rest is Dynamo's own stack
    explained, stated, hint = (pattern.search(own) for pattern in (_EXPLAINED, _REASON, _HINT))
    reason = found[1] if (found := explained or stated) else own.partition("\n")[0]
    frames = [(f"{file}:{line}", code) for file, line, code in _USER_FRAME.findall(own)]
    place = named[1] if (named := _PLACE.search(own)) else frames[-1][0] if frames else None
    code = dict(frames).get(place or "")
    facts = place, code, explained and explained[2], hint and hint[1]
    return GraphBreak(brief(reason), *(brief(fact) if fact else None for fact in facts))


def recompile_reason(payload: str) -> str:
    """Reads the payload of `recompile_reasons`, and returns the guard that failed for the latest compile."""
    with contextlib.suppress(ValueError):  # a single reason is plain text
        payload = next(iter(decode(payload, list[str])), "")
    line = _GUARD_OWNER.sub("", payload.partition("\n")[0])
    guard, place = line.partition("  # ")[0], _GUARD_PLACE.search(line)
    return brief(f"{guard} (at {place[1]})" if place else guard) or "a guard failed"


def failure(kind: str, message: str) -> str:
    """Returns the gist of the exception that ended a compile."""
    if explained := _EXPLAINED.search(message):
        return brief(explained[1])
    return brief(f"{kind}: {' '.join(message.splitlines()[:2])}")
