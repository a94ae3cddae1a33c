"""The device's timestamps of a replay: CUPTI's records, the choice of a replay, and the timeline."""

import ctypes
import json

import pytest

from passlens.errors import DeviceError
from passlens.measure import cupti
from passlens.measure.cupti import Execution
from passlens.measure.timestamps import with_timestamps
from passlens.profile.analysis.traced_replay import traced_replay
from passlens.profile.record import Launch
from passlens.profile.record.inference import TIMESTAMPS
from passlens_app.presentation.inference import inference_timeline
from passlens_app.reports.trace import to_trace
from tests.support import layered
from tests.support.stand_ins.harness import STAND_INS, build_library


def test_records_are_read_as_the_headers_lay_them_out(tmp_path, monkeypatch):
    build_library(STAND_INS / "cupti.c", "nvidia", path := tmp_path / "libcupti.so")
    monkeypatch.setattr(cupti, "library_path", lambda: str(path))
    ran = [Execution(2**60 + 10 * number, 2**60 + 10 * number + 7, f"kernel{number}") for number in range(5)]

    def launch(each):
        ctypes.CDLL(path).add_kernel(each.name.encode(), ctypes.c_uint64(each.start), ctypes.c_uint64(each.end))

    for _ in range(2):
        with cupti.tracing() as executions:
            for each in ran:
                launch(each)
        launch(ran[0])  # tracing has ended
        assert executions == ran


def test_tritons_wheel_has_the_library_and_its_functions():
    library = ctypes.CDLL(cupti.library_path())
    names = "RegisterCallbacks", "Enable", "Disable", "FlushAll", "GetNextRecord"
    assert all(hasattr(library, f"cuptiActivity{name}") for name in names)


def test_a_missing_library_is_a_device_error(monkeypatch):
    monkeypatch.setattr(cupti, "library_path", lambda: "/nowhere/libcupti.so")
    with pytest.raises(DeviceError, match="CUPTI cannot be loaded"), cupti.tracing():
        pass


def replay(start, length):
    return [Execution(start, start + 2000, "a"), Execution(start + 1500, start + length, "b")]


def test_a_quiet_replay_is_chosen_whole():
    lengths = [9000, 5200, 4000, 5000, 20000, 5100]
    executions = [each for number, length in enumerate(lengths, 1) for each in replay(number * 10**6, length)]
    launches = with_timestamps([Launch("a", "p", time_us=1.5), Launch("b", "q")], executions[::-1])
    assert [(x.start_us, x.end_us, x.time_us) for x in launches] == [(0, 2, 1.5), (1.5, 5, None)]


@pytest.mark.parametrize(
    "executions",
    [[], replay(10, 3000)[:1], replay(10, 3000) + replay(9000, 3000)[1:], [Execution(0, 0, name) for name in "ab"]],
)
def test_records_that_are_not_whole_replays_are_refused(executions):
    with pytest.raises(DeviceError, match="not whole replays"):
        with_timestamps([Launch("a", "p"), Launch("b", "q")], executions)


def traced():
    run = layered.run()
    times = [(0, 40), (42, 50), (45, 80), (48, 120), (125, 130), (130, 160), (161, 200)]
    for launch, (start, end) in zip(run.launches, times, strict=True):
        launch.start_us, launch.end_us = start, end
    return run


def test_the_timeline_shows_gaps_and_overlapped_launches():
    found, figure = traced_replay(traced()), inference_timeline(traced())
    assert (found.gaps_us, found.overlapped, found.length_us) == (8, 2, 200)
    tracks = [(x.name, [(round(b.start * 1e6), round(b.end * 1e6)) for b in x.blocks]) for x in figure.tracks]
    assert tracks[0] == ("level 1", [(0, 80), (80, 160), (160, 200)])
    assert tracks[-4:] == [
        ("kernels", [(0, 40), (42, 50), (125, 130), (130, 160), (161, 200)]),
        ("kernels 2", [(45, 80)]),
        ("kernels 3", [(48, 120)]),
        ("gaps", [(40, 42), (120, 125), (160, 161)]),
    ]
    assert figure.title == "Inference timeline, measured: 8.00 µs of gaps, 37.0 µs of overlap in 2 launches"


def test_the_exported_trace_has_the_timestamps():
    events = [each for each in json.loads(to_trace([traced()]))["traceEvents"] if each.get("cat") == "inference"]
    assert {(45, 35), (48, 72)} <= {(each["ts"], each["dur"]) for each in events}
    assert [each["dur"] for each in events if each["name"] == "gap"] == [2, 5, 1]


def test_without_timestamps_the_timeline_says_that_it_is_composed_and_why():
    run = layered.run()
    run.unknown[TIMESTAMPS] = "CUPTI cannot be loaded: /home/ann/venv/site-packages/triton/libcupti.so.12"
    figure = inference_timeline(run)
    assert figure.title.endswith("composed")
    assert "could not be read: CUPTI cannot be loaded: site-packages/triton/libcupti.so.12." in figure.caption
