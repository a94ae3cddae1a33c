"""Each form of KV cache follows ONNX Runtime over a prompt, steps and later runs of tokens, on poisoned memory."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import passlens
from tests.support import decoders
from tests.support.decoders import decoder, first_inputs, reference_logits, tokens
from tests.support.harness import GPU_TARGETS, NO_GPU
from tests.support.random_graphs import seeded

CAPACITY, BATCH, FRAMES = 40, 2, 5
RAGGED = [decoders.Concat, decoders.GroupedQuery, decoders.SharedBuffer, decoders.Attention, decoders.Scatter]
FORMS = [*RAGGED, decoders.StaticCache, decoders.Merged, decoders.GivenCross, decoders.WithSinks]
# Each compile takes seconds, so without a GPU most forms run on one target. They share the kernels' code.
ON_THE_CPU = [decoders.Concat, decoders.GroupedQuery, decoders.StaticCache, decoders.Merged, decoders.WithSinks]
INTERPRETED = [decoders.SharedBuffer, decoders.Attention, decoders.Scatter, decoders.GivenCross, decoders.WithSinks]


def cases(forms):
    targets = {"cpu": ON_THE_CPU, "interpreter": INTERPRETED, "cuda": [] if NO_GPU else FORMS}
    return [(form, target) for target, own in targets.items() for form in forms if form in own]


@functools.cache
def compiled(form, target):
    sizes = {"batch": BATCH, "sequence": "1..12"}
    if issubclass(form, decoders.Merged):
        sizes["encoder_length"] = "2..7"
    return passlens.compile(decoder(form), target=target, mode="eager", kv_cache=CAPACITY, dim_params=sizes)


def row_by_row(form, program, texts, first=None):
    """Returns ONNX Runtime's logits for each whole text, run alone and in one call."""
    own = ({name: x[row : row + 1] for name, x in (first or {}).items()} for row in range(len(texts)))
    calls = ({"input_ids": np.array([text]), **more} for text, more in zip(texts, own, strict=True))
    return [reference_logits(decoder(form), program.decoder, [call])[0][0] for call in calls]


@pytest.mark.parametrize(("form", "target"), cases(FORMS))
def test_a_sequence_follows_onnx_runtime_to_the_end_of_its_cache(form, target):
    program, text = compiled(form, target), tokens(BATCH, CAPACITY)
    first = first_inputs(program, BATCH, encoder_length=FRAMES)
    calls = [{"input_ids": part} for part in np.split(text, [5, 6, 9, 10, 22, 39], 1)]
    calls[0] |= first
    program.poison()
    with program.sequence() as sequence:
        results = [sequence.run(call) for call in calls]
        assert sequence.length == CAPACITY
    assert all(list(result) == ["logits"] for result in results)
    logits = np.concatenate([result["logits"] for result in results], 1)
    np.testing.assert_allclose(logits, row_by_row(form, program, text, first), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("form", "target"), cases(FORMS)[: len(FORMS)])
def test_the_models_own_feeds_give_the_same_text_step_by_step(form, target):
    program, text = compiled(form, target), tokens(BATCH, 7)
    first = first_inputs(program, BATCH, encoder_length=FRAMES)
    calls = [{"input_ids": part} for part in np.split(text, [4, 5, 6], 1)]
    logits = np.concatenate(reference_logits(decoder(form), program.decoder, [calls[0] | first, *calls[1:]]), 1)
    np.testing.assert_allclose(logits, row_by_row(form, program, text, first), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("form", "target"), cases(RAGGED))
def test_each_row_of_a_ragged_batch_gets_the_logits_that_it_gets_alone(form, target):
    real = np.ones((BATCH, 23), bool)
    real[0, :4] = real[1, 12:14] = False  # the prompt, which runs in two pieces, is padded at either end
    real[0, 16:19] = real[1, 21] = False  # then a row has fewer new tokens, and then none
    assert_rows_follow(form, compiled(form, target), real, [14, 15, 20, 21, 22])


@seeded(25)
@given(st.sampled_from([decoders.Concat, decoders.GroupedQuery]), st.integers(0, 1 << 30), st.sampled_from([0.5, 0.9]))
def test_any_calls_with_any_padding_give_each_row_its_own_logits(form, seed, share):
    random = np.random.default_rng(seed)
    cuts = np.flatnonzero(random.random(CAPACITY - 1) < random.choice([0.05, 0.3, 0.9])) + 1
    real = random.random((BATCH, CAPACITY)) < share
    real[random.integers(BATCH, size=len(cuts) + 1), [0, *cuts]] = real[:, -1] = True  # no call and no row is empty
    assert_rows_follow(form, compiled(form, "cpu"), real, cuts)


def assert_rows_follow(form, program, real, cuts):
    text = tokens(*real.shape, seed=2)
    program.poison()
    with program.sequence() as sequence:
        parts = zip(*(np.split(x, cuts, 1) for x in (text, real)), strict=True)
        results = [sequence.run({"input_ids": ids, program.decoder.mask: mask})["logits"] for ids, mask in parts]
    expected = row_by_row(form, program, [row[mask] for row, mask in zip(text, real, strict=True)])
    np.testing.assert_allclose(np.concatenate(results, 1)[real], np.concatenate(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_split_kv_shares_out_only_the_cached_keys_of_a_half_precision_cache(target):
    proto, text = decoder(decoders.Gated), tokens(1, 165, seed=3)
    options = {"kv_cache": 320, "precision": "fp16", "dim_params": {"sequence": "1..100"}}
    pins = {"attention": "v1:queries=16,keys=32,warps=4,stages=2,split=4"}
    with passlens.compile(proto, target=target, mode="eager", pins=pins, **options) as program:
        cached = 2 * decoders.KV_HEADS * decoders.DEPTH * 2  # bytes for a token
        assert 320 * cached <= program.cache_bytes < 2 * 320 * cached
        program.poison()
        with program.sequence() as sequence:
            parts = np.split(text, [2, 3, 64, 65, 164], 1)
            logits = np.concatenate([sequence.run({"input_ids": part})["logits"] for part in parts], 1)
            assert any("split_keys" in step.binary.name for step in program.last_run[0].linked.steps)
        (expected,) = reference_logits(proto, program.decoder, [{"input_ids": text}])
    errors = np.linalg.norm(logits - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 5e-3
