"""Every test graph, in every mode, on every target that this machine has."""

import pytest

from cases import CASES
from harness import MODES, TARGETS, check
from passlens.passes import pipeline

RUNS = [(name, precision) for name, case in CASES.items() for precision in case.precisions]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "precision"), RUNS)
def test_graph(name, precision, target, mode):
    check(CASES[name], target, mode, precision)


@pytest.mark.parametrize(("name", "precision"), RUNS)
def test_no_result_depends_on_the_optimise_stage(name, precision, monkeypatch):
    monkeypatch.setattr(pipeline, "OPTIMISE", [])
    monkeypatch.setattr(CASES[name], "kernels", None)
    check(CASES[name], "cpu", "eager", precision)
