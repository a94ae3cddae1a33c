"""Removes the user's folders and login name from what is shared with others: reports and saved programs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from passlens.flags.declaration import flags_of
from passlens.flags.kinds import Location
from passlens.options import Options
from passlens.profile.record import Run

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
# A path that leaves the working folder, alone or after a name, as in --onnx=/models/m.onnx.
_PATH = re.compile(r"(|.*?[=:])((?:/|~|\.\./|[A-Za-z]:\\).*)", re.DOTALL)
# The folders above Passlens's temporary files and its installation, which a failed tool's message may name.
_OWN_FOLDER = re.compile(r"""(?<![^\s'"(=])/[^'"\n:]{0,255}?/(?=passlens-\w{8}/|site-packages/)""")
_FLAGS = flags_of(Options)
# An ONNX name such as /encoder/Add looks like a path.
_FLAGS_OF_NAMES = {name for flag in _FLAGS.values() if not isinstance(flag.kind, Location) for name in flag.names}
_FLAGS_OF_NAMES |= {"--input-value"}


def host_of(destination: str) -> str:
    """Returns an ssh destination without its login name."""
    return re.sub(r"[^/]*@", "", destination)


def public_options(run: Run) -> dict[str, Any]:
    """Returns the run's options, with each path cut down to its last component."""
    return run.options | {name: _last_name(path) for name, path in _paths_in_options(run).items()}


def public_command(run: Run) -> str | None:
    """Returns the run's command line without folders and login names."""
    if run.command is None:
        return None
    words = []
    for before, word in _words(run.command):
        if before == "--remote":
            word = host_of(word)
        elif found := _path_in(before, word):
            word = shlex.quote(_without_folders(found))
        words.append(word)
    return " ".join(words)


def public_words(command: Sequence[str]) -> list[str]:
    """Returns the words of a command without folders and login names."""
    words = []
    for before, word in zip(["", *command], command, strict=False):
        if before == "--remote":
            word = host_of(word)
        elif found := _path_in(before, shlex.quote(word)):
            word = _without_folders(found)
        words.append(word)
    return words


def without_own_folders(text: str) -> str:
    """Returns a message without the folders that Passlens is installed in or keeps temporary files in."""
    return _OWN_FOLDER.sub("", text)


def public_text(text: str, run: Run) -> str:
    """Returns a message without the folders and the login name that the run was given."""
    text = without_own_folders(text)
    paths = [*_paths_in_options(run).values(), (run.model and run.model.path) or ""]
    paths += [found[2] for pair in _words(run.command or "") if (found := _path_in(*pair))]
    folders = {path.rstrip("/\\").removesuffix(_last_name(path)) for path in paths if _PATH.fullmatch(path)}
    for folder in sorted(folders - {"/", ""}, key=len, reverse=True):
        text = text.replace(folder, "")
    logins = [word for before, word in _words(run.command or "") if before == "--remote"]
    for destination in filter(None, [*logins, run.hardware.remote if run.hardware else None]):
        text = text.replace(destination, host_of(destination))
    return text


def _paths_in_options(run: Run) -> dict[str, str]:
    names = (name for name, flag in _FLAGS.items() if isinstance(flag.kind, Location))
    return {name: path for name in names if isinstance(path := run.options.get(name), str)}


def _words(command: str) -> Iterator[tuple[str, str]]:
    """Yields each word of a command, still quoted, as (previous word, word).

    A logged command need not be valid shell.
    """
    words = _WORD.findall(command)
    return zip(["", *words], words, strict=False)


def _path_in(before: str, word: str) -> re.Match[str] | None:
    if before in _FLAGS_OF_NAMES:
        return None
    try:
        (bare,) = shlex.split(word) if re.search("['\"]", word) else [word]
    except ValueError:
        bare = word
    return _PATH.fullmatch(bare)


def _without_folders(path: re.Match[str]) -> str:
    """Returns a word with only the last name of its path, in a form that is not taken for a flag."""
    name = _last_name(path[2])
    return f"./{name}" if name.startswith("-") and not path[1] else path[1] + name


def _last_name(path: str) -> str:
    return PureWindowsPath(path).name or "."  # it splits at either kind of slash, and a log may come from Windows
