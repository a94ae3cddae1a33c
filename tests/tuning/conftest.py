import pytest

from graphs import Model
from passlens.tuning import helpers


@pytest.fixture(scope="session")
def dense():
    """A product large enough to have several configs, and a small softmax."""
    m = Model()
    return m.proto(m.Softmax(m.Relu(m.linear(m.input(48, 96), 96, 128)))), m.feeds


@pytest.fixture
def fresh_helpers():
    """The test starts its own builders and device process, and leaves none behind."""
    helpers.stop()
    yield
    helpers.stop()
