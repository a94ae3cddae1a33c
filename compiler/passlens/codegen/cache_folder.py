"""A cache folder of bounded size that several processes share. It holds the cached binaries and winners.

An entry is written by an atomic rename and carries a checksum, so a reader gets all of it or nothing.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from passlens.errors import OptionError

DEFAULT_LIMIT_BYTES = 1 << 30
_DIGEST_BYTES = 32
_LOCK_TIMEOUT_S = 60.0  # how long to wait for another process that is making an entry, before making it too
_ABANDONED_S = 3600.0  # a half-written file this old was left by a killed process
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")


class EntryKind(StrEnum):
    """The kinds of entry, each of which has a subfolder."""

    BINARIES = "binaries"
    WINNERS = "winners"
    COMPILES = "compiles"  # empty files that mark which compiles have used this cache


@dataclass(frozen=True)
class Usage:
    entries: int
    bytes: int


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class CacheFolder:
    """A cache in a folder. It removes only files that it wrote, so the folder may hold other files too."""

    path: Path

    def create(self) -> None:
        try:
            for kind in EntryKind:
                (self.path / kind).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(
                f"Cannot keep a cache in {self.path}: {error.strerror}. Give --cache a folder that you can write to."
            ) from None

    def read(self, kind: EntryKind, key: str) -> bytes | None:
        """Returns an entry's payload, or None if the entry is missing or damaged."""
        path = self.path / kind / key
        try:
            data = path.read_bytes()
        except OSError:
            return None
        if data[:_DIGEST_BYTES] != _digest(key, packed := data[_DIGEST_BYTES:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # `trim` goes by last use
        return zlib.decompress(packed)

    def write(self, kind: EntryKind, key: str, payload: bytes) -> None:
        """Writes an entry. On a full or read-only disk the entry is dropped, and the compile goes on."""
        packed, path = zlib.compress(payload, 1), self.path / kind / key
        part = path.with_name(f"{key}.{os.urandom(6).hex()}.part")
        with contextlib.suppress(OSError):
            try:
                part.write_bytes(_digest(key, packed) + packed)
                part.replace(path)
            finally:
                part.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Locks an entry while it is made, after waiting for any other holder. The OS frees a killed process's lock."""
        import fcntl  # `passlens cache` also runs on systems that lack this module

        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # some file systems have no locks
                file = held.enter_context((self.path / EntryKind.BINARIES / "lock").open("ab"))
                deadline = time.monotonic() + _LOCK_TIMEOUT_S
                while time.monotonic() < deadline:
                    try:
                        # Each key locks one byte of the file.
                        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(key[:12], 16))
                        break
                    except BlockingIOError:
                        time.sleep(0.004)
            yield

    @property
    def limit(self) -> int:
        try:
            return int(self._limit_file.read_text())
        except (OSError, ValueError):
            return DEFAULT_LIMIT_BYTES

    def set_limit(self, size: int) -> None:
        self._limit_file.write_text(f"{size}\n")
        self.trim()

    def usage(self, kind: EntryKind) -> Usage:
        sizes = [status.st_size for path, status in self._files(kind) if not path.suffix]
        return Usage(len(sizes), sum(sizes))

    def trim(self) -> None:
        """Removes the least recently used entries until the rest fit. Winners are small and costly, so they go last."""
        files = sorted(
            self._files(*EntryKind), key=lambda file: (file[0].parent.name == EntryKind.WINNERS, file[1].st_mtime)
        )
        excess = sum(status.st_size for _, status in files) - self.limit
        for path, status in files:
            if status.st_mtime < time.time() - _ABANDONED_S if path.suffix else excess > 0:
                with contextlib.suppress(OSError):
                    path.unlink()
                excess -= status.st_size

    def clear(self) -> None:
        for path, _ in list(self._files(*EntryKind)):
            path.unlink(missing_ok=True)

    @property
    def _limit_file(self) -> Path:
        return self.path / EntryKind.BINARIES / "limit"

    def _files(self, *kinds: EntryKind) -> Iterator[tuple[Path, os.stat_result]]:
        for kind in kinds:
            for path in (self.path / kind).glob("*"):
                if _OWN_FILE.fullmatch(path.name):
                    with contextlib.suppress(FileNotFoundError):  # another process may be trimming
                        yield path, path.stat()


def _digest(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(key.encode() + packed).digest()
