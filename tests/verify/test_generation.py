"""A decoder with a KV cache is verified through its prompt, its steps and each of its padded programs."""

import numpy as np
import pytest

import passlens
from passlens.errors import InputError, OptionError
from passlens.inputs.given import Typed
from passlens.inputs.text import token_counts
from passlens.measure.live_work import live_work
from passlens.profile.record import Verdict
from passlens.runtime.generation.sequence import DecoderSequence
from passlens.verify.verification import verify_program
from tests.support import decoders

MODEL = decoders.decoder(decoders.GroupedQuery)


@pytest.fixture(scope="module")
def program():
    with passlens.compile(MODEL, "cpu", "eager", dim_params={"batch": 2}, kv_cache=32) as program:
        yield program


def spoil(monkeypatch, is_spoilt, change):
    """Changes the tokens or the logits of the calls for which `is_spoilt(cached tokens, new tokens)` holds."""
    run = DecoderSequence.run

    def spoilt_run(sequence, inputs):
        if is_spoilt(sequence.length, inputs["input_ids"].shape[1]):
            return change(lambda given: run(sequence, given), inputs)
        return run(sequence, inputs)

    monkeypatch.setattr(DecoderSequence, "run", spoilt_run)


def slightly_off(run, inputs):
    return {"logits": run(inputs)["logits"] * np.float32(1.001)}


@pytest.mark.parametrize(("tokens", "steps"), [((None, None), 8), ((5, 27), 27), ((30, None), 2)])
def test_it_follows_a_few_steps_or_those_asked_for(program, tokens, steps):
    verification, _ = verify_program(MODEL, program, None, {}, tokens=tokens)
    assert (verification.status, verification.steps, verification.message) == (Verdict.PASSED, steps, None)
    assert 0 < verification.error < 1e-5


@pytest.mark.parametrize(
    ("is_spoilt", "place"),
    [
        (lambda past, new: past == 0, "in a prompt of 16 tokens"),
        (lambda past, new: past == 21, "in the step at position 21"),
        (lambda past, new: past > 0 and new > 1, "in a call of 4 tokens at position 3"),
    ],
)
def test_one_wrong_call_fails_and_is_named(program, monkeypatch, is_spoilt, place):
    spoil(monkeypatch, is_spoilt, slightly_off)
    verification, _ = verify_program(MODEL, program, None, {})
    assert verification.status is Verdict.FAILED
    assert verification.message == f"{place}, 'logits' has a relative L2 error of 0.001; the limit is 0.0001"


def test_a_wrong_cache_fails_in_the_next_step(program, monkeypatch):
    def right_logits_and_a_wrong_cache(run, inputs):
        monkeypatch.undo()
        run({"input_ids": inputs["input_ids"][:, ::-1]})
        return program.run(inputs)

    spoil(monkeypatch, lambda past, new: past == 0, right_logits_and_a_wrong_cache)
    verification, _ = verify_program(MODEL, program, None, {})
    assert verification.status is Verdict.FAILED
    assert verification.message.startswith("in the step at position 16, ")


def test_a_given_prompt_is_the_one_that_runs(program):
    prompt = decoders.tokens(2, 7, seed=3)
    for given in ({"input_ids": prompt, "attention_mask": np.ones_like(prompt)}, {"input_ids": Typed(prompt[0])}):
        verification, inputs = verify_program(MODEL, program, None, given)
        assert verification.status is Verdict.PASSED
        np.testing.assert_array_equal(inputs["input_ids"][0], prompt[0])


@pytest.mark.parametrize(
    ("given", "tokens", "words"),
    [
        ({"attention_mask": np.eye(2, 16)}, (None, None), "texts without padding"),
        (
            {"past_key_values.0.key": np.zeros((2, 2, 3, 16))},
            (None, None),
            "supplies the input 'past_key_values.0.key'",
        ),
        ({"input_ids": decoders.tokens(2, 7)}, (9, None), "has 7 tokens. Leave out --prompt-tokens"),
        ({"input_ids": decoders.tokens(2, 32)}, (None, None), r"32 \+ 1, but a sequence holds 32"),
        ({"tokens": decoders.tokens(2, 7)}, (None, None), "'tokens' is unknown"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(program, given, tokens, words):
    with pytest.raises((InputError, OptionError), match=words):
        verify_program(MODEL, program, None, given, tokens=tokens)


@pytest.mark.parametrize(
    ("limit", "given", "counts"),
    [
        (2048, (None, None), (512, 128)),
        (64, (None, None), (32, 32)),
        (64, (None, 60), (4, 60)),
        (2, (None, None), (1, 1)),
    ],
)
def test_the_default_counts_fit_the_cache(limit, given, counts):
    assert token_counts(limit, *given) == counts


def test_work_is_counted_at_the_lengths_and_not_at_the_capacity(program):
    problems = {problem.id: problem for problem in program.profile.runs[0].problems}

    def flops(family, past, tokens):
        (piece,) = program.pieces(past, tokens)
        (lengths,) = piece.lengths.values()
        work = live_work([piece.program], lengths.tolist(), problems)
        return sum(each.flops * each.uses for name, each in work.items() if problems[name].family == family)

    width, heads, depth, rows = decoders.WIDTH, decoders.HEADS, decoders.DEPTH, 2
    weights = width * (2 * width + 2 * decoders.KV_HEADS * depth + decoders.VOCABULARY)
    assert flops("matmul", 0, 8) == 2 * rows * 8 * weights
    assert flops("attention", 0, 8) == 4 * rows * heads * 8 * 8 * depth
    assert flops("attention", 9, 1) == 4 * rows * heads * 10 * depth
