"""Every script and benchmark still starts, so that a move or a rename in Passlens cannot break one unnoticed."""

import subprocess
import sys

import pytest

from tests.support.paths import ROOT

# The exporters are left out: they need PyTorch, and import nothing of Passlens.
PROGRAMS = [
    path.relative_to(ROOT).as_posix()
    for folder in ("scripts", "benchmarks", "packaging")
    for path in sorted((ROOT / folder).glob("*.py"))
    if '__name__ == "__main__"' in path.read_text() and not path.name.startswith("export_")
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_imports_and_has_a_help_text(program, tmp_path):
    assert '"--help"' in (source := (ROOT / program).read_text()) or "parse_args" in source, "--help would run it"
    done = subprocess.run([sys.executable, ROOT / program, "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout != "") == (0, True), done.stderr
