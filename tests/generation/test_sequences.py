"""What a sequence promises beside its logits: saving, errors that lose nothing, and timing that changes no state."""

import gc
import weakref

import numpy as np
import pytest

import passlens
from passlens.runtime.saved import container, writer
from tests.generation.test_forms import BATCH, CAPACITY, compiled, row_by_row
from tests.support import decoders
from tests.support.decoders import tokens
from tests.support.harness import NO_GPU, TARGETS

TIMED_TARGETS = [target for target in TARGETS if target != "interpreter"]


def logits_of(sequence, text, cuts):
    return np.concatenate([sequence.run({"input_ids": part})["logits"] for part in np.split(text, cuts, 1)], 1)


def assert_follows(logits, text, form=decoders.Concat, target="cpu"):
    np.testing.assert_allclose(logits, row_by_row(form, compiled(form, target), text), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", TIMED_TARGETS)
def test_sequences_of_a_saved_program_live_side_by_side(target, tmp_path):
    compiled(decoders.Concat, target).save(path := tmp_path / "decoder.plx")
    assert container.read(path).version == 3
    texts = [tokens(BATCH, 8, seed) for seed in range(4)]
    with passlens.load(path) as program:
        sequences = [program.sequence() for _ in texts]
        turns = [
            [x.run({"input_ids": text[:, span]})["logits"] for x, text in zip(sequences, texts, strict=True)]
            for span in (slice(0, 4), slice(4, 5), slice(5, 8))
        ]
        for sequence in sequences:
            sequence.close()
        with program.sequence() as again:  # it gets a cache that another text has used
            assert_follows(logits_of(again, texts[0], [2, 3]), texts[0], target=target)
    for parts, text in zip(zip(*turns, strict=True), texts, strict=True):
        assert_follows(np.concatenate(parts, 1), text, target=target)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": tokens(BATCH, CAPACITY - 3)}, "has 4 tokens and this call adds 37, but the KV cache holds 40"),
        ({"input_ids": tokens(BATCH, 0)}, "has no tokens"),
        ({"input_ids": tokens(BATCH + 1, 1)}, "has 3 rows, and the program takes a batch of 2"),
        ({"input_ids": tokens(BATCH, 1) + 0.5}, "do not fit int64"),
        ({}, "'input_ids' is missing"),
        ([1, 2], "Inputs are a dict"),
        ({"input_ids": tokens(BATCH, 1), "past_key_values.0.key": 0}, "keeps 'past_key_values.0.key' on the device"),
        ({"input_ids": tokens(BATCH, 1), "attention_mask": np.ones((BATCH, 3))}, r"Give one of \[2, 1\]"),
        ({"input_ids": tokens(BATCH, 1), "attention_mask": np.zeros((BATCH, 1))}, "every new token as padding"),
        ({"input_ids": tokens(BATCH, 1), "attention_mask": np.full((BATCH, 1), 2)}, "other values"),
        ({"input_ids": tokens(BATCH, 1), "attention_mask": [[0, 1, 1, 1, 1]] * 2}, "marks earlier tokens"),
        ({"input_ids": tokens(BATCH, 1), "position_ids": [[1, 2]]}, "'position_ids' has the shape"),
    ],
)
def test_a_refused_call_leaves_the_sequence_as_it_was(inputs, message):
    text = tokens(BATCH, 6)
    with compiled(decoders.Concat, "cpu").sequence() as sequence:
        prompt = logits_of(sequence, text[:, :4], [])
        with pytest.raises(passlens.Error, match=message):
            sequence.run(inputs)
        assert_follows(np.concatenate([prompt, logits_of(sequence, text[:, 4:], [1])], 1), text)


def test_a_loop_that_gives_the_whole_mask_and_its_own_positions_gets_them():
    program, text = compiled(decoders.Concat, "cpu"), tokens(BATCH, 5)
    mask, positions = np.array([[0, 1, 1, 1, 1], [1] * 5]), np.array([[9, 10, 11, 12, 13], [0, 2, 4, 6, 7]])
    with program.sequence() as sequence:
        given = {"input_ids": text[:, :4], "attention_mask": mask[:, :4], "position_ids": positions[:, :4]}
        sequence.run(given)
        logits = sequence.run({"input_ids": text[:, 4:], "attention_mask": mask})["logits"]
    whole = {"input_ids": text, "attention_mask": mask, "position_ids": positions}
    (expected,) = decoders.reference_logits(decoders.decoder(decoders.Concat), program.decoder, [whole])
    np.testing.assert_allclose(logits, expected[:, 4:], rtol=1e-4, atol=1e-4)


