"""The latency comes before the verdict, a sweep computes its reference once, and an empty check is an error."""

import json

import numpy as np
import pytest

from passlens.options import Options
from passlens.profile import file
from passlens.profile.events import Progress, RunBuilder
from passlens.profile.record import MEASURE_LANE, Profile, RunState, Verdict
from passlens_app.cli import main
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from tests.support.graphs import Model


def steps(run):
    return [span.name for span in run.spans if span.lane == MEASURE_LANE]


def test_a_sweep_shows_each_latency_first_and_computes_the_reference_once(tmp_path, capsys):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.Mul(m.input(4, 4), 0.8125))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            ["sweep", model, "--modes", "eager", "--repeat", "2", "--target", "cpu", "-o", str(tmp_path / "p.passlens")]
        )
    assert capsys.readouterr().err.count("not yet verified") == 2
    first, second = file.load(tmp_path / "p.passlens").runs
    assert steps(first)[2:] == [
        "time_model",
        "time_kernels",
        "time_with_copies",
        "verify",
        "compute_reference",
        "compare",
    ]
    assert steps(second)[2:8] == [
        "time_model",
        "time_kernels",
        "time_with_copies",
        "verify",
        "compare",
        "time_onnx_runtime",
    ]
    assert second.verification.status is Verdict.PASSED
    assert min(span.start for span in first.spans if span.lane == MEASURE_LANE) >= first.compile_s


def test_cancel_ends_the_reference_and_keeps_the_latency(tmp_path):
    m = Model()
    job = Job(m.save(tmp_path / "m.onnx", m.Neg(m.input(4, 5))), Options("cpu", "eager"))
    worker, builder = WorkerRun(job), RunBuilder(Profile(), job.new_run())
    for event in worker.events():
        builder.apply(event)
        if isinstance(event, Progress) and "computing the reference" in event.activity:
            worker.cancel()
    assert builder.run.state is RunState.CANCELLED
    assert builder.run.latency_us > 0
    assert all(span.end is not None for span in builder.run.spans)


def test_a_check_of_nothing_but_nan_is_an_error(tmp_path, capsys):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.Neg(m.input(4)))
    np.savez(tmp_path / "nan.npz", x0=np.full(4, np.nan, np.float32))
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["profile", model, "--mode", "eager", "--target", "cpu", "--inputs", str(tmp_path / "nan.npz"), "--json"])
    printed = capsys.readouterr()
    assert "Nothing was verified" in printed.err
    assert json.loads(printed.out)["runs"][0]["verification"]["empty"]
