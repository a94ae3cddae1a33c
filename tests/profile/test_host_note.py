"""The sentence that stands beside the latency of a model with host segments."""

import pytest

from passlens.profile.record import Engine, Segment
from passlens.profile.text.segment_notes import host_note
from tests.support import records


@pytest.mark.parametrize(("host_us", "words"), [(4.0, ": of its 5.00 µs"), (6.0, ": timed apart from its 5.00 µs")])
def test_host_time_is_called_a_part_of_the_latency_only_if_it_fits(host_us, words):
    run = records.run(records.problem("p", {"h": 5.0}))
    run.segments = [Segment(Engine.ONNX_RUNTIME, ["a"], time_us=host_us)]
    assert words in host_note(run)
