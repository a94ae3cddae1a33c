"""The server's copies of the files that it has been sent.

Each bundle is a folder of plain files, because onnx refuses weights that are links. A link named by each file's hash
leads to a copy of it, so that a file which comes again in another bundle need not be sent again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from passlens.system.atomic_write import replacing
from passlens_app.remote.bundles import stays_inside
from passlens_app.remote.protocol import CHUNK_BYTES, FileEntry, RemoteError, message

KEPT_DAYS = 30


def default_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "passlens", "remote")


def folder_name(bundle: list[FileEntry]) -> str:
    return "bundle-" + hashlib.sha256(message(bundle)).hexdigest()[:32]


class FileStore:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path(self, bundle: list[FileEntry], entry: FileEntry) -> Path:
        if not stays_inside(entry.name) or not re.fullmatch("[0-9a-f]{64}", entry.sha256):
            raise RemoteError(f"The file '{entry.name}' has no place in the server's store.")
        return self.root / folder_name(bundle) / entry.name

    def lacking(self, bundles: Iterable[list[FileEntry]]) -> list[str]:
        """Returns the hashes of the files that must be sent, in the order in which `fill` reads them."""
        absent = (entry for bundle in bundles for entry in bundle if not _whole(self.path(bundle, entry), entry))
        return list(dict.fromkeys(entry.sha256 for entry in absent if not _whole(self.root / entry.sha256, entry)))

    def fill(self, bundles: Iterable[list[FileEntry]], lacking: list[str], sent: IO[bytes]) -> None:
        """Stores the missing files. All requested files are read, even if another run stored them meanwhile."""
        awaited = set(lacking)
        for bundle in bundles:
            for entry in bundle:
                path, link = self.path(bundle, entry), self.root / entry.sha256
                if entry.sha256 in awaited:
                    awaited.remove(entry.sha256)
                    _write(path, entry, sent)
                elif not _whole(path, entry):
                    with link.open("rb") as copy:
                        _write(path, entry, copy)
                draft = link.with_suffix(f".{os.getpid()}")
                draft.unlink(missing_ok=True)
                draft.symlink_to(path.relative_to(self.root))
                draft.replace(link)
            os.utime(self.root / folder_name(bundle))

    def forget_unused(self) -> None:
        for folder in self.root.glob("bundle-*"):
            with contextlib.suppress(OSError):
                if folder.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                    shutil.rmtree(folder)
        for link in self.root.iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)


def _whole(path: Path, entry: FileEntry) -> bool:
    return path.is_file() and path.stat().st_size == entry.size


def _write(path: Path, entry: FileEntry, source: IO[bytes]) -> None:
    """Writes a file atomically. It appears only once it is complete and has the right hash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    digest, left = hashlib.sha256(), entry.size
    with replacing(path) as stream:
        while left and (chunk := source.read(min(left, CHUNK_BYTES))):
            digest.update(chunk)
            stream.write(chunk)
            left -= len(chunk)
        if digest.hexdigest() != entry.sha256:
            raise RemoteError(f"{entry.name} changed or was cut short on its way to the server. Run again.")
