import pytest

from passlens.tuning import shared_processes
from passlens.tuning.bench import Bench
from tests.support.graphs import Model


@pytest.fixture(scope="session")
def dense():
    """A product large enough to have several configs, and a small softmax."""
    m = Model()
    return m.proto(m.Softmax(m.Relu(m.linear(m.input(48, 96), 96, 128)))), m.feeds


@pytest.fixture
def candidates_take(monkeypatch):
    """Candidates still run, but their microseconds come from a function of the kernel and the config."""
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
    """The test starts its own builders and device process, and leaves none behind."""
    shared_processes.stop()
    yield
    shared_processes.stop()
