"""The `.passlens` file: a zip archive of `profile.json` and one text member for each artifact."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass

from passlens.errors import ProfileError
from passlens.profile import codec, migration
from passlens.profile.record import Amount, Count, Profile, Run
from passlens.system import atomic_write

FORMAT_VERSION = 3
SUFFIX = ".passlens"
KIND = atomic_write.FileKind("Passlens profile", rb"PK\x03\x04.{26}profile\.json")
MAX_MEMBER_BYTES = 1 << 30
_MANIFEST = "profile.json"
_ARTIFACTS = "artifacts/"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, NotImplementedError, RuntimeError)


@dataclass
class _Options:
    """The options that the analyses read, so that their types can be checked. A run may have any others too."""

    precision: str | None = None
    tuning_budget: Amount | None = None
    dim_params: dict[str, Count | str] | None = None
    input_dims: dict[str, list[Count]] | None = None
    batch: str | None = None
    until: str | None = None


@dataclass
class _Heading:
    version: int


@dataclass
class _Manifest:
    runs: list[Run]


def save(profile: Profile, path: str | os.PathLike[str]) -> None:
    """Writes a profile atomically. It refuses to overwrite a file that is not a profile."""
    if not isinstance(profile, Profile):
        raise ProfileError(f"A {type(profile).__name__} is not a profile. To save a program's, pass `program.profile`.")
    manifest = {"format": "passlens", "version": FORMAT_VERSION, "runs": codec.encode(profile.runs)}
    with (
        atomic_write.writing(atomic_write.as_path(path), KIND) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_MANIFEST, json.dumps(manifest, separators=(",", ":")))
        for artifact_id in sorted(_named_artifacts(profile) & set(profile.artifacts)):
            archive.writestr(_ARTIFACTS + artifact_id, profile.artifacts[artifact_id].encode(errors="replace"))


def load(path: str | os.PathLike[str]) -> Profile:
    """Reads a profile. Its artifacts stay compressed until they are asked for."""
    try:
        data = atomic_write.as_path(path).read_bytes()
    except OSError as error:
        raise ProfileError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    if not data.startswith(b"PK"):
        raise ProfileError(f"{path} is not a Passlens profile. `passlens profile MODEL -o FILE{SUFFIX}` writes one.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        text = _read(archive, _MANIFEST)
        if (version := codec.from_json(_Heading, text).version) > FORMAT_VERSION:
            raise ProfileError(
                f"{path} has format version {version}, and this Passlens reads up to {FORMAT_VERSION}. "
                "Upgrade Passlens to open it."
            )
        profile = Profile(codec.from_json(_Manifest, text).runs, _ArchivedArtifacts(archive))
        for run in profile.runs:
            codec.decode(_Options, run.options)
            if version == 1:
                migration.from_format_1(run, profile.artifacts)
            if version <= 2:
                migration.from_format_2(run)
        return profile
    except codec.DecodeError as error:
        raise ProfileError(f"{path} is damaged: a value is wrong. {error}. Copy or record it again.") from error
    except _DAMAGE as error:
        raise ProfileError(f"{path} is damaged or cut short ({error}). Copy or record it again.") from error


def _named_artifacts(profile: Profile) -> set[str]:
    """Returns the ids of the artifacts that the profile's runs refer to."""
    names: set[str | None] = set()
    for run in profile.runs:
        names.update(name for span in run.spans for name in (span.ir_before, span.ir_after))
        names.update(problem.ir for problem in run.problems)
        names.update(name for _, candidate in run.candidates() for name in candidate.artifacts.values())
    return {name for name in names if name}


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
        raise ValueError(f"{name} unpacks to more than {MAX_MEMBER_BYTES >> 20} MiB")
    return archive.read(name)


class _ArchivedArtifacts(MutableMapping[str, str]):
    """The artifacts of a saved profile, unpacked on demand. Later runs can add more."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        names = (name.removeprefix(_ARTIFACTS) for name in archive.namelist() if name.startswith(_ARTIFACTS))
        self._texts: dict[str, str | None] = dict.fromkeys(names)

    def __getitem__(self, key: str) -> str:
        if (text := self._texts[key]) is not None:
            return text
        try:
            return _read(self._archive, _ARTIFACTS + key).decode(errors="replace")
        except _DAMAGE as error:
            return f"This part of the profile is damaged ({error})."

    def __contains__(self, key: object) -> bool:
        return key in self._texts

    def __setitem__(self, key: str, text: str) -> None:
        self._texts[key] = text

    def __delitem__(self, key: str) -> None:
        del self._texts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)
