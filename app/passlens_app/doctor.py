"""Checks this machine's devices and compilers, and says how to fix what is missing."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlens.compilers import choice
from passlens.errors import Error
from passlens.profile.text import units
from passlens.pytorch.python import PACKAGES, find_python
from passlens_app.desktop import check_qt, has_display


@dataclass
class Check:
    name: str
    ok: bool
    detail: str  # what was found, or the cause and the remedy
    target: str | None = None  # the target that this makes available


@dataclass
class CompilerCheck:
    name: str  # as --compiler takes it
    path: str | None  # as --compiler-path was given it
    ok: bool
    detail: str  # its version, or the cause and the remedy


@dataclass
class Diagnosis:
    auto: str | None  # the target that `auto` selects
    checks: list[Check]
    versions: dict[str, str]
    compilers: list[CompilerCheck]


def diagnose(compiler_paths: Sequence[str] = (), torch_python: str | None = None) -> Diagnosis:
    from passlens.driver.compile import versions

    devices = [_device("AMD GPU", "hip"), _device("NVIDIA GPU", "cuda"), _device("CPU", "cpu")]
    auto = next((check.target for check in devices if check.ok), None)
    checks = [*devices, _triton(), _pytorch(torch_python), _window()]
    return Diagnosis(auto, checks, versions(), list(_compilers(compiler_paths, torch_python)))


def _compilers(paths: Sequence[str], torch_python: str | None) -> Iterator[CompilerCheck]:
    places = [*((name, None) for name in choice.NAMES), *((choice.likely_owner(path), path) for path in paths)]
    for name, path in places:
        try:
            found = choice.compiler_named(name, torch_python if name == choice.TORCH else path).find()
        except Error as error:
            yield CompilerCheck(name, path, False, str(error))
            continue
        for full_name in (name, *(f"{name}:{provider}" for provider in found.providers)):
            yield CompilerCheck(full_name, path, True, ", ".join(filter(None, [found.version, found.path])))
    yield CompilerCheck("tensorrt", None, False, "Passlens does not run it. Open a log of trtexec.")


def _device(name: str, target_name: str) -> Check:
    from passlens.platforms import back_end_of
    from passlens.runtime.targets import find_target

    try:
        target = find_target(target_name)
        back_end = back_end_of(target.arch)
        back_end.check_tools()
    except Error as error:
        return Check(name, False, str(error))
    hardware = target.hardware
    width = units.counted(target.arch.units, back_end.unit)
    details = [
        hardware.device,
        target.arch.name,
        width,
        hardware.memory_bytes and units.size(hardware.memory_bytes),
        hardware.driver,
    ]
    return Check(name, True, ", ".join(str(detail) for detail in details if detail), target.name)


def _triton() -> Check:
    if importlib.util.find_spec("triton") is None:
        return Check("GPU compiler", False, "Triton is missing. Run: pip install triton==3.6.0")
    return Check(
        "GPU compiler", True, "Triton can build for any GPU target, and run kernels in its interpreter", "interpreter"
    )


def _pytorch(given: str | None) -> Check:
    try:
        python = find_python(given, PACKAGES)
    except Error as error:
        return Check("PyTorch models", False, str(error))
    versions = ", ".join(f"{name} {version}" for name, version in python.versions.items())
    return Check("PyTorch models", True, f"{versions}, in {python.path}")


def _window() -> Check:
    problem = check_qt() or (
        None if has_display() else "There is no display. Use the commands, or connect with ssh -X."
    )
    return Check("Window", problem is None, problem or "Qt and a display are available")
