"""A small model of each kind that scripts/verify_published_models.py checks with its real weights."""

import functools

import numpy as np
import pytest

import passlens
from passlens.profile.record import Engine, Verdict
from passlens.verify.verification import verify_program
from tests.support import published_kinds as kinds
from tests.support.harness import TARGETS
from tests.support.imported import built

# Each entry has a graph, its number of host segments and its number of attention kernels.
KINDS = {
    "detector": (kinds.detector, 1, 0),
    "voice": (kinds.voice, 2, 0),
    "4-bit step": (kinds.four_bit_decoder, 0, 1),
    "4-bit prompt": (functools.partial(kinds.four_bit_decoder, new=5, past=0), 0, 1),
    "decoder with a cache": (kinds.merged_decoder, 0, 1),
    "decoder without": (functools.partial(kinds.merged_decoder, past=0), 0, 1),
}


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "interpreter"])
@pytest.mark.parametrize("name", KINDS)
def test_it_verifies_on_generated_inputs_with_all_its_matmuls_compiled(name, target):
    build, host_segments, attentions = KINDS[name]
    proto, _ = built(build, opset=17)
    with passlens.compile(proto, target=target, mode="eager") as program:
        verification, _ = verify_program(proto, program, None, {})
    (run,) = program.profile.runs
    hosted = [segment.nodes for segment in run.segments if segment.engine is Engine.ONNX_RUNTIME]
    assert (verification.status, verification.message) == (Verdict.PASSED, None)
    assert len(hosted) == host_segments
    assert not [label for nodes in hosted for label in nodes if "Conv" in label or "MatMul" in label]
    assert sum(problem.uses for problem in run.problems if problem.family == "attention") == attentions


def phase_of_silence(m, last_scale=1.0, reordered=False):
    """Builds a matmul with ten columns of pure rounding error, whose signs decide all that follows."""
    w = m.weights(200, 40)
    w[:, :10] -= w[:, :10].mean(0)
    w = w[::-1] if reordered else w  # the same sums, rounded otherwise
    spectrum = m.MatMul(m.input(value=np.ones((16, 200), np.float32) * m.normal(16, 1)), w)
    signs = m.Where(m.Greater(m.Slice(spectrum, [0], [10], [1]), 0.0), 1.0, -1.0)
    return m.MatMul(m.Concat(signs, spectrum, axis=1), m.weights(50, 9) * np.float32(last_scale))


@pytest.mark.parametrize(("last_scale", "verdict"), [(1, Verdict.INCONCLUSIVE), (1.001, Verdict.FAILED)])
def test_an_ill_conditioned_model_is_blamed_only_for_a_wrong_kernel(last_scale, verdict):
    proto, feeds = built(phase_of_silence)
    with passlens.compile(
        built(phase_of_silence, last_scale, reordered=True)[0], target="cpu", mode="eager"
    ) as program:
        verification, _ = verify_program(proto, program, None, feeds)
    assert verification.status is verdict
    assert "with the reference's choices" in verification.message
    assert verification.error > 0.1
