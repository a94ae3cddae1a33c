"""Options: one declaration serves Python, the commands and the worker."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.flags.declaration import Several
from passlens.options import Options
from passlens_app import cli
from passlens_app.cli import profiling
from passlens_app.jobs.job import Job
from passlens_app.jobs.request import Request


@pytest.fixture
def jobs_of(monkeypatch):
    """Returns a function that gives the jobs which a command line asks for."""

    def parse(command):
        asked = []
        monkeypatch.setattr(profiling, "_run", lambda jobs_by_model, *_: asked.extend(jobs_by_model))
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main(shlex.split(command)[1:])
        return [job for jobs in asked for job in jobs]

    return parse


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"jobs": "2"}, "jobs cannot be '2'. It must be a whole number from 1"),
        ({"threads": 10**9}, "from 1 to 4,096"),
        ({"skip_pass": ["x"]}, "no option 'skip_pass'. Did you mean skip_passes?"),
        ({"input_dims": [1]}, "input_dims cannot be [1]. It must be a dict"),
        ({"input_dims": {"x": 3}}, "a list of whole numbers"),
        ({"dim_params": {"n": -1}}, "0 or more"),
        ({"dim_params": {"n": 1.5}}, "a whole number"),
        ({"pins": {"matmul": 4}}, "pins cannot be"),
        ({"tuning_budget": "5"}, "a number of seconds"),
        ({"tuning_budget": 10**400}, "a number of seconds"),
        ({"deterministic": "no"}, "True or False"),
        ({"cache": 7}, "It must be a path"),
        ({"target": 0}, "target cannot be 0"),
        ({"skip_passes": 3}, "a list"),
    ],
)
def test_a_bad_keyword_is_named_before_the_model_is_opened(keywords, message):
    with pytest.raises(passlens.Error, match=re.escape(message)):
        passlens.compile("absent.onnx", **keywords)


def test_values_are_made_canonical():
    loose = Options(" CPU", "0", jobs=np.int64(2), skip_passes="fuse_attention", cache=Path("c"), pins=None)
    assert loose == Options("cpu", "eager", jobs=2, skip_passes=("fuse_attention",), cache="c")
    assert Options(**loose.to_dict()) == loose


def test_a_job_survives_its_command_and_its_line(jobs_of):
    values = {"input_dims": {"a=b c": (2, 3), "scalar": ()}, "dim_params": {"past + 1": 0}, "opt_level": 0}
    values |= {"pins": {"matmul": "v1:m=16,n=16"}, "tuning_budget": 0.1234567891, "deterministic": True}
    values |= {"input_values": {"scales": (0.667, 1, -8e-9), "seed=": (2**63 - 1,)}}
    job = Job.of("./-it's.onnx", values | {"tolerance": 1e-7, "inputs_file": "-$x.npz"})
    assert jobs_of(job.command()) == [job]
    assert Job.from_line(job.to_line()) == job
    assert Job.of_run(job.new_run()) == job.with_values({"inputs_file": Path("-$x.npz").absolute()})
    assert job.input_files() == {"model": Path("-it's.onnx"), "inputs_file": Path("-$x.npz")}


def test_a_sweep_runs_a_grid_and_a_single_value_means_what_it_does_elsewhere(jobs_of):
    flags = "--dim-param batch=1,8 --dim-param seq=7 --input-dim x=1,3 --precision fp16,bf16 --modes max,eager"
    jobs = jobs_of(f"passlens sweep m.onnx {flags}")
    assert [(job.options.precision, job.options.dim_params["batch"], job.options.mode) for job in jobs] == [
        (precision, batch, mode) for precision in ("fp16", "bf16") for batch in (1, 8) for mode in ("eager", "max")
    ]
    assert all(job.options.input_dims == {"x": (1, 3)} and job.options.dim_params["seq"] == 7 for job in jobs)
    assert [job.checks.time_reference for job in jobs] == [False, True] * 4
    last_counts = jobs_of("passlens sweep m.onnx --precision fp16 --precision bf16")
    assert {job.options.precision for job in last_counts} == {"bf16"}

    request = Request("m.onnx", {"dim_params": Several([{"n": 1}, {"n": 2}]), "precision": Several(["fp16", "tf32"])})
    assert sorted(map(Job.command, jobs_of(request.sweep_command()))) == sorted(map(Job.command, request.sweep))
