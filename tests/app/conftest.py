import subprocess
import sys

import pytest

from graphs import Model


@pytest.fixture(scope="session")
def passlens_command():
    def run(*words, **options):
        command = [sys.executable, "-m", "passlens_app", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Two kernels, with a symbolic dimension `rows`."""
    m = Model()
    y = m.Softmax(m.Relu(m.linear(m.input(5, 24, name="x", declared=["rows", 24]), 24, 10)))
    return m.save(tmp_path_factory.mktemp("models") / "small model.onnx", y)
