"""A missing GPU is reported, since it takes the `cuda` case out of every test of kernels."""

import os
import subprocess
import sys

import pytest

from tests.support.harness import NO_GPU, Case, check
from tests.support.paths import ROOT


@pytest.mark.skipif(NO_GPU is not None, reason=f"every `cuda` case is left out. {NO_GPU}")
def test_kernels_run_on_an_nvidia_gpu():
    run = check(Case(lambda m: m.Relu(m.input(5, 7))), "cuda")
    assert run.target.startswith("cuda")


def test_a_missing_gpu_is_an_error_where_one_is_required():
    environment = os.environ | {"PASSLENS_REQUIRE_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", "import tests.support.harness"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode != 0
    assert "PASSLENS_REQUIRE_GPU is set, but the tests cannot use a GPU" in done.stderr
