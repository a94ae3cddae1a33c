"""What this machine can do, and how to mend what it cannot."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from dataclasses import dataclass

from passlens.driver.compile import versions
from passlens.errors import Error
from passlens.profile import units

# The shared libraries that Qt loads, with their Debian and Ubuntu packages.
QT_LIBRARIES = {
    "libGL.so.1": "libgl1",
    "libEGL.so.1": "libegl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libfontconfig.so.1": "libfontconfig1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-shape.so.0": "libxcb-shape0",
}


@dataclass
class Check:
    name: str
    ok: bool
    detail: str  # what was found, or the cause and the remedy
    target: str | None = None  # the target that this makes available


@dataclass
class Diagnosis:
    auto: str | None  # the target that `auto` takes
    checks: list[Check]
    versions: dict[str, str]


def diagnose() -> Diagnosis:
    devices = [_device("NVIDIA GPU", "cuda"), _device("CPU", "cpu")]
    auto = next((check.target for check in devices if check.ok), None)
    return Diagnosis(auto, [*devices, _triton(), _window()], versions())


def missing_qt_packages() -> list[str]:
    missing = []
    for library, package in QT_LIBRARIES.items():
        try:
            ctypes.CDLL(library)
        except OSError:
            missing.append(package)
    return missing


def has_display() -> bool:
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))


def _device(name: str, target_name: str) -> Check:
    from passlens.codegen.c.toolchain import zig_path
    from passlens.runtime.targets import find_target

    try:
        target = find_target(target_name)
        if not target.arch.is_gpu:
            zig_path()
    except Error as error:
        return Check(name, False, str(error))
    hardware = target.hardware
    width = units.counted(target.arch.units, "multiprocessor" if target.arch.is_gpu else "thread")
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
        "GPU compiler", True, "Triton builds for any GPU target here, and interprets its kernels", "interpreter"
    )


def _window() -> Check:
    if not all(map(importlib.util.find_spec, ("PySide6", "pyqtgraph"))):
        return Check("Window", False, "Qt is missing. Run: pip install PySide6-Essentials pyqtgraph")
    if missing := missing_qt_packages():
        return Check("Window", False, f"Qt lacks system libraries. Run: sudo apt-get install {' '.join(missing)}")
    if not has_display():
        return Check("Window", False, "There is no display. Use the commands, or connect with ssh -X.")
    return Check("Window", True, "Qt and a display are here")