def test_a_model_whose_rows_share_their_positions_refuses_padding():
    with pytest.raises(passlens.Error, match="cannot take padding"):
        compiled(decoders.StaticCache, "cpu").run({"input_ids": tokens(BATCH, 2), "attention_mask": [[0, 1], [1, 1]]})


@pytest.mark.parametrize("target", TIMED_TARGETS)
def test_timing_repeats_the_last_call_and_changes_no_state(target):
    program, text, parts = compiled(decoders.GroupedQuery, target), tokens(BATCH, 22), []
    with program.sequence() as sequence:
        for span, pieces in ((slice(0, 20), 2), (slice(20, 21), 1), (slice(21, 22), 1)):
            parts.append(sequence.run({"input_ids": text[:, span]})["logits"])
            assert len(program.last_run) == pieces
            assert len(program.time(2)) == 2
            assert len(program.time_launches(1)) == sum(len(each.linked.steps) for each in program.last_run)
    assert_follows(np.concatenate(parts, 1), text, decoders.GroupedQuery, target)


def test_a_closed_sequence_and_a_closed_program_say_so(tmp_path):
    compiled(decoders.Concat, "cpu").save(path := tmp_path / "decoder.plx")
    with passlens.load(path) as program:
        closed, left_open = program.sequence(), program.sequence()
        closed.close()
        with pytest.raises(passlens.Error, match="sequence is closed"):
            closed.run({"input_ids": tokens(BATCH, 1)})
    with pytest.raises(passlens.Error, match="program is closed"):
        left_open.run({"input_ids": tokens(BATCH, 1)})
    left_open.close()


@pytest.mark.parametrize("target", [] if NO_GPU else ["cuda"])
def test_a_loop_on_the_gpu_is_queued_ahead_and_keeps_every_result(target):
    torch = pytest.importorskip("torch")
    program, text = compiled(decoders.GroupedQuery, target), tokens(BATCH, CAPACITY)
    parts = [torch.from_numpy(part.copy()).cuda() for part in np.split(text, range(14, CAPACITY), 1)]
    for _ in range(3):  # the later rounds reuse the blocks of dropped results
        with program.sequence() as sequence:
            results = [torch.from_dlpack(sequence.run({"input_ids": part})["logits"]) for part in parts]
        assert_follows(torch.cat(results, 1).cpu().numpy(), text, decoders.GroupedQuery, target)


class OwnPosition(decoders.Concat):
    """It takes one token, at a position that has none of the usual names."""

    def embedded(self):
        self.mask = self.declare("attention_mask", np.int64, "batch", "total")
        return self.with_positions(decoders.DecoderModel.embedded(self), self.declare("step", np.int64, 1))


def test_an_unknown_position_is_neither_kept_nor_used_for_several_tokens():
    proto, text = decoders.decoder(OwnPosition, tokens=1), tokens(1, 3)
    calls = [{"input_ids": text[:, at : at + 1], "step": np.array([at])} for at in range(3)]
    with passlens.compile(proto, target="interpreter", mode="eager", kv_cache=3) as program:
        with program.sequence() as sequence:
            with pytest.raises(passlens.Error, match="'step' may differ between them"):
                sequence.run({"input_ids": text, "step": [0]})
            logits = [sequence.run(call)["logits"] for call in calls[:2]]
            with pytest.raises(passlens.Error, match="'step' is missing"):
                sequence.run({"input_ids": text[:, 2:]})
        np.testing.assert_allclose(logits, decoders.reference_logits(proto, program.decoder, calls[:2]), atol=1e-4)


def test_a_file_of_several_sizes_gives_each_sequence_the_one_that_fits(tmp_path):
    sizes = {"batch": 1, "sequence": 1}
    single = passlens.compile(decoders.decoder(decoders.Concat), "cpu", "eager", dim_params=sizes, kv_cache=5)
    writer.write(path := tmp_path / "both.plx", [*single.contents(), *compiled(decoders.Concat, "cpu").contents()])
    with passlens.load(path) as program, program.sequence() as one, program.sequence() as two:
        with pytest.raises(passlens.Error, match=r"takes a batch of 1\. .* takes a batch of 2"):
            two.run({"input_ids": tokens(3, 1)})
        for sequence, text in ((two, tokens(BATCH, 5)), (one, tokens(1, 5))):
            assert_follows(logits_of(sequence, text, [3, 4]), text)


def test_a_dropped_program_frees_its_weights_and_caches(tmp_path):
    compiled(decoders.Concat, "cpu").save(path := tmp_path / "decoder.plx")
    program = passlens.load(path)
    sequences = [program.sequence() for _ in range(3)]
    assert all(sequence.run({"input_ids": tokens(BATCH, 2)}) for sequence in sequences)
    step = weakref.ref(program.padded[0][1])
    del program, sequences
    gc.collect()
    assert step() is None
