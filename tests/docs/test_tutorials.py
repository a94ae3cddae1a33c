"""The manual's tutorials, run from their own text."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import passlens
from passlens.profile import file
from passlens.profile.diff.comparison import Comparison
from passlens.profile.text.verdict import verdict
from tests.support import decoders, records
from tests.support.graphs import Model
from tests.support.paths import ROOT


def save_feed_forward(path):
    """Saves a small stand-in for the sample, whose many kernels would take several times as long."""
    m = Model()
    m.save(path, m.linear(m.linear(m.input(13, 96), 96, 384), 384, 384))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_script(script, folder):
    """Runs a tutorial's commands, apart from those that download or install, and returns what they print."""
    functions = 'passlens() { "$PYTHON" -m passlens_app "$@"; }; curl() { :; }; pip() { :; }\n'
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(
        ["sh", "-ec", functions + script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_on_stand_in(page, folder):
    script = "".join(blocks(page, "sh"))
    (sample,) = re.findall(r"model=(\S+)", script)
    assert (ROOT / sample).is_file()
    (folder / sample).parent.mkdir(parents=True)
    save_feed_forward(folder / sample)
    return run_script(script, folder)


def test_the_first_profile_has_every_mode_verified(tmp_path):
    run_on_stand_in("first-profile.md", tmp_path)
    runs = file.load(tmp_path / "first.passlens").runs
    assert [(run.mode, run.verification.status) for run in runs] == [
        (mode, "passed") for mode in ("eager", "balanced", "max")
    ]
    assert "balanced" in (tmp_path / "first.html").read_text()


def test_the_deployed_program_serves_a_sentence_of_any_length(tmp_path, monkeypatch, capsys):
    inputs = "input_ids", "attention_mask", "token_type_ids"
    declared = ", ".join(f"int64[batch_size, sequence_length] {name}" for name in inputs)
    stand_in = f"""<ir_version: 8, opset_import: ["": 17]>
        encoder ({declared}) => (float[batch_size, sequence_length] last_hidden_state) {{
            tokens = Add(input_ids, token_type_ids)
            kept = Mul(tokens, attention_mask)
            last_hidden_state = Cast<to = 1>(kept)
        }}"""
    onnx.save(onnx.parser.parse_model(stand_in), tmp_path / "minilm.onnx")
    run_script("".join(blocks("tasks/deploy.md", "sh")), tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(*blocks("tasks/deploy.md", "python"), {})
    assert capsys.readouterr().out == "(1, 11)\n"


def test_the_saved_decoder_generates(tmp_path, monkeypatch, capsys):
    model = decoders.decoder(decoders.GroupedQuery, tokens=1)  # with steps alone, it has a third of the kernels
    onnx.save(model, tmp_path / "smollm.onnx")
    run_script(re.sub(r"hf:\S+ --save-onnx", "", "".join(blocks("tasks/generate.md", "sh"))), tmp_path)
    tokenizer = SimpleNamespace(encode=lambda text: [3, 1, 4], decode=lambda ids: f"{ids[0]} ")
    stand_in = SimpleNamespace(AutoTokenizer=SimpleNamespace(from_pretrained=lambda name: tokenizer))
    monkeypatch.setitem(sys.modules, "transformers", stand_in)
    monkeypatch.chdir(tmp_path)
    exec(*blocks("tasks/generate.md", "python"), {})
    text = [3, 1, 4, *map(int, capsys.readouterr().out.split())]
    with passlens.load("smollm.plx") as program:
        logits = decoders.reference_logits(model, program.decoder, [{"input_ids": np.array([[x]])} for x in text[:-1]])
    assert [int(each.argmax()) for each in logits[2:]] == text[3:]
    assert len(text) == 35


def with_a_steady_clock(path):
    """Returns a run of the profile's timed candidates, in which each takes equally long whatever the machine's load."""
    problems = file.load(path).runs[0].problems
    timed = ({each.config: each.time_us for each in x.candidates if each.timing} for x in problems)
    return records.run(*(records.problem(x.id, times) for x, times in zip(problems, timed, strict=True)))


def test_the_regression_tutorial_finds_the_bloated_list_and_trims_it(tmp_path):
    assert run_on_stand_in("tasks/regression.md", tmp_path).count("Compile time is") == 2
    shipped, bloated, trimmed = (
        with_a_steady_clock(tmp_path / f"{x}.passlens") for x in ("shipped", "bloated", "trimmed")
    )
    printed = f"{verdict(Comparison(shipped, bloated))}\n{verdict(Comparison(bloated, trimmed))}"
    grew = re.search(r"longer: .*the quick-tune list grew from (\d+) to (\d+) configs; \w+ of the new configs", printed)
    shrank = re.search(r"shorter: .*the quick-tune list shrank from (\d+) to (\d+) config", printed)
    assert grew, printed
    assert shrank, printed
    assert int(grew[1]) < int(grew[2]) == int(shrank[1]) > int(shrank[2])
    assert bloated.compile_s > 1.2 * shipped.compile_s
    lists = json.loads((tmp_path / "trimmed.json").read_text())["lists"]
    assert all(len(configs) <= 4 for classes in lists.values() for configs in classes.values())


@pytest.mark.parametrize(
    ("profile", "diff", "strict_diff", "expected"),
    [(0, 0, 0, 0), (0, 1, 1, 1), (0, 0, 1, 125), (0, 2, 2, 125), (2, 0, 0, 125)],
    ids=["passed", "exceeded", "inconclusive", "unchecked", "not compiled"],
)
def test_the_bisect_script_skips_what_cannot_be_judged(profile, diff, strict_diff, expected):
    statuses = f"profile*) return {profile} ;; *--fail-inconclusive) return {strict_diff} ;; *) return {diff} ;;"
    (script,) = blocks("tasks/regression.md", "bash")
    done = subprocess.run(["bash", "-c", f'passlens() {{ case "$*" in {statuses} esac; }}\n{script}'])
    assert done.returncode == expected
