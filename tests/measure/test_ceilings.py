"""The roofline's ceilings, which are measured after a run."""

import numpy as np
import pytest
from onnx import TensorProto

from passlens.measure.ceilings import may_near_a_ceiling
from passlens.measure.checks import Checks
from passlens.measure.profiled_run import profile_model
from passlens.options import Options
from passlens.profile.analysis import roofline
from passlens.profile.record import MEASURE_LANE
from passlens.profile.recorder import Recorder
from tests.support.bounded_runs import gpu_run, kernel
from tests.support.graphs import Model


def test_ceilings_are_measured_beside_a_run_and_leave_no_trace_in_it(tmp_path):
    m = Model()
    path = m.save(tmp_path / "gemm.onnx", m.linear(m.input(64, 128, name="x"), 128, 96))
    options = Options("cpu", "eager")
    recorder = Recorder(options)
    profile_model(path, options, Checks(), recorder)
    run = recorder.run
    ceilings = roofline.ceilings(run, [])
    assert ceilings.flops > 0 < ceilings.bytes_per_s
    assert [problem.name for problem in run.problems] == ["gemm m64 n96 k128"]
    assert [span.name for span in run.spans if span.end > run.compile_s and span.lane != MEASURE_LANE] == []
    assert run.spans[-1].name == "measure_ceilings"
    [point] = roofline.roofline_points(run)
    assert point.intensity == 2 * 64 * 96 * 128 / (4 * (64 * 128 + 128 * 96 + 96 + 64 * 96))


@pytest.mark.parametrize(("megabytes", "expected"), [(32, True), (0.1, False)])
def test_a_model_that_only_moves_much_data_gets_ceilings(megabytes, expected):
    assert may_near_a_ceiling(gpu_run(kernel("copy", 20, 0, megabytes, "pointwise"))) == expected


def halves_inside(m, x):
    """Builds an fp16 model with float32 inputs, as converters leave one. It has a small float32 matmul too."""
    hidden = m.MatMul(m.Cast(x, to=TensorProto.FLOAT16), m.weights(128, 96).astype(np.float16))
    return m.linear(m.Cast(hidden, to=TensorProto.FLOAT), 96, 8)


def integers_inside(m, x):
    quantised, _, zero = m.DynamicQuantizeLinear(x, outputs=3)
    sums = m.MatMulInteger(quantised, m.normal(128, 96, scale=20).astype(np.int8), zero)
    return m.Cast(sums, to=TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("build", "matmuls", "ceiling"), [(halves_inside, {"f16", "f32"}, "f16"), (integers_inside, {"i8"}, "f32")]
)
def test_the_ceiling_is_of_the_float_type_that_does_most_multiplying(build, matmuls, ceiling, tmp_path):
    m = Model()
    path = m.save(tmp_path / "model.onnx", build(m, m.input(64, 128)))
    options = Options("cpu", "eager")
    recorder = Recorder(options)
    profile_model(path, options, Checks(), recorder)
    assert {problem.operands for problem in recorder.run.problems} - {None} == matmuls
    assert roofline.ceilings(recorder.run, []).operands == ceiling
