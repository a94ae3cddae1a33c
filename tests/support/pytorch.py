"""Finds the Python in which the tests run PyTorch, and makes tiny models with it."""

import os
import subprocess
from pathlib import Path

import pytest

from passlens.errors import CompilerError
from passlens.pytorch.python import PACKAGES, find_python


def python_or_skip():
    """Returns the Python that Passlens would find. Without one the test is skipped, or fails if it is required."""
    try:
        return find_python(None, PACKAGES).path
    except CompilerError as error:
        if os.environ.get("PASSLENS_REQUIRE_TORCH"):
            raise
        pytest.skip(str(error))


def make_models(python, folder):
    subprocess.run([python, Path(__file__).with_name("tiny_torch_models.py"), folder], check=True)
    return folder
