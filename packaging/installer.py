"""Writes the .deb, the relocatable .tar.gz, the wheel and the sdist to dist/. `make installer` runs it."""

from __future__ import annotations

import argparse
import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import notices
import tree
from tree import FILES, PREFIX, run

ROOT = Path(__file__).resolve().parents[1]
BUILD, DIST = ROOT / "build/installer", ROOT / "dist"
VERSION = runpy.run_path(str(ROOT / "compiler/passlens/version.py"))["__version__"]
DEB = DIST / f"passlens_{VERSION}_amd64.deb"
TARBALL = DIST / f"passlens-{VERSION}-linux-x86_64.tar.gz"
WHEEL = DIST / f"passlens-{VERSION}-py3-none-any.whl"
MAX_DEB_BYTES = 300_000_000
_TOOLS = {"micromamba": "conda-forge's micromamba", "dpkg-deb": "dpkg", "strip": "binutils"}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("The installer is built on x86-64 Linux, for x86-64 Linux.")
    if missing := [package for tool, package in _TOOLS.items() if not shutil.which(tool)]:
        sys.exit(f"Building the installer needs {' and '.join(missing)}. Install that, then try again.")
    os.umask(0o022)
    shutil.rmtree(BUILD, ignore_errors=True)
    package = BUILD / "package"
    home = package / PREFIX.lstrip("/")
    home.mkdir(parents=True)

    print("Building the sdist, and the wheel from it", flush=True)
    run(sys.executable, "-m", "build", "--quiet", "--outdir", DIST, ROOT)
    print("Installing Python and the dependencies", flush=True)
    tree.install(tree.create_python(home), WHEEL)
    (home / "THIRD-PARTY-NOTICES.txt").write_text(notices.gather(home))
    for name in ("LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        shutil.copy(ROOT / name, home)
    shutil.copytree(ROOT / "docs", home / "docs")
    tree.finish(home)

    print("Compressing", flush=True)
    run("tar", "--create", "--gzip", "--owner=0", "--group=0", "--file", TARBALL, "-C", home.parent, home.name)
    _add_desktop_files(package)
    _add_control(package, tree.glibc_needed(home))
    run("dpkg-deb", "--build", "--root-owner-group", "-Zzstd", "-z12", package, DEB)
    for path in sorted(DIST.glob(f"passlens?{VERSION}*")):
        print(f"{path.stat().st_size / 1e6:7.1f} MB  {path.relative_to(ROOT)}")
    if DEB.stat().st_size > MAX_DEB_BYTES:
        sys.exit(f"The .deb is over {MAX_DEB_BYTES / 1e6:.0f} MB. See what has grown in {home}.")


def _add_desktop_files(package: Path) -> None:
    """Adds the menu entry, file types and icon. The desktop watches their folders, so no install script is needed."""
    copies = {
        "share/applications/passlens.desktop": FILES / "passlens.desktop",
        "share/mime/packages/passlens.xml": FILES / "passlens.xml",
        "share/icons/hicolor/scalable/apps/passlens.svg": ROOT / "resources/passlens_resources/icons/passlens.svg",
        "share/doc/passlens/copyright": ROOT / "LICENSE",
    }
    links = {"bin/passlens": "bin/passlens", "share/doc/passlens/THIRD-PARTY-NOTICES.txt": "THIRD-PARTY-NOTICES.txt"}
    for name in copies | links:
        (package / "usr" / name).parent.mkdir(parents=True, exist_ok=True)
    for name, source in copies.items():
        shutil.copyfile(source, package / "usr" / name)
    for name, target in links.items():
        (package / "usr" / name).symlink_to(f"{PREFIX}/{target}")


def _add_control(package: Path, glibc: str) -> None:
    desktop = runpy.run_path(str(ROOT / "app/passlens_app/desktop.py"))
    control = (
        (FILES / "control")
        .read_text()
        .format(
            version=VERSION,
            kibibytes=subprocess.check_output(["du", "-sk", package], text=True).split()[0],
            glibc=glibc,
            qt_packages=", ".join((desktop["_ALWAYS"] | desktop["_FOR_X11"]).values()),
        )
    )
    (package / "DEBIAN").mkdir()
    (package / "DEBIAN/control").write_text(control)


if __name__ == "__main__":
    main()
