"""Saved programs that have host segments."""

import sys

import numpy as np
import pytest

import passlens
from passlens.runtime.saved import container
from passlens_app.terminal.programs import summarise_program
from tests.support.graphs import Model


def rows(count):
    """Returns inputs in which `count` rows are positive."""
    return {"x": np.where(np.arange(6)[:, None] < count, 1.0, -1.0).astype(np.float32) * np.ones((6, 32), np.float32)}


def test_the_compiled_specialisations_are_saved_and_another_is_refused(tmp_path, monkeypatch):
    m = Model()
    x = m.input(6, 32, name="x")
    count = m.ReduceSum(m.Cast(m.Greater(m.ReduceMax(x, axes=[1]), np.float32(0)), to=7), keepdims=0)
    kept = m.Gather(m.linear(x, 32, 32), m.Range(0, count, 1))  # nothing shows a bound, so it is not padded
    program = passlens.compile(m.proto(m.linear(kept, 32, 16)), "cpu", "eager", inputs=rows(2))
    expected = {count: program.run(rows(count)) for count in (2, 5)}
    program.save(path := tmp_path / "m.plx")

    loaded = passlens.load(path)
    for count, outputs in expected.items():
        np.testing.assert_equal(loaded.run(rows(count)), outputs)
    with pytest.raises(
        passlens.Error, match=r"would have to be compiled for \w+ \[3, 32\], which a saved program cannot"
    ):
        loaded.run(rows(3))
    np.testing.assert_equal(loaded.run(rows(2)), expected[2])

    summary = summarise_program(container.read(path))
    assert [segment["engine"] for segment in summary["sizes"][0]["segments"]] == ["passlens", "onnxruntime", "passlens"]
    assert summary["needs_onnxruntime"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(passlens.Error, match="pip install onnxruntime"):
        passlens.load(path)


def test_a_model_that_is_all_on_the_host_needs_no_device(tmp_path):
    m = Model()
    passlens.compile(m.proto(m.NonZero(m.input(6, 32, name="x"))), "cuda:sm_90", "eager").save(tmp_path / "m.plx")
    (found,) = passlens.load(tmp_path / "m.plx").run(rows(6)).values()
    np.testing.assert_array_equal(found, np.nonzero(rows(6)["x"]))
