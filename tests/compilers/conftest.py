"""Fixtures that read logs, drive other compilers, and stand in for migraphx-driver."""

import json
import shlex
import sys

import pytest

from passlens.compilers.choice import compiler_named
from passlens.errors import Error
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens_app.opening import open_runs
from tests.support import migraphx_replay


@pytest.fixture
def read(tmp_path):
    def runs(contents, progress=None):
        (tmp_path / "run.log").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return open_runs([tmp_path / "run.log"], progress).runs

    return runs


@pytest.fixture
def profile():
    """Profiles a model in this process, and returns the run. An error that ends it is stored as its `error`."""

    def run(compiler, model, path=None, checks=None, **options):
        recorder = Recorder(Options(**options))
        try:
            compiler_named(compiler, path and str(path)).profile(
                model, Options(**options), checks or Checks(), recorder
            )
        except Error as error:
            recorder.run.error = str(error)
        return recorder.run

    return run


class Replay:
    def __init__(self, folder, monkeypatch):
        self.path, self._calls, self._monkeypatch = folder / "migraphx-driver", folder / "calls", monkeypatch
        self.path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", migraphx_replay.__file__])} "$@"\n')
        self.path.chmod(0o755)
        self.script()

    def script(self, **script):
        script = {"calls": str(self._calls), "perf": "perf", "verify": "verify-passed", **script}
        self._monkeypatch.setenv("REPLAY", json.dumps(script))

    @property
    def calls(self):
        return [json.loads(line) for line in self._calls.read_text().splitlines()]


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """A migraphx-driver that replays real logs."""
    return Replay(tmp_path, monkeypatch)
