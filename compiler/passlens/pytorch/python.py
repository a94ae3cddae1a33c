"""Finds a Python that has PyTorch, and says what is missing if there is none."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from passlens.errors import CompilerError
from passlens.pytorch.options import PYTHON_VARIABLE
from passlens.system import temporary
from passlens.system.programs import given_program
from passlens.system.script_process import ScriptProcess

PACKAGES = ("torch", "onnxscript", "transformers")


@dataclass(frozen=True)
class TorchPython:
    """A Python, with the versions of those PACKAGES that it has."""

    path: str
    versions: Mapping[str, str]

    def missing(self, needed: Sequence[str]) -> list[str]:
        return [name for name in needed if name not in self.versions]

    def remedy(self, needed: Sequence[str]) -> str:
        """Returns the command that installs the missing packages."""
        return f"Run: {shlex.quote(self.path)} -m pip install {' '.join(self.missing(needed))}"


def find_python(given: str | None, needed: Sequence[str] = ("torch",)) -> TorchPython:
    """Returns the Python that `--torch-python` names, or else the first one that has the needed packages.

    Raises CompilerError, which says what is missing and how to get it.
    """
    if named := given or os.environ.get(PYTHON_VARIABLE):
        python = _examine(given_program(named, "python", "--torch-python" if given else PYTHON_VARIABLE))
    else:
        python = _search(needed)
    if missing := python.missing(needed):
        raise CompilerError(f"{python.path} lacks {' and '.join(missing)}. {python.remedy(needed)}")
    return python


def _search(needed: Sequence[str]) -> TorchPython:
    """Returns the first Python that has all that is needed, or else the first that has PyTorch."""
    with_torch = []
    for path in dict.fromkeys(_candidates()):
        with contextlib.suppress(CompilerError):  # a broken one, or a shim for a version that is not installed
            if not (python := _examine(path)).missing(needed):
                return python
            if "torch" in python.versions:
                with_torch.append(python)
    if not with_torch:
        raise CompilerError(
            "No Python with PyTorch was found. Name one with --torch-python, or in the window's Options. To make one: "
            f"python3 -m venv ~/torch && ~/torch/bin/pip install {' '.join(PACKAGES)}"
        )
    return with_torch[0]


def _candidates() -> Iterator[str]:
    """Yields the active environment's Python, Passlens's own, and those on the PATH. The working folder has none."""
    active = [f"{prefix}/bin" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (prefix := os.environ.get(name))]
    yield from _pythons_in(active)
    yield sys.executable
    yield from _pythons_in(os.get_exec_path())


def _pythons_in(folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        if Path(folder).is_absolute() and (found := shutil.which("python3", path=folder)):
            yield found


def _examine(path: str) -> TorchPython:
    with (
        temporary.folder() as folder,
        contextlib.closing(ScriptProcess(path, "passlens.pytorch.scripts.packages", folder)) as process,
    ):
        return TorchPython(path, process.call("versions", names=PACKAGES))
