from pathlib import Path

import pytest

from stand_ins import build_library, scenario_environment, scenario_runner

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    build_library(HERE / "stand_in.c", "nvidia", folder / "libcuda.so.1")
    return folder


@pytest.fixture
def scenario(driver_folder, tmp_path):
    environment = scenario_environment(driver_folder, tmp_path, LD_LIBRARY_PATH=driver_folder)
    return scenario_runner(HERE / "cuda_scenarios.py", environment)
