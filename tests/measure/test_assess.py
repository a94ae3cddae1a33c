"""Whatever can be run is timed and verified by the same code."""

import numpy as np
import pytest

from passlens.ir.types import DType, TensorType
from passlens.measure.assess import assess
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import Verdict
from passlens.profile.recorder import Recorder
from tests.support.graphs import Model


class ByNumPy:
    """Another engine, on an operator that Passlens does not compile."""

    def __init__(self, output, function):
        self.inputs = {"x0": TensorType(DType.F32, (4, 3, 3))}
        self._output, self._function = output, function

    def run(self, inputs):
        return {self._output: self._function(inputs["x0"])}

    def time(self, count):
        return [5e5] * count


@pytest.mark.parametrize(("function", "verdict"), [(np.unique, Verdict.PASSED), (np.ravel, Verdict.FAILED)])
def test_another_engine_is_timed_and_then_verified(function, verdict):
    m, events = Model(), []
    y = m.Unique(m.input(4, 3, 3))
    recorder = Recorder(Options(), events.append)
    assess(m.proto(y), ByNumPy(y, function), Options(), Checks(time_reference=False), {}, recorder)
    updates = [event for event in events if isinstance(event, RunUpdated)]
    timed, *_, verified = (update for update in updates if update.latency or update.verification)
    assert timed.latency.median == 5e5
    assert verified.verification.status is verdict
