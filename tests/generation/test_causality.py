"""A call runs in pieces only if its later tokens cannot change the results of its earlier ones."""

import numpy as np
import pytest
from onnx import helper

import passlens
from tests.generation.test_forms import FORMS
from tests.generation.test_plans import planned
from tests.support import decoders
from tests.support.decoders import decoder, reference_logits, tokens


class BothWays(decoders.Concat):
    def by_matmuls(self, query, key, value, bias):
        return super().by_matmuls(query, key, value, 0.0)


class LongRope(decoders.Concat):
    """Its frequencies change once a position reaches 10."""

    def with_positions(self, x, positions):
        short = self.normal(1, decoders.WIDTH)
        frequencies = self.Where(self.Less(self.ReduceMax(positions), 10), short, self.Mul(short, 0.25))
        return self.Mul(x, self.Cos(self.MatMul(self.Unsqueeze(self.Cast(positions, to=1), [2]), frequencies)))


@pytest.mark.parametrize("form", FORMS)
def test_a_causal_decoder_may_run_in_pieces(form):
    sizes = {"encoder_length": 2} if issubclass(form, decoders.Merged) else {}
    assert planned(decoder(form), dim_params=sizes).decoder.may_divide(0, 32)


def test_pieces_end_where_rope_changes():
    assert planned(decoder(LongRope)).decoder.divisible == 10


def test_a_prompt_that_attends_both_ways_runs_whole_or_not_at_all():
    options = {"kv_cache": 8, "dim_params": {"sequence": "1..4"}}
    with passlens.compile(decoder(BothWays), "interpreter", "eager", **options) as program:
        with pytest.raises(passlens.Error, match=r"later tokens change .* at most 4 token"):
            program.run({"input_ids": tokens(1, 5)})
        (expected,) = reference_logits(decoder(BothWays), program.decoder, [call := {"input_ids": tokens(1, 4)}])
        np.testing.assert_allclose(program.run(call)["logits"], expected, rtol=1e-4, atol=1e-4)


class SlicedMask(decoders.Concat):
    """As in GPT-Neo, its mask is a part of a constant triangle, which starts at the row of the first new token."""

    def by_matmuls(self, query, key, value, bias):
        total = self.Shape(key, start=2, end=3)
        rows = self.Slice(np.tri(8, dtype=bool), self.Sub(total, self.Shape(query, start=2, end=3)), total, [0])
        return super().by_matmuls(query, key, value, self.Where(self.Slice(rows, [0], total, [1]), 0.0, -np.inf))


def test_a_mask_may_be_sliced_from_a_constant_at_the_cached_length():
    proto, calls = decoder(SlicedMask), [{"input_ids": part} for part in np.split(tokens(1, 8), [3, 4], 1)]
    with passlens.compile(proto, "interpreter", "eager", kv_cache=8) as program, program.sequence() as sequence:
        for call, expected in zip(calls, reference_logits(proto, program.decoder, calls), strict=True):
            np.testing.assert_allclose(sequence.run(call)["logits"], expected, rtol=1e-4, atol=1e-4)


class TracedForOne(decoders.Concat):
    def joined(self, x):
        return self.Reshape(x, [1, 1, decoders.WIDTH])


def test_a_model_that_was_traced_for_one_token_needs_no_check():
    assert planned(decoder(TracedForOne), dim_params={"sequence": 1}).decoder.divisible is None


class Branches(decoders.Concat):
    """As ONNX Runtime's model builder does for LongRoPE, it picks a table of positions by the total length."""

    def with_positions(self, x, positions):
        branches = {}
        for name in ("then_branch", "else_branch"):
            copy = helper.make_node("Identity", [self.Identity(self.normal(16, decoders.WIDTH))], [name])
            branches[name] = helper.make_graph([copy], name, [], [helper.make_tensor_value_info(name, 1, None)])
        self._nodes.append(helper.make_node("If", [self.Greater(self.size(self.mask, 1), 6)], ["table"], **branches))
        return self.Add(x, self.Gather("table", positions))


def test_pieces_do_not_cross_a_length_at_which_the_model_branches():
    plan = planned(decoder(Branches), kv_cache=16)
    calls = [(0, 6), (0, 7), (5, 7), (6, 16)]
    assert [plan.decoder.may_divide(*lengths) for lengths in calls] == [True, False, False, True]
