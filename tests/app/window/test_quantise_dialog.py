"""File > Quantise."""

from pathlib import Path

import pytest

from tests.quantising.models import attention_block, saved


@pytest.fixture
def dialog(window, qtbot, tmp_path):
    assert not window.quantise.action.isEnabled()
    window.files.open(Path(saved(tmp_path, *attention_block())[0]))
    qtbot.waitUntil(window.quantise.action.isEnabled, timeout=60_000)
    window.quantise.action.trigger()
    return window.quantise


def test_it_refuses_cancels_quantises_and_offers_the_sweep(dialog, window, qtbot, tmp_path, monkeypatch):
    dialog.start_button.click()
    assert (dialog.busy, dialog.message.text().startswith("int8 needs calibration data")) == (False, True)

    dialog.calibration.setText(str(tmp_path / "data.npz"))
    dialog.start_button.click()
    assert (dialog.bar.isVisible(), dialog.cancel_button.text()) == (True, "Cancel")
    dialog.cancel_button.click()
    assert (dialog.isVisible(), dialog.busy, dialog.message.text()) == (True, False, "Cancelled.")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "float.onnx"]

    steps = []
    dialog.bar.valueChanged.connect(lambda value: steps.append((value, dialog.bar.maximum())))
    dialog.form.setCurrentIndex(1)
    dialog.start_button.click()
    qtbot.waitUntil(lambda: not dialog.busy, timeout=60_000)
    assert "Quantised 4 layers to fp8" in dialog.message.text()
    assert (12, 24) in steps

    jobs = []
    monkeypatch.setattr(window.compiling, "start", jobs.extend)
    monkeypatch.setattr(window.sidebar, "dimensions", lambda required: {"dim_params": {"batch": 2}})
    dialog.sweep_button.click()
    model, written = str(tmp_path / "float.onnx"), str(tmp_path / "float.fp8.onnx")
    assert {(job.model, job.checks.float_model) for job in jobs} == {(model, None), (written, model)}


def test_an_error_of_the_work_is_shown(dialog, qtbot, tmp_path):
    dialog.form.setCurrentIndex(2)
    dialog.output.setText(str(tmp_path / "float.onnx"))
    dialog.start_button.click()
    qtbot.waitUntil(lambda: not dialog.busy, timeout=60_000)
    assert "which it is made from" in dialog.message.text()
    assert not dialog.sweep_button.isEnabled()
