"""Installs with pip, and runs from outside the checkout."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata

from installer import ROOT, VERSION, WHEEL

LINUX_ONLY = {"triton", "cuda-bindings", "hip-python", "ziglang"}


@pytest.fixture(scope="module")
def run():
    """Runs a program of a new virtual environment."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "venv", Path(folder, "venv")], check=True, env=environment)

        def run(program, *words):
            command = [Path(folder, "venv/bin", program), *words]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout.strip()

        yield run


@pytest.mark.parametrize("source", [str(WHEEL), f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_profiles_a_sample_and_draws_the_window(run, source):
    run("pip", "uninstall", "--yes", "passlens")
    run("pip", "install", "--no-compile", source)
    sample = run("python", "-c", "from passlens_app import resources; print(resources.samples()[0])")
    assert "site-packages" in sample
    pages = run("python", "-c", "from passlens_app.presentation import manual; print(*manual.pages(), sep='\\n')")
    assert all("site-packages" in page and Path(page).is_file() for page in pages.split("\n"))
    (profile,) = json.loads(run("passlens", "profile", sample, "--target", "cpu", "--json", "-o", "run.passlens"))[
        "runs"
    ]
    assert (profile["mode"], profile["verification"]["status"]) == ("balanced", "passed")
    run("passlens", "window", "run.passlens", "--screenshot", "window.png")


def test_a_profile_opens_without_the_packages_that_only_linux_has(run):
    run("pip", "install", "--no-compile", WHEEL)
    run("pip", "uninstall", "--yes", *LINUX_ONLY)
    example = run("python", "-c", "from passlens_app import resources; print(resources.examples()[0])")
    assert json.loads(run("passlens", "show", example, "--json"))["runs"]
    run("passlens", "window", example, "--screenshot", "window.png")


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_are_not_asked_for_those_packages(platform):
    with zipfile.ZipFile(WHEEL) as wheel:
        needs = Metadata.from_email(wheel.read(f"passlens-{VERSION}.dist-info/METADATA")).requires_dist
    assert {need.name for need in needs} > LINUX_ONLY
    asked = {need.name for need in needs if not need.marker or need.marker.evaluate({"sys_platform": platform})}
    assert "numpy" in asked and not asked & LINUX_ONLY
