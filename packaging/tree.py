"""Builds the tree that both installers hold: a launcher, and a Python with Passlens and all that it imports."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

FILES = Path(__file__).with_name("files")
PYTHON = "3.12"
PREFIX = "/opt/passlens"
SITE = f"python/lib/python{PYTHON}/site-packages"

_UNUSED_OF_PYTHON = [
    *("conda-meta", "include", "share", "man", "sbin", "ssl", "*compiler_compat", "*-conda*-linux-gnu"),
    *("lib/*.a", "lib/*.sh", "lib/cmake", "lib/pkgconfig", "lib/terminfo", "lib/icu", "lib/libpython*"),
    *("lib/*tcl*", "lib/tk*", "lib/libtk*", "lib/tdbc*", "lib/thread*", "lib/*sqlite*", "lib/libicu*"),
    *(f"lib/python{PYTHON}/{name}" for name in ("config-*", "ensurepip", "idlelib", "lib2to3", "test", "tkinter")),
    *(f"lib/python{PYTHON}/lib-dynload/{name}" for name in ("_sqlite3*", "_test*", "_tkinter*")),
    *(f"lib/lib{name}*" for name in ("readline", "history", "ncurses", "tinfo", "form", "menu", "panel")),
    *(f"lib/python{PYTHON}/lib-dynload/{name}" for name in ("readline*", "_curses*")),
    # GPU runtimes and graphics drivers are built against the system's copies of these, which ours would hide.
    *("lib/libstdc++*", "lib/libgcc_s*", "lib/libgomp*", "lib/libatomic*", "lib/libitm*", "lib/libquadmath*"),
]
_UNUSED_OF_PACKAGES = [
    *("pip", "pip-*", "setuptools*", "wheel", "wheel-*", "pkg_resources", "_distutils_hack", "distutils-*"),
    *("triton/_C/libproton.so", "triton/instrumentation", "triton/backends/*/include"),
    *("triton/backends/nvidia/lib/cupti/*[!2]", "triton/backends/nvidia/bin/cuobjdump"),  # but libcupti.so.12 stays
    *("ziglang/lib/libc*", "ziglang/lib/libtsan", "ziglang/lib/libunwind", "ziglang/lib/docs"),
    *("PySide6/Qt/qml", "PySide6/Qt/translations", "PySide6/Qt/metatypes", "PySide6/Qt/libexec"),
    *(f"PySide6/{name}" for name in ("assistant", "designer", "linguist", "lrelease", "lupdate", "qml*", "svgtoqml")),
    *(f"PySide6/**/*{name}*.so*" for name in ("Qml", "qml", "Quick", "Designer", "Labs", "WaylandCompositor")),
    *(f"PySide6/Qt/plugins/{name}" for name in ("designer", "egldeviceintegrations", "sqldrivers", "*-server")),
    *("onnxruntime/capi/libonnxruntime.so*", "numpy/**/tests", "pyqtgraph/examples"),
    *("**/*.pyx", "**/*.pxd", "passlens-*/direct_url.json", "**/__pycache__"),
]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def create_python(tree: Path) -> Path:
    """Installs conda-forge's Python, which finds its files relative to its executable, so the tree can be moved."""
    run(
        *("micromamba", "create", "--quiet", "--yes", "--always-copy", "--override-channels", "-c", "conda-forge"),
        *("--prefix", tree / "python", "--relocate-prefix", f"{PREFIX}/python", f"python={PYTHON}", "pip"),
    )
    return tree / "python/bin/python3"


def install(python: Path, wheel: Path) -> None:
    run(
        python,
        "-I",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--root-user-action=ignore",
        "--only-binary=:all:",
        "--no-warn-script-location",
        wheel,
    )


def finish(tree: Path) -> None:
    """Drops what Passlens never loads, which is half of the bytes, and adds the launcher."""
    python, site = tree / "python", tree / SITE
    unused = [path for pattern in _UNUSED_OF_PYTHON for path in python.glob(pattern)]
    unused += [path for pattern in _UNUSED_OF_PACKAGES for path in site.glob(pattern)]
    unused += [path for path in (python / "bin").iterdir() if path.name not in ("python3", f"python{PYTHON}")]
    for path in [*unused, *python.rglob("__pycache__")]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    run("strip", "--strip-unneeded", site / "triton/_C/libtriton.so", python / f"bin/python{PYTHON}")
    shutil.copy(FILES / "sitecustomize.py", site)
    (tree / "bin").mkdir()
    shutil.copy(FILES / "passlens", tree / "bin")
    # Users cannot write here, and importing is part of a cold compile. This bytecode survives a copy.
    run(
        *(python / "bin/python3", "-I", "-B", "-m", "compileall", "-q", "-f", "--invalidation-mode", "unchecked-hash"),
        *("-x", "/ziglang/lib/|/PySide6/scripts/", "-s", tree, "-p", PREFIX, site.parent),
    )
    run("chmod", "-R", "u+w,go-w,a+rX", tree)


def glibc_needed(tree: Path) -> str:
    """Returns the oldest glibc that every wheel in the tree accepts."""
    wheels = (re.findall(r"manylinux_2_(\d+)", path.read_text()) for path in (tree / SITE).glob("*.dist-info/WHEEL"))
    return f"2.{max(min(map(int, minors)) for minors in wheels if minors)}"
