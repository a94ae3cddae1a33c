"""Reads the lines of a saved log, which may be compressed and have colour codes and prefixes."""

from __future__ import annotations

import bz2
import datetime
import gzip
import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase, BufferedReader
from pathlib import Path

import webencodings

_BLOCK_BYTES = 1 << 18
_LONGEST_LINE = 1 << 12  # a longer line is a dump, and its beginning is enough to recognise it
_UNPACKERS: dict[bytes, Callable[[BufferedReader], BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
_INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b_[^\x07\n]*\x07|[\ufeff\x00\u200b\x1a]")
_PREFIX = re.compile(
    r"""(?:(?:
        (?:[^\t]*\t[^\t]*\t)?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-]\d\d:?\d\d)?(?:\ \d\d[OE]\+?)?  # a date, as CI adds
        | \d\d:\d\d:\d\d(?:[.,]\d+)?
        | \[(?!\ MIGraphX)[^\]]{1,120}\]:?  # a level, a source position or a time
        | \#\d+\ [\d.]+ | [\w.-]+\ +\| | \d+: | >+  # docker build, docker compose, ctest, a quotation
    )(?:\s+|$))+""",
    re.VERBOSE,
)
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?")


def _unpacked(stream: BufferedReader) -> BufferedIOBase:
    head = stream.peek(8)
    return next((unpack(stream) for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), stream)


def decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    """Decodes blocks of bytes as UTF-8, or in the encoding that their byte order mark names."""
    text: Iterator[str] = webencodings.iter_decode(blocks, "utf-8")[0]
    return text


def visible(text: str) -> str:
    """Returns text without colour codes and other invisible characters."""
    return _INVISIBLE.sub("", text).replace("\xa0", " ")


def is_text(path: Path) -> bool:
    """Returns whether a file, once decompressed, begins with text."""
    try:
        with path.open("rb") as stream:
            head = _unpacked(stream).read1(_LONGEST_LINE)
    except (OSError, *_DAMAGE):
        return False
    text = visible("".join(decoded([head])))
    binary = len(re.findall(r"[\x01-\x07\x0e-\x1a\ufffd]", text))
    return bool(text) and binary <= len(text) // 50


class SavedFile:
    """A stream of a file's decompressed bytes. After reading, `damaged` says whether decompression failed partway."""

    def __init__(self, path: Path, progress: Callable[[float], None]) -> None:
        self._path, self._progress = path, progress
        self.damaged = False

    def __iter__(self) -> Iterator[bytes]:
        size = self._path.stat().st_size
        with self._path.open("rb") as stream:
            source = _unpacked(stream)
            try:
                while block := source.read1(_BLOCK_BYTES):
                    yield block
                    if size:
                        self._progress(min(stream.tell() / size, 1))
            except _DAMAGE:
                self.damaged = True


def lines(blocks: Iterable[str]) -> Iterator[str]:
    """Yields the lines that are not blank, without colour codes."""
    rest = ""
    for block in itertools.chain(blocks, ["\n"]):
        *whole, rest = visible(rest + block).replace("\r", "\n").split("\n")
        rest = rest[:_LONGEST_LINE]
        yield from filter(None, (line[:_LONGEST_LINE].strip() for line in whole))


def last_stamp(line: str) -> datetime.datetime | None:
    """Returns the timestamp nearest to the message. Any earlier ones were added by a CI system."""
    try:
        return datetime.datetime.fromisoformat(_STAMP.findall(line)[-1])
    except (IndexError, ValueError):
        return None


def without_prefix(line: str) -> str:
    """Returns what the program itself printed, without the prefixes that a logger or a CI system added."""
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line
