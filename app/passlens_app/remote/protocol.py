"""The protocol between client and server, on ssh's standard input and output.

    server: the greeting, with its version
    client: a Submission, as one line
    server: the hashes of the files that it lacks, as one line; or a RunEnded
    client: those files' bytes; after them a newline now and then, as a keep-alive
    server: the run's events, up to its RunEnded

Names and options travel only here, so that no shell ever reads them.
"""

from __future__ import annotations

from dataclasses import dataclass

from passlens.errors import Error
from passlens.profile import codec

# Every version must keep this greeting, so that any two can detect a version mismatch.
GREETING = b"passlens-serve "
CHUNK_BYTES = 1 << 20
PATIENCE_S = 60


class RemoteError(Error):
    """The other machine cannot be reached, or cannot take the job."""


@dataclass
class FileEntry:
    name: str  # relative to the folder of its bundle's first file
    sha256: str
    size: int


@dataclass
class Submission:
    job: str  # as `Job.to_line` writes it
    # The files, keyed by job field. Each list has the named file first, then those that belong beside it.
    bundles: dict[str, list[FileEntry]]
    patience_s: float = PATIENCE_S  # the client counts as disconnected after this much silence


def message(value: object) -> bytes:
    return codec.to_json(value) + b"\n"
