"""The layout of a `.plx` file: a preamble, the data, and a JSON header. A checksum covers the last two."""

from __future__ import annotations

import contextlib
import json
import stat
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from passlens.errors import ProgramFileError
from passlens.profile import codec
from passlens.runtime.saved.header import Extent, Header
from passlens.system import atomic_write
from passlens.system.open_files import OpenFile, reading

FORMAT_VERSION = 3
SUFFIX = ".plx"
_MAGIC = b"PASSLENS PROGRAM"
KIND = atomic_write.FileKind("saved program", _MAGIC)
# The magic, the format's version, a CRC-32 of all that follows the preamble, and the sizes of the data and the header.
_PREAMBLE = struct.Struct("<16sIIQQ")
_CHECKED_BYTES = 8 << 20  # checksummed at a time, so that the whole file is never resident
_MAX_COPIED_BYTES = 1 << 20  # a larger file is mapped


class ContainerWriter:
    """Writes a `.plx` file to a stream: first blocks of data, then the header."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._checksum, self._size = stream, 0, 0
        stream.write(bytes(_PREAMBLE.size))

    def add(self, data: bytes | memoryview) -> Extent:
        extent = Extent(self._size, len(data))
        self._stream.write(data)
        self._checksum, self._size = zlib.crc32(data, self._checksum), self._size + len(data)
        return extent

    def finish(self, header: Header) -> None:
        written = self.add(json.dumps(codec.encode(header), separators=(",", ":")).encode())
        version = max((size.program.format_version for size in header.sizes), default=1)
        self._stream.seek(0)
        self._stream.write(_PREAMBLE.pack(_MAGIC, version, self._checksum, written.offset, written.size))


@dataclass(frozen=True)
class Container:
    """An open `.plx` file, whose checksum was right when it was opened."""

    path: Path
    version: int
    header: Header
    file: OpenFile

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context that raises FileChanged if its block may have read overwritten data."""
        return reading(lambda: [self.file])

    def view(self, extent: Extent) -> memoryview:
        start = _PREAMBLE.size + extent.offset
        return self.file.contents[start : start + extent.size]

    def release(self, extent: Extent) -> None:
        """Drops an extent's pages from this process's memory. Views of the extent stay valid."""
        self.file.release(_PREAMBLE.size + extent.offset, extent.size)


def is_saved_program(path: Path) -> bool:
    """Returns whether a file has the suffix or the magic bytes of a saved program.

    Either is enough, so that a damaged file is reported as a damaged program.
    """
    if path.suffix == SUFFIX:
        return True
    try:
        return path.is_file() and _start_of(path) == _MAGIC
    except OSError:
        return False


def read(path: Path) -> Container:
    """Opens a file and checks all of it, without running any of its code. Raises ProgramFileError."""
    file = _opened(path)
    with reading(lambda: [file]):
        return _checked(path, file)


def _checked(path: Path, file: OpenFile) -> Container:
    contents = file.contents
    if len(contents) < _PREAMBLE.size:
        raise _cut_short(path, f"only {len(contents)} bytes")
    _, version, checksum, data_size, header_size = _PREAMBLE.unpack_from(contents)
    if version > FORMAT_VERSION:
        raise ProgramFileError(
            f"{path} has format version {version}, and this Passlens reads up to {FORMAT_VERSION}. "
            "Upgrade Passlens, or build it again with this one."
        )
    header_start = _PREAMBLE.size + data_size
    if len(contents) < header_start + header_size:
        raise _cut_short(path, f"{len(contents):,} of {header_start + header_size:,} bytes")
    is_whole = version > 0 and len(contents) == header_start + header_size
    if not is_whole or _checksum(file) != checksum:
        raise damaged(path, "its checksum does not match")
    try:
        header = codec.decode(Header, json.loads(bytes(contents[header_start:])))
    except (ValueError, codec.DecodeError) as error:
        raise damaged(path, str(error)) from None
    if not header.sizes or any(extent.offset + extent.size > data_size for extent in header.extents()):
        raise damaged(path, "its header does not fit its data")
    return Container(path, version, header, file)


def damaged(path: Path, cause: str) -> ProgramFileError:
    return ProgramFileError(f"{path} is damaged: {cause}. Copy or build it again.")


def _checksum(file: OpenFile) -> int:
    checksum = 0
    for start in range(_PREAMBLE.size, len(file.contents), _CHECKED_BYTES):
        checksum = zlib.crc32(file.contents[start : start + _CHECKED_BYTES], checksum)
        file.release(start, _CHECKED_BYTES)
    return checksum


def _cut_short(path: Path, size: str) -> ProgramFileError:
    return ProgramFileError(f"{path} is cut short: it has {size}. Copy or build it again.")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_MAGIC))


def _opened(path: Path) -> OpenFile:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or not _MAGIC.startswith(_start_of(path)):
            raise ProgramFileError(f"{path} is not a saved program. `passlens build MODEL -o FILE{SUFFIX}` writes one.")
        return OpenFile(path, _MAX_COPIED_BYTES)
    except OSError as error:
        raise ProgramFileError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
