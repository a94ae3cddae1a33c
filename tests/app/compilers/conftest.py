import pytest

from passlens_app.opening import open_runs


@pytest.fixture
def read(tmp_path):
    def runs(contents, progress=None):
        (tmp_path / "run.log").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return open_runs([tmp_path / "run.log"], progress).runs

    return runs
