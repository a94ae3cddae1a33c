"""The commands on a decoder with a KV cache."""

import json

import onnx
import pytest

import passlens
from passlens.profile import file
from tests.support import decoders

TOKENS = ("--kv-cache", "24", "--prompt-tokens", "6", "--new-tokens", "4")
EAGER = ("--target", "cpu", "--mode", "eager")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "decoder.onnx"
    onnx.save(decoders.decoder(decoders.GroupedQuery), path)
    return path


@pytest.fixture(scope="module")
def profiled(passlens_command, model, cache):
    """The saved profile, and its run as --json printed it."""
    path = model.with_suffix(".passlens")
    done = passlens_command("profile", model, *TOKENS, *EAGER, "--cache", cache, "--json", "-o", path)
    assert done.returncode == 0, done.stderr
    return path, json.loads(done.stdout)["runs"][0]


def test_a_profile_has_the_prompt_and_the_steps(profiled):
    _, run = profiled
    generation = run["generation"]
    assert (run["verification"]["status"], run["verification"]["steps"]) == ("passed", 4)
    assert generation["first_token_ms"] > 0
    assert generation["tokens_per_s"] == pytest.approx(1000 / run["latency_ms"]["median"])
    assert [step["position"] for step in generation["steps"]] == [1, 3, 6, 8, 9, 11, 17, 23]
    step, prompt = ({kernel["problem"] for kernel in each["kernels"]} for each in (run, generation["prompt"]))
    assert step == {problem["id"] for problem in run["problems"] if problem["uses"]}
    assert prompt - step
    assert all(layer["time_us"] is not None for layer in generation["prompt"]["layers"] if layer["launches"])
    assert "kv_cache" not in [action["kind"] for action in run["actions"]]


def test_the_terminal_and_reports_show_both(profiled, command, tmp_path):
    path, _ = profiled
    text = " ".join(command("show", path, "--details")[1].split())
    for words in ("for a prompt of 6 tokens", "for a step at position 8", "over a prompt and 4 steps"):
        assert words in text
    assert "Layers of one prompt" in command("show", path, "--layers")[1]
    assert command("report", path, "--table", "steps", "-o", tmp_path / "steps.csv")[0] == 0
    assert len((tmp_path / "steps.csv").read_text().splitlines()) == 9
    status, out, _ = command("diff", path, path, "--fail-on", "first-token=5%", "--json")
    assert (status, json.loads(out)["comparisons"][0]["first_token_s"]["significant"]) == (0, False)


def test_a_profile_s_winners_make_a_program_that_generates(profiled, model, command, cache, tmp_path):
    saved = tmp_path / "decoder.plx"
    status, out, error = command("build", model, "--winners", profiled[0], "--cache", cache, "-o", saved)
    assert status == 0, error
    assert "A sequence holds 24 tokens" in out
    (size,) = json.loads(command("inspect", saved, "--json")[1])["sizes"]
    assert size["kv_cache"]["supplied"] == ["attention_mask"]
    assert size["arena_bytes"] == file.load(profiled[0]).runs[0].arena_bytes
    with passlens.load(saved) as program, program.sequence() as sequence:
        assert sequence.run({"input_ids": decoders.tokens(1, 5)})["logits"].shape == (1, 5, decoders.VOCABULARY)


def test_verify_follows_the_new_tokens(model, command, cache):
    status, out, _ = command("verify", model, "--kv-cache", "24", "--new-tokens", "12", *EAGER, "--cache", cache)
    assert (status, out.splitlines()[-1]) == (0, "Passed on cpu against ONNX Runtime over a prompt and 12 steps.")


def test_a_decoder_at_one_size_is_told_of_the_kv_cache(model, command, tmp_path):
    assert "With --kv-cache N it generates" in " ".join(command("inspect", model)[1].split())
    sizes = [f"--dim-param={size}" for size in ("batch=1", "sequence=1", "past=3", "total=4")]
    _, out, error = command("profile", model, *sizes, *EAGER, "--compile-only", "--json", "-o", tmp_path / "p.passlens")
    action = json.loads(out)["runs"][0]["actions"][0]
    assert action["kind"] == "kv_cache", error
    assert action["command"][-5:] == ["--dim-param", "batch=1", "--compile-only", "--kv-cache", "256"]
    assert file.load(tmp_path / "p.passlens").runs[0].model.kv_cache.dimensions == ["past", "sequence", "total"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("profile", "--new-tokens", "4"), "Add --kv-cache N"),
        (("build", "-o", "m.plx", "--kv-cache", "8", "--prompt-tokens", "8"), "at least 9, but the KV cache holds 8"),
        (("profile", "--kv-cache", "8", "--compiler", "onnxruntime"), "generates with --kv-cache, not onnxruntime"),
        (("sweep", "--kv-cache", "8", "--compiler", "passlens", "--compiler", "migraphx"), "not migraphx"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_a_compile(model, command, words, cause):
    status, _, error = command(*words, model)
    assert status == 2
    assert cause in error
