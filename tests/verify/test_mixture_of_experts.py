"""A router's near ties are flips, and neither they nor a fault beside them get a right kernel blamed."""

import numpy as np
import pytest

import passlens
from passlens.profile.record import Verdict
from passlens.verify.verification import verify_program
from tests.support.graphs import Model

TOKENS, WIDTH, EXPERTS = 300, 64, 16


def mixture(m, x, logits, spoilt=1.0):
    """Builds an MoE whose first expert's results are multiplied by `spoilt`."""
    first, second = (m.normal(EXPERTS, WIDTH, WIDTH, scale=0.2) for _ in range(2))
    second[0] *= spoilt
    return m.microsoft("MoE", x, logits, first, None, second, None, k=2, normalize_routing_weights=1)


def routed(spoilt=1.0):
    m = Model(21)
    x = m.input(TOKENS, WIDTH)
    rarely_the_first = np.float32([-1.2] + [0] * (EXPERTS - 1))
    logits = m.Add(m.MatMul(x, m.weights(WIDTH, EXPERTS)), rarely_the_first)
    return m.proto(mixture(m, x, logits, spoilt)), m.feeds


def verified(proto, feeds, compiled):
    with passlens.compile(compiled, "cpu", "eager", "bf16") as program:
        return verify_program(proto, program, None, feeds)[0]


def test_a_token_may_go_to_either_of_two_nearly_tied_experts():
    proto, feeds = routed()
    verification = verified(proto, feeds, proto)
    assert verification.status is Verdict.PASSED
    assert "Rounding flips near ties at 'MoE_2'" in verification.message


@pytest.mark.parametrize("spoilt", [0.0, -1.0])
def test_a_few_wrong_tokens_do_not_pass_as_flips(spoilt):
    assert verified(*routed(), routed(spoilt)[0]).status is not Verdict.PASSED


def test_a_sum_that_cancels_in_the_repeated_rows_of_a_tile_is_no_divergence():
    def build(op_type):
        m = Model(21)
        x = m.input(TOKENS, WIDTH)
        proto = m.proto(m.Add(x, mixture(m, m.Tanh(x), m.input(TOKENS, EXPERTS))))
        proto.graph.node[-1].op_type = op_type
        return proto, m.feeds

    assert "Add_2" in verified(*build("Add"), build("Sub")[0]).divergence.onnx_nodes
