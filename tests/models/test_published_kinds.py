"""A small model of each kind that scripts/verify_published_models.py checks with its real weights."""

import functools

import pytest

import passlens
import published_kinds as kinds
from harness import TARGETS
from imported import built
from passlens.measure.verification import verify_program
from passlens.profile.record import Engine, Verdict

# Each with its number of host segments and of attention kernels.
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
def test_it_verifies_on_generated_inputs_with_all_its_products_compiled(name, target):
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
