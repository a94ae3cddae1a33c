"""The regression tutorial, run from its own text."""

import json
import os
import re
import subprocess
import sys

from tests.support.graphs import Model
from tests.support.paths import ROOT


def save_feed_forward(path):
    """Saves a small stand-in for the sample, whose many kernels would take several times as long."""
    m = Model()
    m.save(path, m.linear(m.input(13, 96), 96, 384))


def test_the_tutorial_finds_the_bloated_list_and_trims_it(tmp_path):
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/regressions.md").read_text(), re.DOTALL)
    (sample,) = re.findall(r"model=(\S+)", steps[0])
    assert (ROOT / sample).is_file()
    (tmp_path / sample).parent.mkdir(parents=True)
    save_feed_forward(tmp_path / sample)
    script = 'passlens() { "$PYTHON" -m passlens_app "$@"; }\n' + "".join(steps)
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    grew = re.search(
        r"longer: .*the quick-tune list grew from (\d+) to (\d+) configs; \w+ of the new ones", done.stdout
    )
    shrank = re.search(r"shorter: .*the quick-tune list shrank from (\d+) to (\d+) config", done.stdout)
    assert grew, done.stdout
    assert shrank, done.stdout
    assert int(grew[1]) < int(grew[2]) == int(shrank[1]) > int(shrank[2])
    assert "a regression" in done.stdout
    lists = json.loads((tmp_path / "trimmed.json").read_text())["lists"]
    assert all(len(configs) <= 4 for classes in lists.values() for configs in classes.values())
