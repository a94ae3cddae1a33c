import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from passlens.processes import child_environment
from stand_ins import build_library

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    build_library(HERE / "stand_in.c", "nvidia", folder / "libcuda.so.1")
    return folder


@pytest.fixture
def scenario(driver_folder, tmp_path):
    """Runs a function of cuda_scenarios.py. The tests share one binary cache, so that each kernel is built once."""
    own = {"LD_LIBRARY_PATH": driver_folder, "STAND_IN_LOG": tmp_path / "log", "KERNELS": driver_folder / "kernels"}
    environment = child_environment() | own | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def run(*words, **variables):
        command = [sys.executable, HERE / "cuda_scenarios.py", *words]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
