"""Checks whether this machine can show the window. Run as a module, it prints the system packages that Qt lacks."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys

# The shared libraries that Qt loads, with their Debian and Ubuntu packages.
_ALWAYS = {
    "libGL.so.1": "libgl1",
    "libEGL.so.1": "libegl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libfontconfig.so.1": "libfontconfig1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libxkbcommon.so.0": "libxkbcommon0",
}
_FOR_X11 = {
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-shape.so.0": "libxcb-shape0",
}


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))


def missing_packages(x11: bool) -> list[str]:
    missing = []
    for library, package in (_ALWAYS | _FOR_X11 if x11 else _ALWAYS).items() if sys.platform == "linux" else ():
        try:
            ctypes.CDLL(library)
        except OSError:
            missing.append(package)
    return missing


def check_qt() -> str | None:
    """Returns why Qt cannot start and how to fix that, or None if it can."""
    if importlib.util.find_spec("PySide6") is None:
        return "The window needs Qt, which is missing. Run: pip install PySide6-Essentials"
    platform = os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
    if missing := missing_packages(x11=platform == "xcb"):
        return f"Qt lacks system libraries. Run: sudo apt-get install {' '.join(missing)}"
    return None


if __name__ == "__main__":
    print(*missing_packages(x11=True))
