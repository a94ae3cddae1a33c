from graphs import Model
from passlens.measure.checks import Checks
from passlens.measure.session import profile_model
from passlens.options import Options
from passlens.profile import roofline
from passlens.profile.record import MEASURE_LANE
from passlens.profile.recorder import Recorder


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
    [kernel] = roofline.placed_kernels(run)
    assert kernel.intensity == 2 * 64 * 96 * 128 / (4 * (64 * 128 + 128 * 96 + 96 + 64 * 96))
