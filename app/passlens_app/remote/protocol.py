"""What the two sides say to each other on ssh's standard input and output.

    server: the greeting, with its version
    client: a Submission, as one line
    server: the hashes of the files that it lacks, as one line; or a RunEnded
    client: those files' bytes; after them a newline now and then, as a sign of life
    server: the run's events, up to its RunEnded

Names and options travel only here, so that no shell ever reads them.
"""

from __future__ import annotations

from dataclasses import dataclass

from passlens.errors import Error
from passlens.profile import codec

# The one line that every version must keep, so that any two can tell that they differ.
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
    # By the job's field that names them: that file, and after it those that must lie beside it.
    bundles: dict[str, list[FileEntry]]
    patience_s: float = PATIENCE_S  # a client that is silent for longer is gone


def message(value: object) -> bytes:
    return codec.to_json(value) + b"\n"
