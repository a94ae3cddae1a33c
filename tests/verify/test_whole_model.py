"""The verdict and the error are those of what `run` returned, however the model is cut into kernels and segments."""

import dataclasses

import numpy as np
import pytest

import passlens
from passlens.profile import file
from passlens.profile.record import OutputCheck, Verdict, Verification
from passlens.verify.verification import verify_program
from tests.support.graphs import Model
from tests.support.paths import RELEASE_0_2_0


def test_segments_that_each_agree_do_not_excuse_the_whole():
    m = Model()
    x, w = m.input(8, 32), m.normal(32, 16)
    keep = m.Greater(m.ReduceMax(m.Abs(x), axes=[1], keepdims=0), 0.0)
    proto = m.proto(m.Sub(*(m.Compress(m.MatMul(x, each), keep, axis=0) for each in (w, w * np.float32(1.0005)))))
    with passlens.compile(proto, "cpu", "eager", "fp16", inputs=m.feeds) as program:
        verification = verify_program(proto, program, None, m.feeds)[0]
    assert verification.status is Verdict.FAILED
    assert verification.error > 0.3


def after_one_qdq(factor=1.0):
    m, grid = Model(21), (np.float32(0.03), np.int8(0))
    x = m.DequantizeLinear(m.QuantizeLinear(m.input(8, 32), *grid), *grid)
    for _ in range(20):
        x = m.MatMul(x, np.float32(np.linalg.qr(m.normal(32, 32))[0] * factor))
    return m.proto(x), m.feeds


def test_errors_below_the_limit_add_up_over_float_layers_after_a_qdq_pair():
    proto, feeds = after_one_qdq()
    with passlens.compile(after_one_qdq(1 + 5e-5)[0], "cpu", "eager") as program:
        verification = verify_program(proto, program, None, feeds)[0]
    assert verification.status is not Verdict.PASSED
    assert verification.error == pytest.approx(1e-3, rel=0.05)


def test_a_result_that_the_kernels_do_not_give_fails_however_little_it_differs():
    proto, feeds = after_one_qdq()
    with passlens.compile(proto, "cpu", "eager") as program:
        run = program.run
        program.run = lambda inputs: {name: x * np.float32(1.001) for name, x in run(inputs).items()}
        assert verify_program(proto, program, None, feeds)[0].status is Verdict.FAILED


def test_an_overflow_after_merged_matmuls_is_named():
    m = Model()
    x = m.input(8, 32)
    q, k, v = (m.MatMul(x, m.normal(32, 32, scale=scale)) for scale in (0.1, 0.1, 1e4))
    proto = m.proto(m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k))), v))
    with passlens.compile(proto, "cpu", "eager", "fp16") as program:
        assert "overflows fp16" in verify_program(proto, program, None, m.feeds)[0].divergence.message


def test_an_output_with_no_error_leaves_the_models_unknown():
    outputs = [OutputCheck("a", True, 1e-6, 1e-6, 1e-4), OutputCheck("b", False, None, None, 1e-4, "is missing")]
    assert Verification(outputs=outputs[:1]).error == 1e-6
    assert Verification(outputs=outputs).error is None


def test_a_stored_error_of_kernels_or_segments_is_not_taken_for_the_models(monkeypatch, tmp_path):
    profile = file.load(RELEASE_0_2_0 / "segmented.passlens")
    (run, *_) = profile.runs
    assert run.verification.error is not None
    message = "checked segment by segment on the reference's inputs; run whole, 'y' has a relative L2 error of 0.62"
    run.verification = dataclasses.replace(run.verification, message=message)
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", 2)
        file.save(profile, tmp_path / "old.passlens")
    assert file.load(tmp_path / "old.passlens").runs[0].verification.error is None
