"""Settings and fixtures that all tests share."""

import os
import subprocess
import sys

import pytest

from passlens.pytorch import store
from passlens_app import cli
from tests.support import pytorch
from tests.support.graphs import Model
from tests.support.stand_ins.harness import STAND_INS, build_library, scenario_environment, scenario_runner

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime before Passlens
pytest.register_assert_rewrite("tests.support.harness", "tests.support.releases")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache folder for a test module, so that a kernel which its tests share is built once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def passlens_command():
    def run(*words, **options):
        command = [sys.executable, "-m", "passlens_app", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The path of a model with two kernels and a symbolic dimension `rows`."""
    m = Model()
    y = m.Softmax(m.Relu(m.linear(m.input(5, 24, name="x", declared=["rows", 24]), 24, 10)))
    return m.save(tmp_path_factory.mktemp("models") / "small model.onnx", y)


@pytest.fixture(scope="session")
def torch_python():
    """The path of a Python that has PyTorch, onnxscript and transformers. Passlens finds it without being told."""
    return pytorch.python_or_skip()


@pytest.fixture(scope="session")
def torch_models(torch_python, tmp_path_factory):
    """A folder with the models of tiny_torch_models.py."""
    return pytorch.make_models(torch_python, tmp_path_factory.mktemp("torch"))


@pytest.fixture(scope="module", autouse=True)
def _no_exports_left():
    """A module's tests share their exports of PyTorch models, and leave no process or file to the next."""
    yield
    store.clear()


@pytest.fixture(scope="session")
def cuda_driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    build_library(STAND_INS / "cuda.c", "nvidia", folder / "libcuda.so.1")
    return folder


@pytest.fixture
def cuda_scenario(cuda_driver_folder, tmp_path):
    """Runs a function of cuda_scenarios.py in a new process, against the stand-in for the CUDA driver."""
    environment = scenario_environment(cuda_driver_folder, tmp_path, LD_LIBRARY_PATH=cuda_driver_folder)
    return scenario_runner(STAND_INS / "cuda_scenarios.py", environment)


@pytest.fixture
def command(capsys):
    """Runs a command in this process, which keeps its builders. Returns the exit status, stdout and stderr."""

    def run(*words):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(map(str, words)))
        return ending.value.code, *capsys.readouterr()

    return run
