"""Padding that stays in a KV cache changes no row's logits, whatever the model does with distances and masks."""

import numpy as np
import pytest

import passlens
from passlens.ir.caches import Append
from passlens.ir.ops import Fn, Pointwise
from passlens.ir.sensitivity import kept_operands, upstream
from passlens.runtime.generation.decoder import Padding
from tests.generation.test_forms import BATCH, CAPACITY, assert_rows_follow, compiled, row_by_row
from tests.generation.test_plans import planned
from tests.support import decoders
from tests.support.decoders import decoder, tokens
from tests.support.harness import NO_GPU
from tests.support.ranged_graphs import END


class Distances(decoders.Concat):
    """It has two layers with a sliding window and ALiBi, and a query that sees no key gives NaN."""

    def __init__(self):
        super().__init__(layers=2)

    def by_matmuls(self, query, key, value, bias):
        total = self.size(key, 2)
        own = self.Unsqueeze(self.Range(self.Sub(total, self.size(query, 2)), total, 1), [1])
        distance = self.Cast(self.Sub(self.Range(0, total, 1), own), to=1)
        seen = self.And(self.Greater(distance, -4.0), self.Greater(bias, -1.0))
        return super().by_matmuls(query, key, value, self.Where(seen, self.Mul(distance, 0.5), -np.inf))


@pytest.mark.parametrize("target", ["cpu"] if NO_GPU else ["cpu", "cuda"])
@pytest.mark.parametrize("seed", range(8))
def test_no_window_or_relative_position_counts_padding(seed, target):
    random = np.random.default_rng(seed)
    cuts = np.flatnonzero(random.random(CAPACITY - 1) < (0.1, 0.6)[seed % 2]) + 1
    real = random.random((BATCH, CAPACITY)) < 0.6
    real[0, : 2 * seed] = False  # a row may begin in a later call
    real[1, [0, *cuts]] = real[:, -1] = True
    assert_rows_follow(Distances, compiled(Distances, target), real, cuts)


class LastLogits(decoders.Concat):
    def proto(self, logits, *presents):
        return super().proto(logits, *presents, self.Slice(logits, [-1], [END], [1]))


def test_an_output_for_the_last_token_is_never_that_of_padding():
    text = tokens(BATCH, 4)
    options = {"kv_cache": 8, "dim_params": {"batch": BATCH}}
    with passlens.compile(decoder(LastLogits), "interpreter", "eager", **options) as program:
        with program.sequence() as sequence:
            _, last = sequence.run({"input_ids": text, "attention_mask": [[1, 1, 0, 0], [1] * 4]}).values()
            with pytest.raises(passlens.Error, match="would be that of the padding"):
                sequence.run({"input_ids": text[:, :2], "attention_mask": [[0, 1], [1, 1]]})
        expected = row_by_row(LastLogits, program, [text[0, :2], text[1]])
    np.testing.assert_allclose(last, [row[-1:] for row in expected], rtol=1e-4, atol=1e-4)


class CountsPlaces(decoders.Concat):
    """It takes no positions, and numbers its tokens by their places in the cache."""

    def embedded(self):
        self.mask = self.declare("attention_mask", np.int64, "batch", "past + sequence")
        self.total = self.size(self.mask, 1)
        self.first = self.Sub(self.total, self.size(self.ids, 1))
        return self.placed(decoders.DecoderModel.embedded(self), self.Range(self.first, self.total, 1))

    def placed(self, x, places):
        return self.with_positions(x, places)


class SlicesTable(CountsPlaces):
    def placed(self, x, places):
        ends = (self.Unsqueeze(end, [0]) for end in (self.first, self.total))
        return self.Add(x, self.Slice(self.normal(64, decoders.WIDTH), *ends))


class Sinusoids(CountsPlaces):
    def placed(self, x, places):
        return self.Add(x, self.Sin(self.Unsqueeze(self.Cast(places, to=1), [1])))


class CountsMask(CountsPlaces):
    def placed(self, x, places):
        return self.with_positions(x, self.Gather(self.CumSum(self.mask, 1), places, axis=1))


@pytest.mark.parametrize("form", [CountsPlaces, SlicesTable, Sinusoids, CountsMask])
def test_padding_is_refused_where_absolute_positions_would_count_it(form):
    assert planned(decoder(form)).decoder.padding is (Padding.MASKED if form is CountsMask else Padding.NONE)


def test_a_sequence_ends_with_a_table_that_the_places_index():
    assert planned(decoder(CountsPlaces, positions=20)).decoder.limit == 20


@pytest.mark.parametrize("form", [decoders.Concat, Distances])
def test_only_a_model_that_gives_nan_for_padding_zeroes_it(form):
    writes = [node for node in planned(decoder(form)).padded[1].graph.nodes if isinstance(node.op, Append)]
    selects = (node for write in writes for node in upstream([write.inputs[1]], kept_operands))
    assert any(node.op == Pointwise(Fn.WHERE) for node in selects) == (form is Distances)
