"""Names a PyTorch model: a .pt2 file from torch.export, or hf:NAME for a transformers model. Nothing is loaded here."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from passlens.errors import ModelError
from passlens.system.atomic_write import with_home

PREFIX, SUFFIX, CONFIG = "hf:", ".pt2", "config.json"
CODE_WARNING = "A .pt2 file can hold code, which runs when it is loaded. Open only files that you trust."
_MODEL_FILES = ("*config.json", "*.index.json", "*.safetensors", "pytorch_model*.bin")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


@dataclass(frozen=True)
class TorchSource:
    """Where a PyTorch model comes from."""

    location: str  # an absolute path, or a name on the hub
    is_program: bool  # a .pt2 file, as opposed to a transformers model

    @classmethod
    def of(cls, model: object) -> TorchSource | None:
        """Returns the source that a command's MODEL names, or None for any other model.

        Only the name decides, so that a file never runs as code unless it is called a .pt2.
        """
        text = os.fsdecode(model) if isinstance(model, str | os.PathLike) else ""
        if text.startswith(PREFIX):
            name = text.removeprefix(PREFIX)
            folder = with_home(name).parent if Path(name).name == CONFIG else with_home(name)
            is_local = bool(name) and (os.path.isdir(folder) or not _HUB_NAME.fullmatch(name))  # noqa: PTH112
            return cls(os.path.abspath(folder) if is_local else name, is_program=False)  # noqa: PTH100 (keeps links)
        return cls(str(Path(text).absolute()), is_program=True) if text.lower().endswith(SUFFIX) else None

    def __str__(self) -> str:
        """Returns the source as a command takes it, from any working folder."""
        return self.location if self.is_program else PREFIX + self.location

    @property
    def path(self) -> Path | None:
        """The file or folder, or None for a model on the hub."""
        return Path(self.location) if Path(self.location).is_absolute() else None

    @property
    def name(self) -> str:
        """The model's name in a profile, which has no folders."""
        return ("" if self.is_program else PREFIX) + (self.path.name if self.path else self.location)

    @property
    def stem(self) -> str:
        """A name for files that are made from the model."""
        return Path(self.location).stem if self.is_program else Path(self.location).name

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages that load the model."""
        return ("torch",) if self.is_program else ("torch", "transformers")

    def files(self) -> list[Path]:
        """Returns the files that the model is loaded from, with its .pt2 or its config first."""
        if self.path is None or self.is_program:
            return list(filter(None, [self.path]))
        others = sorted(path for pattern in _MODEL_FILES for path in self.path.glob(pattern) if path.is_file())
        return list(dict.fromkeys([self.path / CONFIG, *others]))

    def is_there(self) -> bool:
        """Returns whether the model's file or config exists. A name on the hub is not looked up."""
        return self.path is None or os.path.isfile(self._main_file())  # noqa: PTH113 (never raises)

    def check(self) -> None:
        """Raises ModelError if the model is plainly not there."""
        if not self.location:
            raise ModelError(f"Write a model's name or folder after {PREFIX}, as in hf:google-bert/bert-base-uncased.")
        if not self.is_there():
            remedy = "Check the path." if self.is_program else "Name a folder that save_pretrained wrote."
            raise ModelError(f"Cannot open {self._main_file()}: there is no such file. {remedy}")

    def _main_file(self) -> Path:
        return Path(self.location) if self.is_program else Path(self.location, CONFIG)


def is_there(model: str | Path) -> bool:
    """Returns whether a command's MODEL, or any other file, can be found from this machine."""
    source = TorchSource.of(model)
    return source.is_there() if source else os.path.isfile(model)  # noqa: PTH113 (never raises)
