import pytest

from tests.support.stand_ins.harness import STAND_INS, build_library, scenario_environment, scenario_runner


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    build_library(STAND_INS / "cuda.c", "nvidia", folder / "libcuda.so.1")
    return folder


@pytest.fixture
def scenario(driver_folder, tmp_path):
    environment = scenario_environment(driver_folder, tmp_path, LD_LIBRARY_PATH=driver_folder)
    return scenario_runner(STAND_INS / "cuda_scenarios.py", environment)
