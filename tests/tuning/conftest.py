"""Fixtures that the tests of tuning share."""

import pytest

from passlens.tuning import shared_processes
from passlens.tuning.bench import Bench
from tests.support.graphs import Model


@pytest.fixture(scope="session")
def dense():
    """A model with a matmul large enough to have several configs and a small softmax, and its inputs."""
    m = Model()
    return m.proto(m.Softmax(m.Relu(m.linear(m.input(48, 96), 96, 128)))), m.feeds


@pytest.fixture
def candidates_take(monkeypatch):
    """Replaces the candidates' times by a function of the kernel and the config. The candidates still run."""
    call = Bench.call

    def set_times(microseconds):
        def with_set_times(bench, method, *arguments):
            answer = call(bench, method, *arguments)
            if method != "time":
                return answer
            kernel = bench._problem[0]
            return {
                config: [[microseconds(kernel, config)] * len(samples) for samples in rounds]
                for config, rounds in answer.items()
            }

        monkeypatch.setattr(Bench, "call", with_set_times)

    return set_times


@pytest.fixture
def fresh_helpers():
    """Makes the test start its own builders and device process, and leaves none behind."""
    shared_processes.stop()
    yield
    shared_processes.stop()
