import os

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime before Passlens
pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """For tests that compile the same graphs in several ways, so that a kernel which they share is built once."""
    return tmp_path_factory.mktemp("cache")
