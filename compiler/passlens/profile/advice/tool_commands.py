"""Rewrites the command that another compiler's log shows, with a flag or a variable changed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from passlens.profile.record import Origin, Run


def logged_words(run: Run, program: str) -> list[str] | None:
    """Returns the words of a log's command, or None unless it runs this program.

    A log prints its arguments without quotes, so they are split at spaces. Anyone may have written the log, so the
    program goes by its bare name, and no other program is offered for pasting.
    """
    words = (run.command or "").split()
    if run.origin is not Origin.LOG or not words or PurePosixPath(words[0]).name != program:
        return None
    return [program, *words[1:]]


def without_flags(words: Sequence[str], names: Collection[str], with_values: Collection[str] = ()) -> list[str]:
    """Drops `--name` and `--name=value`. The flags of `with_values` also lose the word after them."""
    kept, previous = [], ""
    for word in words:
        if word.partition("=")[0] not in (*names, *with_values) and previous not in with_values:
            kept.append(word)
        previous = word
    return kept


def with_variables(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Returns a command that runs with these environment variables."""
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *words] if variables else list(words)
